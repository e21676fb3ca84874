"""Retries, parking and outages are written once, and must work the same on each real broker."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from seckill.broker.consume import Consumer
from seckill.sale.refusals import Unavailable
from tests.broker.helpers import dead_letters, drained, until_empty
from tests.support.waiting import eventually_async

QUICK = (0.01, 0.02, 0.03)


class Jobs:
    """A record is a list of words. Each fails as many times alone as `failures` says."""

    def __init__(self, broker, **failures):
        self.broker, self.failures = broker, Counter(failures)
        self.done, self.parked = set(), []
        self.outage, self.calls_in_outage, self.parking_failures = False, 0, 0

    def split(self, record):
        return record.decode().split()

    async def handle(self, jobs):
        if self.outage:
            self.calls_in_outage += 1
            raise Unavailable("The database is down.")
        if bad := [job for job in jobs if self.failures[job] > 0]:
            self.failures[bad[0]] -= len(jobs) == 1
            raise ValueError(f"{bad[0]} is bad\nsecond line")
        self.done.update(jobs)

    async def park(self, job, reason):
        if self.parking_failures:
            self.parking_failures -= 1
            raise OSError("disk full")
        await self.broker.publish_dead_letter("drop", job.encode(), reason=reason, trace_id="t")
        self.parked.append(job)


@asynccontextmanager
async def consuming(broker, jobs, delays_s=QUICK):
    stopping = asyncio.Event()
    running = asyncio.create_task(Consumer(broker, "drop", jobs, retry_delays_s=delays_s).run(stopping))
    try:
        yield
    finally:
        stopping.set()
        await asyncio.wait_for(running, 60)


async def test_a_bad_job_is_retried_then_parked_while_the_rest_go_through(broker, broker_url, prefix):
    jobs = Jobs(broker, poison=100, flaky=3)
    jobs.parking_failures = 1
    await broker.publish("drop", b"a poison b flaky c")
    async with consuming(broker, jobs):
        await until_empty(broker)
    assert (jobs.done, jobs.parked) == ({"a", "b", "c", "flaky"}, ["poison"])
    assert await dead_letters(broker_url, prefix) == [
        (b"poison", {"reason": "ValueError: poison is bad", "trace-id": "t"})
    ]


async def test_a_job_that_awaits_its_retry_holds_up_no_other_and_survives_a_stop(broker):
    jobs = Jobs(broker, poison=100)
    await broker.publish("drop", b"poison")
    async with consuming(broker, jobs, delays_s=[600]):
        await eventually_async(lambda: jobs.failures["poison"] < 100)
        for number in range(8):
            await broker.publish("drop", b"%d" % number)
        await eventually_async(lambda: len(jobs.done) == 8)
    assert b"poison" in await drained(broker)


async def test_an_outage_parks_nothing_and_acknowledges_nothing(broker):
    jobs = Jobs(broker)
    jobs.outage = True
    await broker.publish("drop", b"a b")
    async with consuming(broker, jobs, delays_s=[0]):
        await eventually_async(lambda: jobs.calls_in_outage > 2)
        assert await broker.backlog("drop") > 0
        jobs.outage = False
        await until_empty(broker)
    assert (jobs.done, jobs.parked) == ({"a", "b"}, [])


async def test_a_drain_parks_bad_jobs_but_gives_up_in_an_outage(broker):
    jobs = Jobs(broker, poison=100)
    consumer = Consumer(broker, "drop", jobs, retry_delays_s=QUICK)
    await broker.publish("drop", b"a poison")
    jobs.outage = True
    with pytest.raises(Unavailable, match="database is down"):
        await consumer.drain()
    jobs.outage = False
    await consumer.drain()
    assert (jobs.done, jobs.parked, jobs.failures["poison"]) == ({"a"}, ["poison"], 96)


@pytest.mark.slow
async def test_a_consumer_follows_its_queue_through_creation_growth_and_replacement(connect):
    broker, operator = connect(), connect()
    jobs = Jobs(broker)
    async with consuming(connect(), jobs):
        for step, partitions in enumerate([1, 4, 2]):
            if step == 2:
                await operator.remove("drop")
            await operator.provision("drop", partitions)
            publisher, words = connect(), {f"{step}-{number}" for number in range(30)}
            for word in words:
                await publisher.publish("drop", word.encode())
            await eventually_async(lambda words=words: jobs.done >= words)
            await until_empty(publisher)

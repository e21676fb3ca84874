"""The broker interface, as Redis Streams keeps it."""

import asyncio

import pytest

from seckill.broker import streams
from seckill.broker.consume import Consumer
from seckill.broker.streams import StreamsBroker
from seckill.runtime.settings import Settings
from seckill.runtime.stores.redis import connect_redis
from seckill.sale.refusals import Unavailable
from tests.support.waiting import eventually_async


@pytest.fixture
async def redis(redis_url):
    async with connect_redis(Settings(redis_url=redis_url)) as client:
        yield client


@pytest.fixture
def broker(redis, prefix):
    return StreamsBroker(redis, prefix, abandoned_after_s=3)


class Collector:
    def __init__(self, broker):
        self.broker, self.done = broker, []

    def split(self, record):
        return [record]

    async def handle(self, jobs):
        if b"bad" in jobs:
            raise ValueError("It is bad.")
        self.done += jobs

    async def park(self, job, reason):
        await self.broker.publish_dead_letter("q", job, reason=reason, trace_id="")


async def test_a_record_counts_as_backlog_until_it_is_acknowledged(broker):
    await broker.publish("q", b"\xffone")
    assert [await broker.provision("q", 1), await broker.provision("q", 1)] == [True, False]
    async with broker.subscribe("q") as subscription:
        delivery = await subscription.receive()
        assert (delivery.records, await broker.backlog("q")) == ([b"\xffone"], 1)
        await delivery.acknowledge()
    assert await broker.backlog("q") == 0


async def test_a_record_moves_to_another_subscriber_only_when_its_holder_is_gone(broker):
    await broker.publish("q", b"one")
    async with broker.subscribe("q") as second:
        async with broker.subscribe("q") as first:
            assert await first.receive()
            assert [await second.receive() for _ in range(6)] == [None] * 6
        assert (await eventually_async(second.receive)).records == [b"one"]


async def test_the_barrier_covers_records_in_a_frozen_subscribers_hands(broker):
    records, seen = [b"%d" % number for number in range(250)], []
    for record in records:
        await broker.publish("q", record)

    async def handle(page):
        seen.extend(page)

    async with broker.subscribe("q") as frozen:
        await frozen.receive()
        await broker.drain("q", handle, keep=True)
        await broker.drain("q", handle)
    assert (seen, await broker.backlog("q")) == (records * 2, 0)


async def test_a_bad_job_is_parked_and_consuming_outlasts_the_loss_of_the_stream(broker, redis, prefix):
    collector, stopping = Collector(broker), asyncio.Event()
    consuming = asyncio.create_task(Consumer(broker, "q", collector, retry_delays_s=[0, 0]).run(stopping))
    for record in (b"bad", b"good"):
        await broker.publish("q", record)
    [(_, letter)] = await eventually_async(lambda: redis.xrange(f"{prefix}:queue:{{q}}:dead"))
    assert (letter[b"record"], letter[b"reason"]) == (b"bad", b"ValueError: It is bad.")
    await eventually_async(lambda: collector.done == [b"good"])

    await broker.remove("q")
    await broker.publish("q", b"later")
    await eventually_async(lambda: collector.done == [b"good", b"later"])
    stopping.set()
    await consuming


async def test_a_full_queue_refuses(broker, monkeypatch):
    monkeypatch.setattr(streams, "MAX_BACKLOG", 1)
    await broker.publish("q", b"one")
    with pytest.raises(Unavailable, match="full"):
        await broker.publish("q", b"two")

"""The one way in which records are consumed, whatever the broker and whatever they hold.

An outage is waited out for as long as it lasts. Any other failure is narrowed down to the jobs that cause it, which
are retried beside the main flow and then parked, while the rest of their batch goes through.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Generic, Protocol, TypeVar

from prometheus_client import Counter

from seckill.broker.interface import Broker, Delivery
from seckill.runtime.concurrency.batching import isolate, reason_of
from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Unavailable

log = logging.getLogger(__name__)
Job = TypeVar("Job")
Result = TypeVar("Result")

RETRY_DELAYS_S: Sequence[float] = (1, 3, 7)
OUTAGE_POLL_S = 0.5
MAX_UNACKNOWLEDGED_DELIVERIES = 200

RETRIES = Counter("seckill_retries", "Attempts at a job that had failed.", ["queue"])
DEAD_LETTERS = Counter("seckill_dead_letters", "Jobs that were parked after their last retry.", ["queue"])


class Handler(Protocol[Job]):
    def split(self, record: bytes) -> Sequence[Job]:
        """The jobs in a record. It never raises: an unreadable record is one job that always fails."""

    async def handle(self, jobs: Sequence[Job]) -> None:
        """Does the jobs; doing one twice is harmless. Unavailable means an outage, anything else that a job is bad."""

    async def park(self, job: Job, reason: str) -> None:
        """Copies the job to the dead-letter queue, and keeps what must not be lost. Any failure is an outage."""


class Consumer(Generic[Job]):
    def __init__(
        self, broker: Broker, queue: str, handler: Handler[Job], *, retry_delays_s: Sequence[float] = RETRY_DELAYS_S
    ) -> None:
        self._broker, self._queue, self._handler, self._retry_delays_s = broker, queue, handler, retry_delays_s
        self._retries, self._dead_letters = RETRIES.labels(queue), DEAD_LETTERS.labels(queue)

    async def run(self, stopping: asyncio.Event) -> None:
        """Consumes until told to stop, and then finishes the delivery in hand."""
        await self._outlast(partial(self._consume, stopping), stopping)

    async def drain(self, only: Callable[[Job], bool] | None = None) -> None:
        """Returns once all that was published before the call is done or parked. An outage raises Unavailable.

        With `only`, the other jobs are left for the consumers.
        """

        # The sale may be closed until this returns, so only the first failures wait between their retries.
        delays_s = self._retry_delays_s

        async def handle(records: list[bytes]) -> None:
            nonlocal delays_s
            if failed := await self._attempt([job for job in self._split(records) if not only or only(job)]):
                await self._retry(failed, delays_s)
                delays_s = [0] * len(delays_s)

        await self._broker.drain(self._queue, handle, keep=only is not None)

    async def _consume(self, stopping: asyncio.Event) -> None:
        unacknowledged: deque[tuple[Delivery, asyncio.Task[None] | None]] = deque()
        async with self._broker.subscribe(self._queue) as subscription:
            try:
                while not stopping.is_set():
                    if len(unacknowledged) >= MAX_UNACKNOWLEDGED_DELIVERIES:
                        await asyncio.sleep(0.1)
                    elif delivery := await subscription.receive():
                        failed = await self._outlast(partial(self._attempt, self._split(delivery.records)), stopping)
                        if failed is None:
                            return
                        unacknowledged.append(
                            (delivery, asyncio.create_task(self._persist(failed)) if failed else None)
                        )
                    while unacknowledged and ((retry := unacknowledged[0][1]) is None or retry.done()):
                        if retry:
                            retry.result()
                        await unacknowledged.popleft()[0].acknowledge()
            finally:
                for _, retry in unacknowledged:
                    if retry:
                        retry.cancel()

    def _split(self, records: list[bytes]) -> list[Job]:
        return [job for record in records for job in self._handler.split(record)]

    async def _attempt(self, jobs: Sequence[Job]) -> list[tuple[Job, str]]:
        """Does what can be done, and returns the other jobs with their reasons."""
        return [(job, reason_of(error)) for job, error in await isolate(jobs, self._handler.handle)]

    async def _persist(self, failed: list[tuple[Job, str]]) -> None:
        await self._outlast(partial(self._retry, failed, self._retry_delays_s), asyncio.Event())

    async def _retry(self, failed: list[tuple[Job, str]], delays_s: Sequence[float]) -> None:
        for delay_s in delays_s:
            await asyncio.sleep(delay_s)
            self._retries.inc(len(failed))
            if not (failed := await self._attempt([job for job, _ in failed])):
                return
        for job, reason in failed:
            try:
                await self._handler.park(job, reason)
            except Exception as error:
                raise Unavailable(f"A job could not be parked: {error}".partition("\n")[0]) from error
            self._dead_letters.inc()

    async def _outlast(self, work: Callable[[], Awaitable[Result]], stopping: asyncio.Event) -> Result | None:
        """Repeats the work through an outage. None means that the process is stopping."""
        failures = FailureLog(log, f"Consuming {self._queue} waits")
        while not stopping.is_set():
            try:
                return await work()
            except Unavailable as outage:
                failures.failed(outage)
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), OUTAGE_POLL_S)
        return None

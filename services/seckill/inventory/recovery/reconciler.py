"""Keeps one event's gate true to the ledger. Every replica runs one, and none depends on another, or on the operator.

A pass rebuilds a gate that cannot be trusted, puts edits and releases in force, relays winners who were left in the
outbox, and has a backlog stored that nobody else is storing.
"""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress

from prometheus_client import Counter

from seckill.inventory.gate.client import Gate, GateClosed
from seckill.inventory.gate.shapes import Status
from seckill.inventory.ledger import Ledger
from seckill.inventory.purchase.outbox import Outbox
from seckill.inventory.recovery.audit import audit
from seckill.inventory.recovery.fence import Fence, FenceBusy
from seckill.runtime.stores.redis import forget_primary
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1.ledger_pb2 import Head
from seckill.v1.sale_pb2 import LIFECYCLE_PURGED, LIFECYCLE_RETIRED

log = logging.getLogger(__name__)

BUSY_INTERVAL_S = 0.5
QUIET_INTERVAL_S = 3
# Between passes, however often the keeper is woken.
MIN_INTERVAL_S = 0.05
# Longer than a worker needs for a transaction, and shorter than a dead one keeps its partitions.
STALL_S = 3
QUIET_CHECKS_APART = 12

DRIFTS = Counter("seckill_drift", "Checks that found Redis and the ledger at odds.", ["event"])


class GateReconciler:
    def __init__(
        self,
        head: Head,
        gate: Gate,
        ledger: Ledger,
        fence: Fence,
        outbox: Outbox,
        rebuilds: asyncio.Semaphore,
        check_s: float,
    ) -> None:
        self.head = head
        """The newest that has been seen. It must have been read before the gate that it is compared with."""
        self.status: Status | None = None
        self.closed_since: float | None = None
        self._event, self._gate, self._ledger, self._fence, self._outbox = head.event, gate, ledger, fence, outbox
        self._rebuilds, self._check_s = rebuilds, check_s
        self._woken, self._wanted = asyncio.Event(), False
        self._passes: list[asyncio.Future[None]] = []
        self._accepted: deque[tuple[int, float]] = deque(maxlen=10_000)  # the gate's count of orders, and when
        self._progress = (head.orders, time.monotonic())
        self._checked = time.monotonic()
        self._failure = self._drift = ""
        self._drift_epoch = 0
        self._sweep: asyncio.Task[None] | None = None
        self._check: asyncio.Task[None] | None = None

    def hear(self, head: Head) -> None:
        known, self.head = self.head, head
        if (head.revision, head.epoch, head.transition) != (known.revision, known.epoch, known.transition):
            self._woken.set()

    def wake(self) -> None:
        """Someone needs the gate, which is the only reason to rebuild that of a deleted event."""
        self._wanted = True
        self._woken.set()

    async def next_pass(self) -> None:
        """Waits for a pass that starts after this call, and raises what it raised."""
        done = asyncio.get_running_loop().create_future()
        self._passes.append(done)
        self.wake()
        await done

    def oldest_queued_s(self) -> float:
        return next((time.monotonic() - at for count, at in self._accepted if count > self.head.orders), 0)

    async def run(self) -> None:
        waiting: list[asyncio.Future[None]] = []
        try:
            while True:
                self._woken.clear()
                waiting, self._passes = self._passes, []
                error = await self._try_pass()
                _resolve(waiting, error)
                await asyncio.sleep(MIN_INTERVAL_S)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), self._interval_s(error))
        finally:
            _resolve(waiting + self._passes, Unavailable(f"{self._event} is no longer kept by this replica."))
            for task in (self._sweep, self._check):
                if task:
                    task.cancel()

    def _interval_s(self, error: Exception | None) -> float | None:
        if error:
            return BUSY_INTERVAL_S
        if self.head.lifecycle >= LIFECYCLE_RETIRED or not self.status:
            return None
        busy = self.status.selling or self.status.orders > self.head.orders
        return BUSY_INTERVAL_S if busy else QUIET_INTERVAL_S

    async def _try_pass(self) -> Exception | None:
        try:
            await self._pass()
        except Exception as error:
            if repr(error) != self._failure and not isinstance(error, FenceBusy):
                log.warning("Keeping %s failed: %s", self._event, error, exc_info=not isinstance(error, Refusal))
            self._failure = repr(error)
            return error
        self._failure = ""
        return None

    async def _pass(self) -> None:
        wanted, self._wanted = self._wanted, False
        if self.head.lifecycle >= LIFECYCLE_RETIRED and not wanted:
            with suppress(GateClosed):
                await self._catch_up(await self._gate.status(self._event))
            return
        try:
            status = await self._trusted_status(self.head)
            await self._catch_up(status)
        except GateClosed:
            self.status, self.closed_since = None, self.closed_since or time.monotonic()
            status = await self._rebuild()
            await self._catch_up(status)
        self.status, self.closed_since = status, None
        self._watch_backlog(status)
        self._check_now_and_then(status)

    async def _trusted_status(self, head: Head) -> Status:
        status = await self._gate.status(self._event)
        if status.stale or self._outbox.problem(self._event):
            self._outbox.recover(self._event)
        if status.epoch < head.epoch and self._outbox.always_confirm:
            # This may be a deposed primary, which a rebuild would set against the real one.
            await forget_primary(self._gate.redis)
            status = await self._gate.status(self._event)
        if status.epoch != head.epoch:
            raise GateClosed(f"The gate was in epoch {status.epoch}, and the ledger in epoch {head.epoch}.")
        if status.orders < head.orders:
            raise GateClosed("The gate had fewer orders than the ledger.")
        if status.epoch == self._drift_epoch:
            raise GateClosed(self._drift)
        return status

    async def _rebuild(self) -> Status:
        async with self._rebuilds, self._fence.lock(self._event):
            # Another replica may have finished since, or the head may only have been old.
            self.head = await self._ledger.head(self._event)
            if self.head.lifecycle == LIFECYCLE_PURGED:
                raise Refusal(Code.NOT_FOUND, "The event has been deleted.")
            try:
                return await self._trusted_status(self.head)
            except GateClosed as still:
                await self._fence.rebuild(self._event, still.detail)
        self.head = await self._ledger.head(self._event)
        self._accepted.clear()
        return await self._gate.status(self._event)

    async def _catch_up(self, status: Status) -> None:
        if status.revision < self.head.revision:
            await self._gate.define(self._event, await self._ledger.definition(self._event))
        applied, newest = status.transition, self.head.transition
        while applied < newest and (page := await self._ledger.transitions(self._event, applied)).transitions:
            try:
                applied = await self._gate.follow(self._event, status.epoch, applied, page)
            except GateClosed as closed:
                self._drift, self._drift_epoch = closed.detail, status.epoch
                raise

    def _watch_backlog(self, status: Status) -> None:
        now, stored = time.monotonic(), self.head.orders
        while self._accepted and self._accepted[0][0] <= stored:
            self._accepted.popleft()
        if status.orders > (self._accepted[-1][0] if self._accepted else stored):
            self._accepted.append((status.orders, now))
        if status.orders <= stored or stored != self._progress[0]:
            self._progress = (stored, now)
        elif now - self._progress[1] >= STALL_S and (not self._sweep or self._sweep.done()):
            self._sweep = asyncio.create_task(self._store_backlog())

    async def _store_backlog(self) -> None:
        with suppress(Refusal):  # the order service and the breakers report an outage
            await self._ledger.drain(self._event)
        self._progress = (self.head.orders, time.monotonic())

    def _check_now_and_then(self, status: Status) -> None:
        busy = status.selling or status.orders > self.head.orders
        due = self._checked + self._check_s * (1 if busy else QUIET_CHECKS_APART)
        if time.monotonic() >= due and (not self._check or self._check.done()):
            self._checked = time.monotonic()
            self._check = asyncio.create_task(self._check_for_drift(status))

    async def _check_for_drift(self, status: Status) -> None:
        # The broker is asked only about a backlog that has stopped moving.
        stalled = self.oldest_queued_s() > STALL_S
        with suppress(Refusal):
            report = await audit(self._gate, self._ledger, self._event, recount=False, ask_broker=stalled)
            if not report.balanced:
                DRIFTS.labels(self._event).inc()
                self._drift, self._drift_epoch = f"It had drifted: {' '.join(report.problems[:3])}", status.epoch
                self.wake()


def _resolve(waiting: list[asyncio.Future[None]], error: Exception | None) -> None:
    for done in waiting:
        if not done.done():
            if error:
                done.set_exception(error)
            else:
                done.set_result(None)

"""Keeps one event's gate true to the ledger. Every replica runs one, and none depends on another, or on the operator.

A pass rebuilds a gate that cannot be trusted, puts edits and releases in force, relays winners who were left in the
outbox, and has a backlog stored that nobody else is storing.
"""

import asyncio
import logging
import time
from contextlib import suppress

from seckill.inventory.gate.client import Gate, GateClosed
from seckill.inventory.gate.shapes import GateStatus
from seckill.inventory.ledger import Ledger
from seckill.inventory.purchase.outbox import Outbox
from seckill.inventory.recovery.backlog import STALL_S, BacklogWatch
from seckill.inventory.recovery.drift import DriftCheck
from seckill.inventory.recovery.fence import Fence, FenceBusy
from seckill.runtime.stores.redis import forget_primary
from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1.ledger_pb2 import Head
from seckill.v1.sale_pb2 import LIFECYCLE_PURGED, LIFECYCLE_RETIRED

log = logging.getLogger(__name__)

BUSY_INTERVAL_S = 0.5
QUIET_INTERVAL_S = 3
# Between passes, however often the reconciler is woken.
MIN_INTERVAL_S = 0.05


class GateReconciler:
    def __init__(self, head: Head, gate: Gate, ledger: Ledger, fence: Fence, outbox: Outbox, check_s: float) -> None:
        self.head = head
        """The newest that has been seen. It must have been read before the gate that it is compared with."""
        self.status: GateStatus | None = None
        self.closed_since: float | None = None
        self._event, self._gate, self._ledger, self._fence, self._outbox = head.event, gate, ledger, fence, outbox
        self._woken, self._wanted = asyncio.Event(), False
        self._passes: list[asyncio.Future[None]] = []
        self._backlog = BacklogWatch(head.event, ledger)
        self._drift = DriftCheck(head.event, gate, ledger, check_s, self.wake)
        self._failures = FailureLog(log, f"Reconciling the gate of {head.event} failed")

    def observe(self, head: Head) -> None:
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
        return self._backlog.oldest_s(self.head.orders)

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
            _resolve(waiting + self._passes, Unavailable(f"{self._event} is no longer reconciled by this replica."))
            self._backlog.stop()
            self._drift.stop()

    def _interval_s(self, error: Exception | None) -> float | None:
        if error:
            return BUSY_INTERVAL_S
        if self.head.lifecycle >= LIFECYCLE_RETIRED or not self.status:
            return None
        return BUSY_INTERVAL_S if self._is_busy(self.status) else QUIET_INTERVAL_S

    def _is_busy(self, status: GateStatus) -> bool:
        return status.selling or status.orders > self.head.orders

    async def _try_pass(self) -> Exception | None:
        try:
            await self._pass()
        except Exception as error:
            if not isinstance(error, FenceBusy):
                self._failures.failed(error)
            return error
        self._failures.succeeded()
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
        self._backlog.observe(accepted=status.orders, stored=self.head.orders)
        self._drift.start_if_due(status.epoch, busy=self._is_busy(status), stalled=self.oldest_queued_s() > STALL_S)

    async def _trusted_status(self, head: Head) -> GateStatus:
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
        if status.epoch == self._drift.epoch:
            raise GateClosed(self._drift.cause)
        return status

    async def _rebuild(self) -> GateStatus:
        async with self._fence.slots, self._fence.lock(self._event):
            # Another replica may have finished since, or the head may only have been old.
            self.head = await self._ledger.head(self._event)
            if self.head.lifecycle == LIFECYCLE_PURGED:
                raise Refusal(Code.NOT_FOUND, "The event has been deleted.")
            try:
                return await self._trusted_status(self.head)
            except GateClosed as still:
                await self._fence.rebuild(self._event, still.detail)
        self.head = await self._ledger.head(self._event)
        self._backlog.forget_orders()
        return await self._gate.status(self._event)

    async def _catch_up(self, status: GateStatus) -> None:
        if status.revision < self.head.revision:
            await self._gate.define(self._event, await self._ledger.definition(self._event))
        applied, newest = status.transition, self.head.transition
        while applied < newest and (page := await self._ledger.transitions(self._event, applied)).transitions:
            try:
                applied = await self._gate.follow(self._event, status.epoch, applied, page)
            except GateClosed as closed:
                self._drift.cause, self._drift.epoch = closed.detail, status.epoch
                raise


def _resolve(waiting: list[asyncio.Future[None]], error: Exception | None) -> None:
    for done in waiting:
        if not done.done():
            if error:
                done.set_exception(error)
            else:
                done.set_result(None)

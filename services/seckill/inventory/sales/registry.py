"""Polls the ledger's heads, and runs a reconciler for each event."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from seckill.inventory.gate.client import Gate, GateClosed
from seckill.inventory.ledger import Ledger
from seckill.inventory.purchase.outbox import Outbox
from seckill.inventory.recovery.drift import DRIFTS
from seckill.inventory.recovery.fence import REBUILDS, Fence, FenceBusy
from seckill.inventory.recovery.reconciler import GateReconciler
from seckill.runtime.concurrency.batching import Batcher
from seckill.runtime.process import Process
from seckill.runtime.telemetry.event_series import forget_other_events
from seckill.sale.ids import is_event_name
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1.ledger_pb2 import Head
from seckill.v1.sale_pb2 import LIFECYCLE_PURGED, LIFECYCLE_RETIRED

T = TypeVar("T")

POLL_S = 0.25
POLL_RETIRED_S = 5
# Heads older than this say nothing of the backlog.
FRESH_S = 2


class Registry:
    def __init__(self, process: Process, gate: Gate, ledger: Ledger, fence: Fence, outbox: Outbox) -> None:
        self._process, self._gate, self._ledger, self._fence, self._outbox = process, gate, ledger, fence, outbox
        self.reconcilers: dict[str, GateReconciler] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.polled_at = self._polled_retired_at = float("-inf")
        self.ledger_problem = "The ledger has not been read yet."
        """Why the heads are not fresh, if they are not."""
        self._polls: Batcher[None, None, None] = Batcher(self._poll, max_batch=20_000)

    async def poll(self) -> None:
        """Returns after a reading of the ledger that began after the call. Callers share it."""
        await self._polls.submit(None, None)

    async def _poll(self, _: None, callers: list[None]) -> list[None]:
        asked, known = time.monotonic(), {name: each.head for name, each in self.reconcilers.items()}
        try:
            heads = await self._ledger.heads(skip_retired=True)
            left = any(head.lifecycle < LIFECYCLE_RETIRED and name not in heads for name, head in known.items())
            if left or asked - self._polled_retired_at > POLL_RETIRED_S:
                heads, self._polled_retired_at = await self._ledger.heads(skip_retired=False), asked
                for name in known.keys() - heads.keys():
                    if name in self.reconcilers and self.reconcilers[name].head is known[name]:
                        self.drop(name)
        except Unavailable as error:
            self.ledger_problem = error.detail
            raise
        for name, head in heads.items():
            # A call may have brought a newer head while this poll was on its way.
            if name not in self.reconcilers or self.reconcilers[name].head is known.get(name):
                self.follow(head)
        self.polled_at, self.ledger_problem = asked, "The ledger is slow to answer."
        return callers

    def is_fresh(self) -> bool:
        return time.monotonic() - self.polled_at < FRESH_S

    def follow(self, head: Head) -> GateReconciler:
        if not (reconciler := self.reconcilers.get(head.event)):
            check_s = self._process.settings.check_interval_s
            reconciler = GateReconciler(head, self._gate, self._ledger, self._fence, self._outbox, check_s)
            self.reconcilers[head.event], self._tasks[head.event] = reconciler, self._process.spawn(reconciler.run())
        reconciler.observe(head)
        return reconciler

    def drop(self, event: str) -> None:
        if self.reconcilers.pop(event, None):
            self._tasks.pop(event).cancel()
        self._outbox.forget(event)
        forget_other_events(self.reconcilers, DRIFTS, REBUILDS)

    async def gate_closed(self, event: str) -> bool:
        """Starts a rebuild at once. False if the gate is missing because there is no such event."""
        if event not in self.reconcilers:
            try:
                await asyncio.wait_for(self.poll(), FRESH_S)  # another replica may have just created it
            except (Unavailable, TimeoutError):
                return True
        if reconciler := self.reconcilers.get(event):
            reconciler.wake()
        return reconciler is not None

    async def at_gate(self, event: str, read: Callable[[], Awaitable[T]]) -> T:
        try:
            if is_event_name(event):
                return await read()
        except GateClosed:
            if await self.gate_closed(event):
                raise
        raise Refusal(Code.NOT_FOUND, "There is no such event.")

    async def put_in_force(self, event: str) -> None:
        """Returns once the gate is open, with all that the ledger held when the call began."""
        while True:
            head = await self._ledger.head(event)
            if head.lifecycle == LIFECYCLE_PURGED:
                raise Refusal(Code.NOT_FOUND, "The event has been deleted.")
            with suppress(FenceBusy, GateClosed):
                return await self.follow(head).next_pass()

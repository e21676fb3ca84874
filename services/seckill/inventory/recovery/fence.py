"""The fence: the one procedure that rebuilds the gate, repairs drift, and proves an event drained.

Its steps are safe in any interleaving with other fences, and at any point of a crash. The lock only saves work.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, nullcontext

from opentelemetry import trace
from prometheus_client import Counter, Histogram

from seckill.inventory.gate.client import Gate
from seckill.inventory.ledger import Ledger
from seckill.runtime.stores.lock import LockTaken, hold_lock
from seckill.runtime.telemetry import conventions
from seckill.runtime.telemetry.traces import begin_trace
from seckill.sale.refusals import Unavailable
from seckill.v1.ledger_pb2 import Totals

log = logging.getLogger(__name__)

LOCK_TTL_S = 2
MAX_REBUILDS_AT_ONCE = 4

REBUILDS = Counter("seckill_rebuilds", "Rebuilds of an event's gate, its first load aside.", ["event"])
DURATION = Histogram("seckill_rebuild_seconds", "How long a rebuild took.", buckets=(0.1, 0.5, 1, 2, 5, 15, 60, 300))


class FenceBusy(Unavailable):
    pass


class Fence:
    def __init__(self, gate: Gate, ledger: Ledger) -> None:
        self._gate, self._ledger = gate, ledger
        self.slots = asyncio.Semaphore(MAX_REBUILDS_AT_ONCE)

    @asynccontextmanager
    async def lock(self, event: str) -> AsyncIterator[None]:
        try:
            async with hold_lock(self._gate.redis, self._gate.key(event, "fence"), ttl_s=LOCK_TTL_S):
                yield
        except LockTaken:
            raise FenceBusy(f"The gate of {event} is being rebuilt.") from None

    async def close_and_drain(self, event: str) -> int:
        """Steps 1 to 4. Afterwards every order that was ever accepted is in the ledger, and no other can arrive."""
        epoch = await self._ledger.begin_epoch(event, above=0)
        stamped = await self._gate.stamp(event, epoch)
        if stamped > epoch and (await self._ledger.head(event)).epoch < stamped:
            # The gate is ahead of the ledger, which must have been restored from a backup.
            epoch = await self._ledger.begin_epoch(event, above=stamped)
            stamped = await self._gate.stamp(event, epoch)
        if stamped != epoch:
            raise FenceBusy(f"Epoch {epoch} of {event} was overtaken by epoch {stamped}.")
        await self._ledger.seal_epoch(event, epoch)
        return epoch

    async def rebuild(self, event: str, why: str) -> None:
        began = time.monotonic()
        traced = trace.get_current_span().get_span_context().is_valid
        with nullcontext() if traced else begin_trace("rebuild", {conventions.EVENT: event}):
            epoch = await self.close_and_drain(event)
            totals, loaded = Totals(), 0
            async with aclosing(self._ledger.snapshot(event)) as pages:
                async for page in pages:
                    if page.HasField("totals"):
                        totals = page.totals
                    else:
                        loaded = await self._gate.load(event, epoch, loaded, page)
            await self._gate.open(event, epoch, totals)
            if epoch > 1:
                took = time.monotonic() - began
                REBUILDS.labels(event).inc()
                DURATION.observe(took)
                log.warning("Rebuilt %s in %.1f s, with %d orders, in epoch %d. %s", event, took, loaded, epoch, why)

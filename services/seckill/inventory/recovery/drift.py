"""Audits an event now and then, beside its reconciler, and remembers the epoch in which the gate was found wrong."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from prometheus_client import Counter

from seckill.inventory.gate.client import Gate
from seckill.inventory.ledger import Ledger
from seckill.inventory.recovery.audit import audit
from seckill.sale.refusals import Refusal

QUIET_CHECKS_APART = 12

DRIFTS = Counter("seckill_drift", "Checks that found Redis and the ledger at odds.", ["event"])


class DriftCheck:
    def __init__(self, event: str, gate: Gate, ledger: Ledger, interval_s: float, on_drift: Callable[[], None]) -> None:
        self._event, self._gate, self._ledger = event, gate, ledger
        self._interval_s, self._on_drift = interval_s, on_drift
        self._started_at = time.monotonic()
        self._check: asyncio.Task[None] | None = None
        self.epoch, self.cause = 0, ""
        """Of the last drift."""

    def start_if_due(self, epoch: int, *, busy: bool, ask_broker: bool) -> None:
        due = self._started_at + self._interval_s * (1 if busy else QUIET_CHECKS_APART)
        if time.monotonic() >= due and (not self._check or self._check.done()):
            self._started_at = time.monotonic()
            self._check = asyncio.create_task(self._audit(epoch, ask_broker))

    def stop(self) -> None:
        if self._check:
            self._check.cancel()

    async def _audit(self, epoch: int, ask_broker: bool) -> None:
        with suppress(Refusal):
            report = await audit(self._gate, self._ledger, self._event, recount=False, ask_broker=ask_broker)
            if not report.balanced:
                self.found(epoch, f"It had drifted: {' '.join(report.problems[:3])}")

    def found(self, epoch: int, cause: str) -> None:
        DRIFTS.labels(self._event).inc()
        self.epoch, self.cause = epoch, cause
        self._on_drift()

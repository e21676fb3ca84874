"""Slow, repeated work for one event. It runs beside the reconcile, so that an edit never waits for it."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from time import monotonic
from typing import Any


class PeriodicTask:
    task: asyncio.Task[None] | None = None
    finished_at = float("-inf")

    def start_if_due(self, every_s: float, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if self.task is None and monotonic() - self.finished_at >= every_s:
            self.task = asyncio.create_task(work(), context=Context())  # outside the reconcile's trace
            self.task.add_done_callback(self._finish)

    def cancel(self) -> None:
        if self.task:
            self.task.cancel()

    def _finish(self, _: object) -> None:
        self.task, self.finished_at = None, monotonic()

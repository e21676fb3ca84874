"""The slow, repeated work for one event. It runs beside the reconcile, so that an edit never waits for it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextvars import Context
from time import monotonic
from typing import Any

from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Refusal
from seckill_operator.desired.spec import Spec
from seckill_operator.reconcile.failures import RETRY_AFTER_S, StepFailures
from seckill_operator.services import Services
from seckill_operator.telemetry import WARM_UPS, root_span

log = logging.getLogger(__name__)

TOPICS = "TopicsFailed"
CHECK_TOPICS_EVERY_S = 10
CHECK_ENDED_TOPICS_EVERY_S = 60
# Until the opening, so that the caches are still warm after a long warm-up.
WARM_EVERY_S = 30


class _PeriodicTask:
    task: asyncio.Task[None] | None = None
    finished_at = float("-inf")

    def start_if_due(self, every_s: float, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if self.task is None and monotonic() - self.finished_at >= every_s:
            self.task = asyncio.create_task(work(), context=Context())  # outside the reconcile's trace
            self.task.add_done_callback(self._finish)

    def _finish(self, _: object) -> None:
        self.task, self.finished_at = None, monotonic()


class PeriodicTasks:
    def __init__(self, services: Services, event: str, failures: StepFailures, wake: Callable[[], None]) -> None:
        self._services, self._failures, self._wake = services, failures, wake
        self._topics, self._warm_up = _PeriodicTask(), _PeriodicTask()
        self._warmed: list[str] = []
        self._warm_up_log = FailureLog(log, f"{event}: warming its products and images failed")

    @property
    def topics_checked(self) -> bool:
        return self._topics.finished_at > float("-inf")

    async def provision(self, spec: Spec) -> None:
        """Now, as part of a reconcile."""
        await self._services.provision(spec.event)
        self._failures.forget(TOPICS)
        self._topics.finished_at = monotonic()

    def start_due(self, spec: Spec, *, now_ms: float, purchases_fail: bool) -> None:
        every_s = CHECK_TOPICS_EVERY_S if now_ms < spec.event.ends_ms else CHECK_ENDED_TOPICS_EVERY_S
        if purchases_fail or TOPICS in self._failures:
            every_s = RETRY_AFTER_S
        self._topics.start_if_due(every_s, lambda: self._check_topics(spec))
        if spec.is_live(now_ms):
            self._warm_up.start_if_due(WARM_EVERY_S, lambda: self._warm(spec, opened=now_ms >= spec.event.starts_ms))

    async def stop(self) -> None:
        """Lets a check of the topics finish: cancelled, it could still create them after they were removed."""
        if self._warm_up.task:
            self._warm_up.task.cancel()
        if self._topics.task:
            await asyncio.wait([self._topics.task])
        self._topics, self._warm_up, self._warmed = _PeriodicTask(), _PeriodicTask(), []

    def cancel(self) -> None:
        for periodic in (self._topics, self._warm_up):
            if periodic.task:
                periodic.task.cancel()

    async def _check_topics(self, spec: Spec) -> None:
        async with self._services.slot("check"):
            with self._failures.step(TOPICS):
                if await self._services.provision(spec.event):
                    log.warning("%s: its topics were missing, and were created again.", spec.event.name)
        self._wake()

    async def _warm(self, spec: Spec, *, opened: bool) -> None:
        products = sorted({item.product for item in spec.event.items})
        if opened and products == self._warmed:
            return
        try:
            with root_span("warm up", spec.event.name):
                await self._services.warm(products)
        except Refusal as refusal:
            WARM_UPS.labels("error").inc()
            self._warm_up_log.failed(refusal)
        else:
            WARM_UPS.labels("ok").inc()
            self._warm_up_log.succeeded()
            self._warmed = products

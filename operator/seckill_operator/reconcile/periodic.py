"""The slow, repeated work for one event. It runs beside the reconcile, so that an edit never waits for it."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from opentelemetry import context

from seckill.sale.refusals import Refusal
from seckill_operator.desired.spec import Spec
from seckill_operator.reconcile.context import World
from seckill_operator.reconcile.failures import RETRY_AFTER_S, Troubles
from seckill_operator.telemetry import WARM_UPS, root_span

log = logging.getLogger(__name__)

TOPICS = "TopicsFailed"
CHECK_TOPICS_EVERY_S = 10
CHECK_ENDED_TOPICS_EVERY_S = 60
# Until the opening, so that the caches are still warm after a long warm-up.
WARM_EVERY_S = 30


class _Chore:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.task: asyncio.Task[None] | None = None
        self.finished_at = float("-inf")

    def start_if_due(self, every_s: float, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if self.task is None and self._clock() - self.finished_at >= every_s:
            self.task = asyncio.create_task(self._run(work))

    async def _run(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        context.attach(context.Context())  # it outlives the reconcile whose trace it would inherit
        try:
            await work()
        finally:
            self.task, self.finished_at = None, self._clock()


class Chores:
    def __init__(self, world: World, troubles: Troubles, wake: Callable[[], None]) -> None:
        self._world, self._troubles, self._wake = world, troubles, wake
        self._topics, self._warm_up = _Chore(world.clock), _Chore(world.clock)
        self._warmed: list[str] = []
        self._warm_up_failure = ""

    @property
    def topics_checked(self) -> bool:
        return self._topics.finished_at > float("-inf")

    async def provision(self, spec: Spec) -> None:
        """Now, as part of a reconcile."""
        await self._world.services.provision(spec.event)
        self._troubles.forget(TOPICS)
        self._topics.finished_at = self._world.clock()

    def start_those_due(self, spec: Spec, *, now_ms: float, purchases_fail: bool) -> None:
        every_s = CHECK_TOPICS_EVERY_S if now_ms < spec.event.ends_ms else CHECK_ENDED_TOPICS_EVERY_S
        if purchases_fail or TOPICS in self._troubles:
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
        self._topics, self._warm_up, self._warmed = _Chore(self._world.clock), _Chore(self._world.clock), []

    def cancel(self) -> None:
        for chore in (self._topics, self._warm_up):
            if chore.task:
                chore.task.cancel()

    async def _check_topics(self, spec: Spec) -> None:
        async with self._world.services.slot("check"):
            with self._troubles.step(TOPICS):
                if await self._world.services.provision(spec.event):
                    log.warning("%s: its topics were missing, and were created again.", spec.event.name)
        self._wake()

    async def _warm(self, spec: Spec, *, opened: bool) -> None:
        products = sorted({item.product for item in spec.event.items})
        if opened and products == self._warmed:
            return
        try:
            with root_span("warm up", spec.event.name):
                await self._world.services.warm(products)
        except Refusal as refusal:
            WARM_UPS.labels("error").inc()
            if refusal.detail != self._warm_up_failure:
                log.warning("%s: warming its products and images failed: %s", spec.event.name, refusal.detail)
            self._warm_up_failure = refusal.detail
        else:
            WARM_UPS.labels("ok").inc()
            self._warmed, self._warm_up_failure = products, ""

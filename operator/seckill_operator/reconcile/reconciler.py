"""The reconcile of one name: it makes the sale and the cluster follow the resource, or retires a sale without one.

Each name has its own task, so its passes never overlap and never hold up another name. A pass runs whenever anything
may have changed, and at least with each poll of the sales. With nothing to do it makes no request.
"""

import asyncio
import logging
import time
from contextlib import nullcontext

from seckill.sale.refusals import Unavailable
from seckill.v1.inventory_pb2 import Sale
from seckill.v1.sale_pb2 import LIFECYCLE_ACTIVE, LIFECYCLE_RETIRED
from seckill_operator.desired.kinds import CONFIG_MAPS
from seckill_operator.desired.manifests import limits_config_map
from seckill_operator.desired.spec import Json, Spec, is_deleted, read_spec
from seckill_operator.desired.status import PROGRESSING, Notice, has_figures, is_ready
from seckill_operator.reconcile.children import Child
from seckill_operator.reconcile.context import World
from seckill_operator.reconcile.failures import Troubles
from seckill_operator.reconcile.periodic import Chores
from seckill_operator.reconcile.reporter import Reporter
from seckill_operator.reconcile.workers import WorkerPool
from seckill_operator.telemetry import Outcome, measured

log = logging.getLogger(__name__)

APPLY, LIMITS, WORKERS, SALE = "ApplyFailed", "ConfigMapFailed", "DeploymentFailed", "SaleUnavailable"
# A pass that takes longer says in the status that it is at work.
PATIENCE_S = 3


def needs_retiring(sale: Sale) -> bool:
    """For a sale whose resource is gone."""
    return sale.definition.lifecycle != LIFECYCLE_RETIRED or sale.definition.event.purge_on_delete


class Reconciler:
    def __init__(self, world: World, name: str) -> None:
        self._world, self._name = world, name
        self._woken = asyncio.Event()
        self._troubles = Troubles(name, world.clock)
        # Failures that no status can show, since there is no resource or its status cannot be written.
        self._unseen = Troubles(name, world.clock)
        self._limits, self.workers = Child(world, CONFIG_MAPS, name), WorkerPool(world, name)
        self._chores, self._reporter = Chores(world, self._troubles, self.wake), Reporter(world, name)
        self.spec: Spec | None = None
        self._applied: Spec | None = None

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        """Returns when the name has neither a resource nor anything left to clean up."""
        try:
            while self._resource() or self._has_remains():
                self._woken.clear()
                async with asyncio.TaskGroup() as group:
                    work = group.create_task(self._pass())
                    while not (await asyncio.wait([work], timeout=PATIENCE_S))[0]:
                        await self._report_delay()
                await self._woken.wait()
        finally:
            self._chores.cancel()

    def _resource(self) -> Json | None:
        resource = self._world.events.objects.get(self._name)
        return None if resource is None or is_deleted(resource) else resource

    @property
    def _sale(self) -> Sale | None:
        return self._world.sales.get(self._name)

    async def _pass(self) -> None:
        if resource := self._resource():
            with self._unseen.step("ReconcileFailed"):
                await self._reconcile(resource)
        elif self._unseen.may_try("RetireFailed"):
            with self._unseen.step("RetireFailed"):
                await self._retire()

    def _spec_of(self, resource: Json) -> Spec:
        if not (self.spec and self.spec.describes(resource)):
            self.spec = read_spec(resource)
            self._troubles.forget(APPLY, LIMITS, WORKERS)
            if is_ready(resource):  # an operator before this one has applied it
                self._applied = self.spec
        return self.spec

    def _in_force(self, spec: Spec) -> bool:
        sale = self._sale
        if self._applied is not spec:
            return False
        if self._world.sales_failure:
            return True
        return (
            sale is not None and sale.definition.lifecycle == LIFECYCLE_ACTIVE and sale.definition.event == spec.event
        )

    async def _reconcile(self, resource: Json) -> None:
        spec, troubles = self._spec_of(resource), self._troubles
        if in_force := self._in_force(spec):
            troubles.forget(APPLY)
        applying = not in_force and troubles.may_try(APPLY)
        with measured("reconcile", self._name) if applying else nullcontext(Outcome()) as outcome:
            if applying:
                with troubles.step(APPLY):
                    await self._apply(spec)
            if not ((latest := self._resource()) and spec.describes(latest)):
                return

            sale = None if self._world.sales_failure else self._sale
            now_ms = sale.now_ms if sale and has_figures(sale) else time.time() * 1000
            if self._sale and troubles.may_try(LIMITS):
                with troubles.step(LIMITS):
                    await self._limits.keep(limits_config_map(spec, self._sale.definition.event))
            # Workers of an event that the ledger has never heard of could only fail.
            if (self._sale or self.workers.deployment.live) and troubles.may_try(WORKERS):
                with troubles.step(WORKERS):
                    await self.workers.keep(spec, now_ms=now_ms)
            if self._sale:
                self._chores.start_those_due(spec, now_ms=now_ms, purchases_fail=bool(sale and sale.problem))
            with troubles.step(SALE, logged_elsewhere=self._world.sales_failure is not None):
                self._check_sale()

            problem = troubles.worst(was_ready=is_ready(latest))
            outcome.failure = problem.message if problem else ""
            if problem or is_ready(latest) or self._chores.topics_checked:
                await self._reporter.report(spec, sale=sale, problem=problem, workers=self.workers.counts)

    async def _apply(self, spec: Spec) -> None:
        world, before = self._world, self._sale
        running = before.definition if before and before.definition.lifecycle == LIFECYCLE_ACTIVE else None
        async with world.services.slot("edit" if running else "create"):
            # The topics of a running sale are checked on the side, so that a broker that is down cannot delay a pause.
            if not running or running.event.partitions < spec.event.partitions:
                await self._chores.provision(spec)
            # A stale copy could undo an edit that another operator has applied, or reopen a deleted sale.
            resource = await world.events.fetch(self._name)
            if resource is None or is_deleted(resource) or not spec.describes(resource):
                return
            answer = await world.services.apply(spec.event)
        world.learn(self._name, answer.sale)
        replaced = self._applied is not None and self._applied.uid != spec.uid
        unseen = resource["status"].get("observedGeneration", -1) < 0 and before is not None and before.orders > 0
        self._applied = spec
        if answer.resumed or replaced or unseen:
            sold = sum(item.sold for item in answer.sale.items)
            message = f"An event of this name existed before. Its sale is resumed, with {sold} sold."
            await self._reporter.post(spec, Notice("Resumed", message))

    def _check_sale(self) -> None:
        if failure := self._world.sales_failure:
            raise Unavailable(failure.detail)
        if (sale := self._sale) and sale.problem:
            raise Unavailable(sale.problem)

    async def _report_delay(self) -> None:
        resource = self._resource()
        if resource and resource["status"].get("observedGeneration") != resource["metadata"]["generation"]:
            with self._unseen.step("ReportFailed"):
                await self._reporter.report(
                    read_spec(resource), sale=None, problem=PROGRESSING, workers=self.workers.counts
                )

    def _has_remains(self) -> bool:
        return bool(self._limits.live or self.workers.deployment.live or (self._sale and needs_retiring(self._sale)))

    async def _is_gone(self) -> bool:
        resource = await self._world.events.fetch(self._name)
        return resource is None or is_deleted(resource)

    async def _retire(self) -> None:
        if not await self._is_gone():
            return
        with measured("retire", self._name):
            # Retiring needs no worker, and neither half should wait for the other to be possible.
            steps = (self._close_sale(), self.workers.deployment.delete(), self._limits.delete())
            for outcome in await asyncio.gather(*steps, return_exceptions=True):
                if isinstance(outcome, BaseException):
                    raise outcome

    async def _close_sale(self) -> None:
        world = self._world
        if not (self._sale and needs_retiring(self._sale)):
            return
        async with world.services.slot("retire"):
            definition = await world.services.retire(self._name)
        world.learn(self._name, Sale(definition=definition))
        log.info("%s: its resource is gone, and its sale is closed and drained.", self._name)
        await self._chores.stop()
        if definition.event.purge_on_delete and await self._is_gone():
            await world.services.purge(self._name)
            world.learn(self._name, None)
            log.info("%s: its topics and Redis keys are removed.", self._name)

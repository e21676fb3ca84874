"""An event's worker Deployment, and the backlog readings that size it."""

from collections import deque

from seckill.v1.inventory_pb2 import Sale
from seckill_operator.desired.kinds import DEPLOYMENTS
from seckill_operator.desired.manifests import REPLICAS_ANNOTATION, annotation, worker_deployment
from seckill_operator.desired.scaling import HISTORY_S, Reading, next_replicas
from seckill_operator.desired.spec import Json, Spec
from seckill_operator.reconcile.children import Child
from seckill_operator.reconcile.context import World


class WorkerPool:
    def __init__(self, world: World, event: str) -> None:
        self._world = world
        self.deployment = Child(world, DEPLOYMENTS, event)
        self._readings: deque[Reading] = deque(maxlen=2 * HISTORY_S)
        self._replicas, self._changed_at = 0, world.clock()
        self._inputs: object = None
        self._manifest: Json = {}

    @property
    def counts(self) -> tuple[int, int]:
        """The replicas asked for, and those that are ready."""
        live = self.deployment.live
        return (live["spec"]["replicas"], live.get("status", {}).get("readyReplicas", 0)) if live else (0, 0)

    def record(self, sale: Sale | None) -> None:
        """Once for each poll."""
        if sale and sale.HasField("backlog"):
            self._readings.append(Reading(self._world.clock(), sale.backlog, sale.orders - sale.backlog))
        else:
            self._readings.clear()

    async def keep(self, spec: Spec, *, now_ms: float) -> None:
        if (decided := annotation(self.deployment.live, REPLICAS_ANNOTATION)).isdecimal():
            self._settle_on(int(decided))
        replicas = next_replicas(
            spec,
            now_ms=now_ms,
            current=self._replicas,
            unchanged_s=self._world.clock() - self._changed_at,
            readings=list(self._readings),
        )
        template = self._world.template.current
        if (inputs := (spec.uid, template.digest, replicas)) != self._inputs:
            self._manifest, self._inputs = worker_deployment(spec, template, replicas), inputs
        await self.deployment.keep(self._manifest)

    def _settle_on(self, replicas: int) -> None:
        if replicas != self._replicas:
            self._replicas, self._changed_at = replicas, self._world.clock()

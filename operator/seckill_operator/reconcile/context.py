"""All that the reconcilers share: the ways to act, and the latest known state of the cluster and of the sales."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from seckill.sale.refusals import Code, Refusal
from seckill.v1.inventory_pb2 import Sale
from seckill_operator.desired.kinds import SECKILL_EVENTS, Kind
from seckill_operator.desired.manifests import CHILD_SUFFIXES, EVENT_LABEL, WorkerTemplate, read_template
from seckill_operator.kube.cluster import Cluster
from seckill_operator.kube.mirror import Mirror
from seckill_operator.services import Services


class TemplateFile:
    """The workers' pod template. A mounted ConfigMap changes under a running pod, so it is read again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._text: bytes | None = None
        self.current: WorkerTemplate

    async def read(self) -> None:
        """A bad file raises, and leaves the last good template in use."""
        try:
            if (text := self._path.read_bytes()) != self._text:
                self.current, self._text = read_template(text), text
        except (OSError, ValueError) as error:
            raise Refusal(Code.BAD_REQUEST, f"SECKILL_WORKER_TEMPLATE ({self._path}) is unusable: {error}") from error


@dataclass
class World:
    cluster: Cluster
    services: Services
    template: TemplateFile
    clock: Callable[[], float] = time.monotonic
    events: Mirror = field(init=False)
    children: dict[Kind, Mirror] = field(init=False)
    sales: dict[str, Sale] = field(default_factory=dict)
    """From the last list that succeeded, or from a later answer about one sale."""
    sales_failure: Refusal | None = None
    """Set while the sales cannot be listed, so that those above are stale."""

    def __post_init__(self) -> None:
        self.events = Mirror(self.cluster, SECKILL_EVENTS)
        self.children = {kind: Mirror(self.cluster, kind, EVENT_LABEL) for kind in CHILD_SUFFIXES}
        self._told: dict[str, Sale | None] = {}

    @property
    def mirrors(self) -> list[Mirror]:
        return [self.events, *self.children.values()]

    def learn(self, event: str, sale: Sale | None) -> None:
        """Takes the result of a write, which a list that is already under way must not undo."""
        self._told[event] = sale
        self._merge(self.sales)

    async def list_sales(self) -> None:
        self._told.clear()
        try:
            listed = await self.services.list_sales()
        except Refusal as failure:
            self.sales_failure = failure
            raise
        self.sales_failure = None
        self._merge({sale.definition.event.name: sale for sale in listed})

    def _merge(self, sales: dict[str, Sale]) -> None:
        self.sales = {name: sale for name, sale in {**sales, **self._told}.items() if sale is not None}

"""What the reconcilers share: the clients, and the cached state of the cluster and of the sales."""

from pathlib import Path

from seckill.sale.refusals import Code, Refusal
from seckill.v1.inventory_pb2 import Sale
from seckill_operator.desired.kinds import SECKILL_EVENTS
from seckill_operator.desired.manifests import CHILD_SUFFIXES, EVENT_LABEL, WorkerTemplate, read_template
from seckill_operator.kube.cluster import Cluster
from seckill_operator.kube.informer import Informer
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


class ReconcileContext:
    def __init__(self, cluster: Cluster, services: Services, template: TemplateFile) -> None:
        self.cluster, self.services, self.template = cluster, services, template
        self.events = Informer(cluster, SECKILL_EVENTS)
        self.children = {kind: Informer(cluster, kind, EVENT_LABEL) for kind in CHILD_SUFFIXES}
        self.informers = [self.events, *self.children.values()]
        self.sales: dict[str, Sale] = {}
        """From the last list that succeeded, or from a later answer about one sale."""
        self.sales_failure: Refusal | None = None
        """Set while the sales cannot be listed, so that those above are stale."""
        self._written: dict[str, Sale | None] = {}

    def record_sale(self, event: str, sale: Sale | None) -> None:
        """Takes the result of a write, which a list that is already under way must not undo."""
        self._written[event] = sale
        self._merge(self.sales)

    async def list_sales(self) -> None:
        self._written.clear()
        try:
            self._merge({sale.definition.event.name: sale for sale in await self.services.list_sales()})
            self.sales_failure = None
        except Refusal as failure:
            self.sales_failure = failure

    def _merge(self, sales: dict[str, Sale]) -> None:
        self.sales = {name: sale for name, sale in (sales | self._written).items() if sale is not None}

"""The gauges of each sale. A scrape cannot wait for Redis, so it reports the last sample."""

import time
from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from seckill.inventory.recovery.reconciler import GateReconciler
from seckill.inventory.sales.registry import Registry
from seckill.inventory.sales.views import SaleViews
from seckill.v1.inventory_pb2 import Sale


class SaleGauges(Collector):
    def __init__(self, registry: Registry, views: SaleViews) -> None:
        self._registry, self._views = registry, views
        self._sampled: list[Sale] = []

    async def sample(self) -> None:
        self._sampled = []
        self._sampled = [
            sale for sale in await self._views.unfinished(self._registry.heads(only_watched=True)) if sale.items
        ]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        units = GaugeMetricFamily("seckill_units", "Units over all items.", labels=["event", "kind"])
        for sale in self._sampled:
            event = sale.definition.event
            units.add_metric([event.name, "stock"], sum(item.stock for item in event.items))
            for kind in ("available", "held", "sold"):
                units.add_metric([event.name, kind], sum(getattr(item, kind) for item in sale.items))
        yield units
        now, fresh = time.monotonic(), self._registry.is_fresh()
        gauges: dict[str, tuple[str, Callable[[GateReconciler], float | None]]] = {
            "backlog_orders": (
                "Orders accepted and not yet in the ledger.",
                lambda r: max(0, r.status.orders - r.head.orders) if r.status else None,
            ),
            "oldest_queued_seconds": (
                "The age of the oldest order that is not in the ledger.",
                lambda r: r.oldest_queued_s(),
            ),
            "ledger_orders": ("Orders in the ledger.", lambda r: r.head.orders if fresh else None),
            "dead_letters_waiting": (
                "Dead letters that are neither redriven nor cancelled.",
                lambda r: r.head.dead_letters,
            ),
            "gate_closed_seconds": ("How long the gate has been closed.", lambda r: now - (r.closed_since or now)),
        }
        live = [
            each for each in list(self._registry.reconcilers.values()) if each.head.revision and not each.head.finished
        ]
        for name, (description, read) in gauges.items():
            family = GaugeMetricFamily(f"seckill_{name}", description, labels=["event"])
            for reconciler in live:
                if (value := read(reconciler)) is not None:
                    family.add_metric([reconciler.head.event], value)
            yield family

"""A sale's figures, as the gateway and the operator read them."""

import logging
import time
from functools import partial

from seckill.inventory.gate.client import Gate
from seckill.inventory.gate.shapes import GateView, ItemCounts
from seckill.inventory.ledger import Ledger
from seckill.inventory.purchase.outbox import Outbox
from seckill.inventory.sales.registry import Registry
from seckill.runtime.stores.redis import eviction_problem
from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Unavailable
from seckill.v1.inventory_pb2 import Sale
from seckill.v1.ledger_pb2 import Head
from seckill.v1.sale_pb2 import LIFECYCLE_RETIRED, Definition

log = logging.getLogger(__name__)


class SaleViews:
    def __init__(self, gate: Gate, ledger: Ledger, outbox: Outbox, registry: Registry) -> None:
        self._gate, self._ledger, self._outbox, self._registry = gate, ledger, outbox, registry
        self._definitions: dict[str, Definition] = {}
        self._risks = FailureLog(log, "Sales are at risk")

    async def check_eviction_policy(self) -> None:
        if warning := await eviction_problem(self._gate.redis):
            self._risks.failed(warning)
        else:
            self._risks.succeeded()

    async def one(self, event: str) -> Sale:
        return self._sale_of(event, await self._registry.at_gate(event, partial(self._gate.view, event)))

    async def all(self) -> list[Sale]:
        if self._registry.polled_at < 0:
            raise Unavailable(self._registry.ledger_problem)
        sales = [await self._listed(each.head) for each in list(self._registry.reconcilers.values())]
        self._definitions = {sale.definition.event.name: sale.definition for sale in sales}
        return sales

    def _sale_of(self, event: str, view: GateView) -> Sale:
        sale = Sale(definition=view.definition, now_ms=view.status.now_ms, orders=view.status.orders)
        on_sale = dict.fromkeys(item.sku for item in view.definition.event.items)
        for sku in on_sale | {sku: None for sku, item in view.items.items() if item.granted}:
            item = view.items.get(sku, ItemCounts())
            sold = item.granted - item.released
            sale.items.add(sku=sku, available=max(0, item.available), sold=max(0, sold), held=max(0, sold - item.final))
        sale.warning, sale.problem = self._risks.cause, self._outbox.problem(event)
        if not self._registry.is_fresh():
            sale.problem = sale.problem or self._registry.ledger_problem
        elif reconciler := self._registry.reconcilers.get(event):
            head = reconciler.head
            sale.backlog, sale.dead_letters = max(0, sale.orders - head.orders), head.dead_letters
        return sale

    async def _listed(self, head: Head) -> Sale:
        event, problem = head.event, ""
        if head.lifecycle < LIFECYCLE_RETIRED:
            try:
                return self._sale_of(event, await self._gate.view(event))
            except Unavailable as error:
                problem = error.detail
        definition = self._definitions.get(event)
        if definition is None or definition.revision < head.revision:
            definition = await self._ledger.definition(event)
        return Sale(definition=definition, now_ms=time.time_ns() // 1_000_000, problem=problem)

"""A buyer's orders, wherever they are: the ledger has the stored ones, and only the gate knows the queued ones.

"Not found" needs an answer from both. A crowd's look-ups travel in batches.
"""

import asyncio
from collections.abc import Iterable

from seckill.runtime.batching import Batcher
from seckill.runtime.rpc import Downstream
from seckill.sale.ids import belongs_to, is_order_id
from seckill.sale.refusals import Code, Refusal
from seckill.v1.inventory_pb2 import FindOrdersRequest
from seckill.v1.inventory_pb2_grpc import InventoryServiceStub
from seckill.v1.order_pb2 import ListOrdersRequest, ListOrdersResponse, LookUpOrdersRequest
from seckill.v1.order_pb2_grpc import OrderServiceStub
from seckill.v1.sale_pb2 import Order

DEADLINE_S = 1.5


class BuyersOrders:
    def __init__(self, inventory: Downstream, order: Downstream) -> None:
        self._inventory, self._order = inventory, order
        self._gate, self._ledger = InventoryServiceStub(inventory.channel), OrderServiceStub(order.channel)
        self._stored: Batcher[str, str, Order | None] = Batcher(self._look_up)
        self._queued: Batcher[str, str, Order | None] = Batcher(self._find)

    async def one(self, event: str, buyer: str, order_id: str) -> Order:
        if is_order_id(order_id) and belongs_to(order_id, event, buyer):
            if order := await self._stored.submit(event, order_id):
                return order
            if order := await self._queued.submit(event, order_id):
                return owned(order, event, buyer)
        raise Refusal(Code.NOT_FOUND, "You have no such order.")

    async def page(self, event: str, buyer: str, *, after: int = 0, limit: int = 0) -> ListOrdersResponse:
        """Oldest first, with the queued ones at the end of the last page."""
        # Read in this order, an order that is stored meanwhile is seen twice and never missed.
        queued = await self._ask_gate(FindOrdersRequest(event=event, buyer=buyer))
        if after and queued:
            stored = await self._look_up(event, [order.id for order in queued])
            queued = [order for order, row in zip(queued, stored, strict=True) if row is None]
        request = ListOrdersRequest(event=event, buyer=buyer, after=after, limit=limit)
        page = await self._order.call(self._ledger.ListOrders, request, timeout_s=DEADLINE_S)
        if not page.next:
            listed = {order.id for order in page.orders}
            queued.sort(key=lambda order: order.accepted_ms)
            page.orders.extend(owned(order, event, buyer) for order in queued if order.id not in listed)
        return page

    async def stored_within(self, wait_s: float, event: str, ids: list[str]) -> dict[str, Order]:
        """Those that the ledger has and can give in time."""
        try:
            async with asyncio.timeout(wait_s):
                futures = [self._stored.submit(event, order_id) for order_id in ids]
                found = await asyncio.gather(*futures, return_exceptions=True)
        except (TimeoutError, Refusal):
            return {}
        return {order.id: order for order in found if isinstance(order, Order)}

    async def _look_up(self, event: str, ids: list[str]) -> list[Order | None]:
        request = LookUpOrdersRequest(event=event, ids=set(ids))
        return _arrange((await self._order.call(self._ledger.LookUpOrders, request, timeout_s=DEADLINE_S)).orders, ids)

    async def _find(self, event: str, ids: list[str]) -> list[Order | None]:
        return _arrange(await self._ask_gate(FindOrdersRequest(event=event, ids=set(ids))), ids)

    async def _ask_gate(self, request: FindOrdersRequest) -> list[Order]:
        try:
            return list((await self._inventory.call(self._gate.FindOrders, request, timeout_s=DEADLINE_S)).orders)
        except Refusal as refusal:
            if refusal.code == Code.NOT_FOUND:  # a purged event has all its orders in the ledger
                return []
            raise


def owned(order: Order, event: str, buyer: str) -> Order:
    """Completes the gate's copy, which has only a hash of its buyer."""
    order.event, order.buyer = event, buyer
    return order


def _arrange(orders: Iterable[Order], ids: list[str]) -> list[Order | None]:
    by_id = {order.id: order for order in orders}
    return [by_id.get(order_id) for order_id in ids]

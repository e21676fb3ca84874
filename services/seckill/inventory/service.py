"""Inventory's gRPC API."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from functools import partial

from seckill.inventory.gate.client import MAX_BATCH, Gate, GateClosed
from seckill.inventory.ledger import Ledger
from seckill.inventory.purchase.batches import PurchaseBatcher
from seckill.inventory.recovery.audit import audit, audit_without_gate
from seckill.inventory.sales.deletion import Deletion
from seckill.inventory.sales.registry import Registry
from seckill.inventory.sales.views import SaleViews
from seckill.runtime.rpc.server import Context
from seckill.sale.ids import buyer_hash, is_event_name, is_order_id
from seckill.sale.limits import MAX_BUYERS_PER_LOOKUP
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1 import inventory_pb2 as pb
from seckill.v1.inventory_pb2_grpc import InventoryServiceServicer
from seckill.v1.ledger_pb2 import DefineRequest
from seckill.v1.sale_pb2 import LIFECYCLE_PURGED, Order

log = logging.getLogger(__name__)

AUDIT_WAITS_FOR_REBUILD_S = 4


@dataclass
class InventoryService(InventoryServiceServicer):
    _gate: Gate
    _ledger: Ledger
    _registry: Registry
    _views: SaleViews
    _deletion: Deletion
    _purchases: PurchaseBatcher

    async def PurchaseStream(
        self, request_iterator: AsyncIterator[pb.PurchaseStreamRequest], context: Context
    ) -> AsyncIterator[pb.PurchaseStreamResponse]:
        async for request in request_iterator:
            yield pb.PurchaseStreamResponse(purchase=await self._purchases.purchase(request.purchase))

    async def FindOrders(self, request: pb.FindOrdersRequest, context: Context) -> pb.FindOrdersResponse:
        if len(request.ids) > MAX_BATCH:
            raise Refusal(Code.TOO_LARGE, f"A lookup takes at most {MAX_BATCH} ids.")
        ids = [id for id in request.ids if is_order_id(id)]
        return pb.FindOrdersResponse(orders=(await self._find(request.event, ids, []))[0])

    async def FindBuyersOrders(
        self, request: pb.FindBuyersOrdersRequest, context: Context
    ) -> pb.FindBuyersOrdersResponse:
        if len(request.buyers) > MAX_BUYERS_PER_LOOKUP:
            raise Refusal(Code.TOO_LARGE, f"A lookup takes at most {MAX_BUYERS_PER_LOOKUP} buyers.")
        return pb.FindBuyersOrdersResponse(buyers=(await self._find(request.event, [], request.buyers))[1])

    async def _find(
        self, event: str, ids: list[str], buyers: Sequence[str]
    ) -> tuple[list[Order], list[pb.BuyersOrders]]:
        hashes = [buyer_hash(event, buyer) for buyer in buyers]
        return await self._registry.at_gate(event, partial(self._gate.find, event, ids, hashes))

    async def GetSale(self, request: pb.GetSaleRequest, context: Context) -> pb.GetSaleResponse:
        return pb.GetSaleResponse(sale=await self._views.one(request.event))

    async def ListSales(self, request: pb.ListSalesRequest, context: Context) -> pb.ListSalesResponse:
        return pb.ListSalesResponse(sales=await self._views.all())

    async def Audit(self, request: pb.AuditRequest, context: Context) -> pb.AuditResponse:
        event, thorough = request.event, request.thorough
        if not is_event_name(event):
            raise Refusal(Code.NOT_FOUND, "There is no such event.")
        compare = partial(audit, self._gate, self._ledger, event, recount=thorough, ask_broker=thorough)
        try:
            return await compare()
        except GateClosed as closed:
            if (await self._ledger.head(event)).lifecycle == LIFECYCLE_PURGED:
                return audit_without_gate((await self._ledger.totals(event, recount=thorough, ask_broker=False)).totals)
            try:
                await asyncio.wait_for(self._registry.put_in_force(event), AUDIT_WAITS_FOR_REBUILD_S)
            except TimeoutError:
                raise Unavailable(closed.detail) from None
        return await compare()

    async def ApplyEvent(self, request: pb.ApplyEventRequest, context: Context) -> pb.ApplyEventResponse:
        event = request.event.name
        defined = await self._ledger.define(DefineRequest(name=event, event=request.event))
        await self._registry.put_in_force(event)
        return pb.ApplyEventResponse(sale=await self._views.one(event), resumed=defined.resumed)

    async def HaltEvent(self, request: pb.HaltEventRequest, context: Context) -> pb.HaltEventResponse:
        await self._ledger.define(DefineRequest(name=request.event, halted=request.halted))
        log.warning("The emergency stop of %s is %s", request.event, "set" if request.halted else "lifted")
        await self._registry.put_in_force(request.event)
        return pb.HaltEventResponse(sale=await self._views.one(request.event))

    async def RetireEvent(self, request: pb.RetireEventRequest, context: Context) -> pb.RetireEventResponse:
        return pb.RetireEventResponse(definition=await self._deletion.retire(request.event))

    async def PurgeEvent(self, request: pb.PurgeEventRequest, context: Context) -> pb.PurgeEventResponse:
        await self._deletion.purge(request.event)
        return pb.PurgeEventResponse()

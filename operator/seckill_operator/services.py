"""What the operator asks of the broker and of Seckill's services. Every call has a deadline and raises only Refusal."""

import asyncio
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from typing import Literal, get_args

from seckill.broker import open_broker
from seckill.runtime.concurrency.semaphore import LapsingSemaphore
from seckill.runtime.rpc.client import Downstream
from seckill.runtime.settings import Settings
from seckill.sale.refusals import Code, Refusal
from seckill.v1 import inventory_pb2 as pb
from seckill.v1.catalog_pb2 import WarmRequest
from seckill.v1.catalog_pb2_grpc import CatalogServiceStub
from seckill.v1.image_pb2 import WarmImagesRequest
from seckill.v1.image_pb2_grpc import ImageServiceStub
from seckill.v1.inventory_pb2_grpc import InventoryServiceStub
from seckill.v1.sale_pb2 import Definition, Event
from seckill_operator.telemetry import WRITES, step

# Resuming a sale rebuilds its gate, and retiring one stores its whole backlog.
LONG_DEADLINE_S = 120
SLOTS = 8
SLOW_CALL_S = 2
# Nothing waits for a removal, so the broker is left to the sales that need it.
REMOVALS_AT_ONCE = 2
# Each has its own slots, so that a pause does not queue behind events that are waiting for the broker.
Operation = Literal["create", "edit", "retire", "check"]


class Services:
    def __init__(self, settings: Settings) -> None:
        self._broker = open_broker(settings)
        self._inventory = Downstream("inventory", settings.inventory_target, settings)
        self._catalog = Downstream("catalog", settings.order_target, settings)
        self._image = Downstream("image", settings.image_target, settings)
        self._stub = InventoryServiceStub(self._inventory.channel)
        self._semaphores = {name: LapsingSemaphore(SLOTS, lapse_s=SLOW_CALL_S) for name in get_args(Operation)}
        self.removal_slot = asyncio.Semaphore(REMOVALS_AT_ONCE)

    def slot(self, operation: Operation) -> AbstractAsyncContextManager[None]:
        """Paces a burst of events. A slow one stops counting, so that it holds up no other."""
        return self._semaphores[operation].slot()

    async def provision(self, event: Event) -> bool:
        with step("provision topics"):
            wrote = await self._broker.provision(event.name, event.partitions)
        if wrote:
            WRITES.labels("Topic").inc()
        return wrote

    async def remove_topics(self, event: str) -> None:
        with step("remove topics"):
            await self._broker.remove(event)
        WRITES.labels("Topic").inc()

    async def list_sales(self, *, skip_idle: bool) -> Sequence[pb.Sale]:
        return (await self._inventory.call(self._stub.ListSales, pb.ListSalesRequest(skip_idle=skip_idle))).sales

    async def sale(self, event: str) -> pb.Sale | None:
        try:
            return (await self._inventory.call(self._stub.GetSale, pb.GetSaleRequest(event=event))).sale
        except Refusal as refusal:
            if refusal.code != Code.NOT_FOUND:
                raise
        return None

    async def apply(self, event: Event) -> pb.ApplyEventResponse:
        with step("seckill.v1.InventoryService/ApplyEvent"):
            request = pb.ApplyEventRequest(event=event)
            return await self._inventory.call(self._stub.ApplyEvent, request, timeout_s=LONG_DEADLINE_S)

    async def retire(self, event: str) -> Definition:
        with step("seckill.v1.InventoryService/RetireEvent"):
            request = pb.RetireEventRequest(event=event)
            return (await self._inventory.call(self._stub.RetireEvent, request, timeout_s=LONG_DEADLINE_S)).definition

    async def purge(self, event: str) -> None:
        """The topics go first: once the event is purged, nothing would remember to remove them."""
        await self.remove_topics(event)
        with step("seckill.v1.InventoryService/PurgeEvent"):
            request = pb.PurgeEventRequest(event=event)
            await self._inventory.call(self._stub.PurgeEvent, request, timeout_s=LONG_DEADLINE_S)

    async def warm(self, products: Sequence[str]) -> None:
        with step("seckill.v1.CatalogService/Warm"):
            method = CatalogServiceStub(self._catalog.channel).Warm
            warmed = await self._catalog.call(method, WarmRequest(products=products), timeout_s=LONG_DEADLINE_S)
        if warmed.images:
            with step("seckill.v1.ImageService/WarmImages"):
                render = ImageServiceStub(self._image.channel).WarmImages
                await self._image.call(render, WarmImagesRequest(images=warmed.images), timeout_s=LONG_DEADLINE_S)

    async def aclose(self) -> None:
        await asyncio.gather(self._broker.close(), self._inventory.close(), self._catalog.close(), self._image.close())

"""The catalog's gRPC service, and how its parts are put together."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

import grpc

from seckill.cache import Cache, Codec, Policy
from seckill.catalog.maintenance import CacheMaintenance
from seckill.catalog.table import ProductTable
from seckill.runtime.process import Process
from seckill.runtime.rpc.server import Context
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import Database
from seckill.runtime.stores.redis import connect_redis
from seckill.sale.products import (
    MAX_PRODUCTS_PER_CALL,
    check_product,
    check_product_id,
    fallback_product,
    is_product_id,
)
from seckill.sale.refusals import Code, Refusal
from seckill.v1 import catalog_pb2 as pb
from seckill.v1.catalog_pb2_grpc import CatalogServiceServicer, add_CatalogServiceServicer_to_server

SERVICE = pb.DESCRIPTOR.services_by_name["CatalogService"].full_name


class Catalog(CatalogServiceServicer):
    def __init__(self, table: ProductTable, cache: Cache[pb.Product], maintenance: CacheMaintenance) -> None:
        self.table, self.cache, self._maintenance = table, cache, maintenance
        self._writes: set[asyncio.Task[None]] = set()

    async def GetProducts(self, request: pb.GetProductsRequest, context: Context) -> pb.GetProductsResponse:
        found = await self.cache.get_many(_possible(request.ids))
        return pb.GetProductsResponse(products=found.values())

    async def PutProduct(self, request: pb.PutProductRequest, context: Context) -> pb.PutProductResponse:
        check_product(request.product)
        await self._write(request.product.id, self.table.put(request.product))
        return pb.PutProductResponse()

    async def DeleteProduct(self, request: pb.DeleteProductRequest, context: Context) -> pb.DeleteProductResponse:
        check_product_id(request.id)
        await self._write(request.id, self.table.delete(request.id))
        return pb.DeleteProductResponse()

    async def Warm(self, request: pb.WarmRequest, context: Context) -> pb.WarmResponse:
        found = await self.cache.warm(_possible(request.products))
        self._maintenance.keep_warm(found)
        return pb.WarmResponse(
            images=sorted({product.image for product in found.values() if product.image}),
            missing=sorted(set(request.products) - set(found)),
        )

    async def _write(self, product: str, statement: Coroutine[Any, Any, None]) -> None:
        """The invalidation follows the statement even if the caller leaves, or the commit's outcome is unknown."""

        async def write() -> None:
            try:
                await statement
            finally:
                await self.cache.invalidate([product])

        task = asyncio.create_task(write())
        self._writes.add(task)
        task.add_done_callback(self._writes.discard)
        await asyncio.shield(task)


def _possible(ids: Sequence[str]) -> set[str]:
    if len(ids) > MAX_PRODUCTS_PER_CALL:
        raise Refusal(Code.TOO_LARGE, f"Ask for at most {MAX_PRODUCTS_PER_CALL:,} products at once.")
    return set(filter(is_product_id, ids))


def _policy(settings: Settings) -> Policy:
    return Policy(
        ttl_s=settings.catalog_ttl_s,
        # Gateways ask a few times a second at most, so each call can afford to hear of every write before it.
        lag_s=0,
        jitter=settings.catalog_jitter,
        max_stale_s=settings.catalog_max_stale_s,
        loads_per_second=settings.catalog_loads_per_second,
        local_bytes=settings.catalog_local_mib << 20,
        shared_bytes=settings.catalog_shared_mib << 20,
    )


@asynccontextmanager
async def open_catalog(settings: Settings) -> AsyncIterator[Catalog]:
    """Opens also while Redis or the database is down, or the table is missing."""
    with closing(ProductTable(settings)) as table:
        async with connect_redis(settings) as redis:
            cache = Cache(
                "catalog",
                redis=redis,
                prefix=settings.prefix,
                load=table.load,
                keys=table,
                codec=Codec(pb.Product.SerializeToString, pb.Product.FromString),
                fallback=fallback_product,
                policy=_policy(settings),
            )
            async with cache.running():
                maintenance = CacheMaintenance(settings, table, cache, redis)
                background = asyncio.create_task(maintenance.run())
                try:
                    yield Catalog(table, cache, maintenance)
                finally:
                    background.cancel()
                    await asyncio.wait([background])


@asynccontextmanager
async def start_catalog(
    process: Process, _ledger: Database
) -> AsyncIterator[dict[str, Callable[[grpc.aio.Server], None]]]:
    """Yields the services for `serve_grpc`. The ledger's pool is left to the ledger."""
    process.require("redis_url")
    async with open_catalog(process.settings) as catalog:
        yield {SERVICE: partial(add_CatalogServiceServicer_to_server, catalog)}

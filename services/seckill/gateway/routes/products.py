"""Products: read by buyers, written by the shop.

A product's whole answer is kept for a moment, and served on the server's thread. The moment is short enough that
the gateway needs no invalidations. A 404 is not kept, so a new product shows at once, and neither is a fallback.
"""

import asyncio
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from hashlib import blake2b
from time import monotonic
from typing import NamedTuple, TypeVar

import msgspec

from seckill.gateway.app import Gateway
from seckill.gateway.clients.microcache import MicroCache
from seckill.gateway.http.etags import Validated
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import JSON, NO_STORE, Response, json_response
from seckill.runtime.concurrency.batching import Batcher
from seckill.sale.products import check_product, check_product_id, fallback_product, is_product_id
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.sale.views import to_json
from seckill.v1 import catalog_pb2 as pb
from seckill.v1.catalog_pb2_grpc import CatalogServiceStub

PATH = "/v1/products/{product}"
KEPT_S = 0.25
# Until this age an answer is served while it is renewed, so a hot product never leaves the fast path.
SERVED_S = 0.5
KEPT_BYTES = 16 << 20
MAX_LOADING = 10_000
# Of the longest products, this many fit in one gRPC message.
MAX_BATCH = 500
# Room for the longest texts with every character escaped as a surrogate pair.
MAX_BODY_BYTES = 128 << 10
# The catalog gives its own fallback sooner than this.
CALL_TIMEOUT_S = 3
# How long to wait for the catalog when there is an earlier answer to give, and in any case for the event page.
WAIT_S = 0.5
PAGE_WAIT_S = 0.25


class ProductBody(msgspec.Struct, forbid_unknown_fields=True):
    title: str
    description: str | None = None
    image: str | None = None
    # These two let a shop put back what it got.
    id: str | None = None
    fallback: bool = False


class _Answer(NamedTuple):
    asked_at: float
    validated: Validated


class _Details(NamedTuple):
    asked_at: float
    by_id: dict[str, msgspec.Raw]


Key = TypeVar("Key", bound=Hashable)
Kept = TypeVar("Kept", _Answer, _Details)


def _view(product: pb.Product) -> dict[str, object]:
    return {
        "id": product.id,
        "title": product.title,
        "description": product.description,
        "image": product.image or None,
        "fallback": product.fallback,
    }


class Products:
    def __init__(self, gateway: Gateway) -> None:
        self._catalog, self._stub = gateway.catalog, CatalogServiceStub(gateway.catalog.channel)
        self._max_stale_s = gateway.settings.catalog_max_stale_s
        self._cache_control = ("cache-control", f"public, max-age=1, stale-if-error={self._max_stale_s:.0f}")
        # While the catalog is late, earlier answers are given at once, so that a crowd does not pile up behind it.
        self._late_until = 0.0
        self._loop, self._renewing = asyncio.get_running_loop(), set[str]()
        self._batches = Batcher(self._fetch_batch, max_batch=MAX_BATCH)
        self._answers = MicroCache(
            self._load_answer,
            ttl_s=KEPT_S,
            max_size=KEPT_BYTES,
            size_of=lambda answer: len(answer.validated.whole.body) + 1000,
            max_loading=MAX_LOADING,
        )
        # The event page is itself kept for a moment, so these are only for when the catalog does not answer.
        self._details = MicroCache(
            self._load_details,
            ttl_s=0,
            max_size=4 * KEPT_BYTES,
            size_of=lambda details: sum(len(raw) + 200 for raw in details.by_id.values()) + 100_000,
        )

    def peek(self, request: Request) -> Response | None:
        """Runs on the server's thread."""
        product = request.params["product"]
        if answer := self._answers.peek(product):
            return answer.validated.answer(request)
        answer = self._answers.peek(product, stale=True)
        if not answer or monotonic() > answer.asked_at + SERVED_S:
            return None
        if product not in self._renewing:
            self._renewing.add(product)
            asyncio.run_coroutine_threadsafe(self._renew(product), self._loop)
        return answer.validated.answer(request)

    async def _renew(self, product: str) -> None:
        try:
            with suppress(Refusal):
                await self._answers.get(product)
        finally:
            self._renewing.discard(product)

    async def get(self, request: Request) -> Response:
        product = request.params["product"]
        if not is_product_id(product):
            raise _not_found()
        wait_s = WAIT_S if monotonic() >= self._late_until else 0
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(wait_s if self._last(self._answers, product) else None):
                return (await self._answers.get(product)).validated.answer(request)
        if last := self._last(self._answers, product):
            if wait_s or self._late_until:
                self._late_until = monotonic() + WAIT_S
            return Response(200, (JSON, NO_STORE), last.validated.whole.body, "stale")
        return Response(200, (JSON, NO_STORE), to_json(_view(fallback_product(product))), "fallback")

    async def describe(self, ids: Sequence[str]) -> Mapping[str, object]:
        """The JSON of those products that exist. It never raises, and waits PAGE_WAIT_S at most."""
        key = frozenset(ids)
        with suppress(Refusal, TimeoutError):
            async with asyncio.timeout(PAGE_WAIT_S):
                return (await self._details.get(key)).by_id
        last = self._last(self._details, key)
        return last.by_id if last else {product: _view(fallback_product(product)) for product in key}

    async def put(self, request: Request) -> Response:
        name = request.params["product"]
        body = await request.json(ProductBody, MAX_BODY_BYTES)
        check_product_id(name)
        if body.id not in (None, name):
            raise Refusal(Code.BAD_REQUEST, "The id in the body differs from the one in the path.")
        if body.fallback:
            raise Refusal(Code.BAD_REQUEST, "This is a fallback, which would overwrite the real product.")
        product = pb.Product(id=name, title=body.title, description=body.description or "", image=body.image or "")
        check_product(product)
        try:
            await self._catalog.call(self._stub.PutProduct, pb.PutProductRequest(product=product))
        finally:
            self._answers.forget(name)
        return json_response(_view(product))

    async def delete(self, request: Request) -> Response:
        check_product_id(name := request.params["product"])
        try:
            await self._catalog.call(self._stub.DeleteProduct, pb.DeleteProductRequest(id=name))
        finally:
            self._answers.forget(name)
        return Response(204, (NO_STORE,))

    def _last(self, cache: MicroCache[Key, Kept], key: Key) -> Kept | None:
        last = cache.peek(key, stale=True)
        return last if last and monotonic() < last.asked_at + self._max_stale_s else None

    async def _load_answer(self, name: str) -> _Answer:
        asked_at = monotonic()
        # Products that are in use travel apart from new ones, which may have to wait for the database.
        product = await self._batches.submit(self._answers.peek(name, stale=True) is not None, name)
        if product is None:
            self._answers.forget(name)  # or an outage would bring a deleted product back
            raise _not_found()
        if product.fallback:
            raise Unavailable("The catalog's stores do not answer.")
        self._late_until = 0
        body = to_json(_view(product))
        tag = blake2b(body, digest_size=12).hexdigest()
        return _Answer(asked_at, Validated.of(body, tag, (JSON,), (self._cache_control,)))

    async def _load_details(self, key: frozenset[str]) -> _Details:
        asked_at, ids = monotonic(), list(key)
        found: dict[str, pb.Product] = {}
        for start in range(0, len(ids), MAX_BATCH):
            found |= await self._fetch(ids[start : start + MAX_BATCH])
        by_id = {name: msgspec.Raw(to_json(_view(product))) for name, product in found.items()}
        if (unknown := [name for name in found if found[name].fallback]) and (last := self._last(self._details, key)):
            by_id |= {name: last.by_id[name] for name in unknown if name in last.by_id}
            asked_at = last.asked_at
        return _Details(asked_at, by_id)

    async def _fetch_batch(self, _: bool, ids: list[str]) -> list[pb.Product | None]:
        found = await self._fetch(ids)
        return [found.get(name) for name in ids]

    async def _fetch(self, ids: list[str]) -> dict[str, pb.Product]:
        request = pb.GetProductsRequest(ids=ids)
        response = await self._catalog.call(self._stub.GetProducts, request, timeout_s=CALL_TIMEOUT_S)
        return {product.id: product for product in response.products}


def _not_found() -> Refusal:
    return Refusal(Code.NOT_FOUND, "There is no such product.")


def mount(gateway: Gateway) -> None:
    products = Products(gateway)
    gateway.buyers.route("GET", PATH, quick=products.peek)(products.get)
    gateway.shop.route("GET", PATH)(products.get)
    gateway.shop.route("PUT", PATH)(products.put)
    gateway.shop.route("DELETE", PATH)(products.delete)
    gateway.describe_products = products.describe

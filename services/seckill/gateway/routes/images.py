"""Images: renditions for everyone; uploads and refresh jobs for the shop."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from time import monotonic

import msgspec
from opentelemetry import trace

from seckill.gateway.app import Gateway
from seckill.gateway.clients.renditions import Renditions, Wanted, choose_format
from seckill.gateway.http.requests import Request
from seckill.gateway.http.responses import NO_STORE, Response, json_response, problem
from seckill.gateway.http.sockets import Send, Sockets
from seckill.runtime.concurrency.batching import Batcher
from seckill.runtime.rpc.client import Downstream
from seckill.runtime.rpc.wire import is_credential, shop_tokens
from seckill.runtime.settings import Settings
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1.image_pb2 import GetRefreshRequest, PutImageRequest, Refresh, RefreshImageRequest, RefreshState
from seckill.v1.image_pb2_grpc import ImageServiceStub

RENDITIONS = ("/v1/images/{image}/{preset}", "/v1/images/{image}/{preset}/{version}")
UPLOAD = "/v1/images/{image}"
REFRESH = "/v1/images/{image}/refresh"
JOB = "/v1/images/{image}/refresh/{id}"

# Each upload is held in memory whole.
MAX_UPLOADS = 4
UPLOAD_WAIT_S = 30
UPLOAD_DEADLINE_S = 60
MAX_SOCKETS = 1000
SOCKET_LIFETIME_S = 600
JOB_POLL_S = 0.25

_DISABLED = problem(Code.NOT_FOUND, "This installation has no image service.")


class ImageView(msgspec.Struct):
    image: str
    width: int
    height: int
    urls: dict[str, str]


class RefreshView(msgspec.Struct):
    id: str
    image: str
    state: str
    error: str | None
    urls: dict[str, str]


class _Images:
    def __init__(self, images: Downstream, settings: Settings) -> None:
        self._images, self._stub, self._settings = images, ImageServiceStub(images.channel), settings
        self._renditions = Renditions(images, settings.image_cache_bytes)
        self._uploads = asyncio.Semaphore(MAX_UPLOADS)
        self._refreshes = Batcher(self._queue_refresh)

    def cached(self, request: Request) -> Response | None:
        entry = self._renditions.cache.peek(_wanted(request))
        return entry.answer(request) if entry else None

    async def rendition(self, request: Request) -> Response:
        return (await self._renditions.cache.get(_wanted(request))).answer(request)

    async def upload(self, request: Request) -> Response:
        image = request.params["image"]
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise Refusal(Code.BAD_REQUEST, "Send the file's bytes as the body, not as a form.")
        async with self._upload_slot():
            put = PutImageRequest(image=image, data=await request.body(self._settings.image_max_bytes))
            stored = await self._images.call(self._stub.PutImage, put, timeout_s=UPLOAD_DEADLINE_S)
        return json_response(ImageView(image, stored.width, stored.height, self._adopt(image, stored.versions)))

    async def refresh(self, request: Request) -> Response:
        job = await self._refreshes.submit(request.params["image"], trace.get_current_span())
        return json_response(job, 202, (NO_STORE, ("location", JOB.format(image=job.image, id=job.id))))

    async def _queue_refresh(self, image: str, askers: list[trace.Span]) -> list[RefreshView]:
        """One call for all who asked during the last. Sharing a call in flight could give them a job too early."""
        # The job joins one asker's trace, a sampled one if there is any.
        with trace.use_span(max(askers, key=lambda asker: asker.get_span_context().trace_flags.sampled)):
            queued = await self._images.call(self._stub.RefreshImage, RefreshImageRequest(image=image))
        return [self._view(queued.refresh)] * len(askers)

    async def job(self, request: Request) -> Response:
        return json_response(await self._find(request.params))

    async def watch(self, token: str, params: dict[str, str], send: Send) -> None:
        """Sends the job at each change of state, until it has ended."""
        if not is_credential(f"Bearer {token}", shop_tokens(self._settings)):
            raise Refusal(Code.UNAUTHENTICATED, 'Send {"token": "SHOP_TOKEN"} first.')
        sent, deadline = "", monotonic() + SOCKET_LIFETIME_S
        while monotonic() < deadline:
            job = await self._find(params)
            if job.state != sent:
                await send({"type": "refresh", "refresh": job})
            if (sent := job.state) in ("done", "failed"):
                return
            await asyncio.sleep(JOB_POLL_S)
        raise Unavailable("The job has not ended.")

    async def _find(self, params: dict[str, str]) -> RefreshView:
        asked = GetRefreshRequest(image=params["image"], id=params["id"])
        return self._view((await self._images.call(self._stub.GetRefresh, asked)).refresh)

    def _view(self, job: Refresh) -> RefreshView:
        state = RefreshState.Name(job.state).removeprefix("REFRESH_STATE_").lower()
        return RefreshView(job.id, job.image, state, job.error or None, self._adopt(job.image, job.versions))

    def _adopt(self, image: str, versions: Mapping[str, str]) -> dict[str, str]:
        """Returns the versioned URLs. Whoever is told of them sees the new picture at once, on this gateway."""
        for preset in versions:
            self._renditions.forget(image, preset)
        return {preset: f"/v1/images/{image}/{preset}/{version}" for preset, version in sorted(versions.items())}

    @asynccontextmanager
    async def _upload_slot(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(UPLOAD_WAIT_S):
                await self._uploads.acquire()
        except TimeoutError:
            raise Unavailable("Too many images are being uploaded at once.") from None
        try:
            yield
        finally:
            self._uploads.release()


def _wanted(request: Request) -> Wanted:
    params, accept = request.params, request.headers.get("accept", "")
    return Wanted(params["image"], params["preset"], params.get("version", ""), choose_format(accept[:512]))


def mount(gateway: Gateway) -> None:
    if gateway.image is None:
        for pattern in RENDITIONS:
            gateway.buyers.direct("GET", pattern, lambda _: _DISABLED)
        for method, pattern in (("PUT", UPLOAD), ("POST", REFRESH), ("GET", JOB)):
            gateway.shop.direct(method, pattern, lambda _: _DISABLED)
        return
    images = _Images(gateway.image, gateway.settings)
    for pattern in RENDITIONS:
        gateway.buyers.route("GET", pattern, quick=images.cached)(images.rendition)
    gateway.shop.route("PUT", UPLOAD)(images.upload)
    gateway.shop.route("POST", REFRESH)(images.refresh)
    gateway.shop.route("GET", JOB)(images.job)
    gateway.shop.websocket(JOB)(Sockets(images.watch, most=MAX_SOCKETS, stopping=gateway.process.stopping).serve)

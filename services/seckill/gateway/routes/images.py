"""Images: renditions for everyone; uploads and refresh jobs for the shop."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import msgspec

from seckill.gateway.app import Gateway
from seckill.gateway.renditions import Renditions, Wanted, choose_format
from seckill.gateway.requests import Request, parse_json
from seckill.gateway.responses import NO_STORE, Response, json_response, problem
from seckill.gateway.router import Handshake, SocketReader, SocketWriter
from seckill.runtime.rpc import Downstream, is_credential, shop_tokens
from seckill.runtime.settings import Settings
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.sale.views import to_json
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
TOKEN_WAIT_S = 5
MAX_TOKEN_MESSAGE_LENGTH = 4096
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


class _Greeting(msgspec.Struct):
    token: str


class _Images:
    def __init__(self, images: Downstream, settings: Settings) -> None:
        self._images, self._stub, self._settings = images, ImageServiceStub(images.channel), settings
        self._renditions = Renditions(images, settings.image_cache_bytes)
        self._uploads = asyncio.Semaphore(MAX_UPLOADS)
        self._sockets = 0

    def cached(self, request: Request) -> Response | None:
        entry = self._renditions.cache.peek(_wanted(request))
        return entry.answer(request.headers.get("if-none-match")) if entry else None

    async def rendition(self, request: Request) -> Response:
        return (await self._renditions.cache.get(_wanted(request))).answer(request.headers.get("if-none-match"))

    async def upload(self, request: Request) -> Response:
        image = request.params["image"]
        if request.headers.get("content-type", "").lower().startswith("multipart/"):
            raise Refusal(Code.BAD_REQUEST, "Send the file's bytes as the body, not as a form.")
        async with self._upload_slot():
            put = PutImageRequest(image=image, data=await request.body(self._settings.image_max_bytes))
            stored = await self._images.call(self._stub.PutImage, put, timeout_s=UPLOAD_DEADLINE_S)
        return json_response(ImageView(image, stored.width, stored.height, self._adopt(image, stored.versions)))

    async def refresh(self, request: Request) -> Response:
        queued = await self._images.call(self._stub.RefreshImage, RefreshImageRequest(image=request.params["image"]))
        job = self._view(queued.refresh)
        return json_response(job, 202, (NO_STORE, ("location", JOB.format(image=job.image, id=job.id))))

    async def job(self, request: Request) -> Response:
        return json_response(await self._find(request.params))

    async def watch(self, handshake: Handshake, params: dict[str, str]) -> None:
        """Sends the job at each change of state, and closes when it has ended. A refusal closes with 4000 + status."""
        if self._sockets >= MAX_SOCKETS:
            handshake.close(503)
            return
        self._sockets += 1
        try:
            reader, writer = await handshake.accept()
            try:
                await self._check_token(reader)
                await asyncio.wait_for(self._follow(params, writer), SOCKET_LIFETIME_S)
                writer.close()
            except TimeoutError:
                writer.close(4408)
            except Refusal as refusal:
                answer = problem(refusal.code, refusal.detail)
                await writer.write_str(answer.body.decode())
                writer.close(4000 + answer.status)
        finally:
            self._sockets -= 1

    async def _check_token(self, reader: SocketReader) -> None:
        message = (await asyncio.wait_for(reader.read(), TOKEN_WAIT_S)).data or ""
        token = parse_json(message[:MAX_TOKEN_MESSAGE_LENGTH], _Greeting).token
        if not is_credential(f"Bearer {token}", shop_tokens(self._settings)):
            raise Refusal(Code.UNAUTHENTICATED, 'Send {"token": "SHOP_TOKEN"} first.')

    async def _follow(self, params: dict[str, str], writer: SocketWriter) -> None:
        sent = ""
        while True:
            job = await self._find(params)
            if job.state != sent:
                await writer.write_str(to_json(job).decode())
            if (sent := job.state) in ("done", "failed"):
                return
            await asyncio.sleep(JOB_POLL_S)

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
    gateway.shop.websocket(JOB)(images.watch)

"""The only module that imports Granian. It replaces a private class, so that a request needs no task."""

import asyncio
from collections.abc import Awaitable
from typing import Any, Protocol

from granian.constants import HTTPModes
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.rsgi import Headers, HTTPProtocol, RSGIProtocolClosed, RSGIProtocolError, Scope, WebsocketMessage, impl
from granian.rsgi import WebsocketMessageType as MessageType
from granian.server.embed.asyncio import Server

from seckill.runtime.settings import Settings

__all__ = ["HTTPProtocol", "Headers", "MessageType", "Scope"]

MAX_HEADER_BYTES = 32 << 10
BACKLOG = 16_384
DISCONNECTED = (RSGIProtocolClosed, RSGIProtocolError)


class SocketReader(Protocol):
    def read(self) -> Awaitable[WebsocketMessage]: ...


class SocketWriter(Protocol):
    def write_str(self, data: str) -> Awaitable[None]: ...
    def close(self, code: int = 1000) -> None: ...


class Handshake(Protocol):
    async def accept(self) -> tuple[SocketReader, SocketWriter]: ...
    def close(self, status: int | None = None) -> None: ...


class _CallbackApp(impl.AsyncIORSGIApp):
    def __init__(self, router: Any, loop: asyncio.AbstractEventLoop, access_log_fmt: object = None) -> None:
        super().__init__(router.on_websocket, loop, access_log_fmt)  # type: ignore[no-untyped-call]
        self.on_request = router.on_request  # type: ignore[method-assign]


# The embedded server has no parameter for this class; it looks the name up as it starts.
impl.AsyncIORSGIApp = _CallbackApp  # type: ignore[misc]


def create_server(router: object, port: int, settings: Settings) -> Server:
    """The server calls the router's `on_request` on its own thread, and its `on_websocket` on the event loop."""
    return Server(
        router,
        address=settings.host,
        port=port,
        # One timeout bounds the wait for headers, on new and idle connections alike, but it does not cover HTTP/2.
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(int(settings.idle_timeout_s * 1000), max_buffer_size=MAX_HEADER_BYTES),
        backlog=BACKLOG,
        # Granian's own 503 has no problem body, so the gateway's bounds must come first.
        backpressure=4 * settings.max_waiting_purchases + BACKLOG,
        log_level=LogLevels.error,
        log_dictconfig={"handlers": {}, "loggers": {}},
    )

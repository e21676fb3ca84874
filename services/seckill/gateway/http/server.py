"""Granian's embedded server, speaking HTTP/1.1 on one port.

One timeout bounds the wait for a request's headers, on a new connection and on an idle one alike. HTTP/2 is off
because that timeout does not cover it; the ingress speaks it to browsers.
"""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import psutil
from granian.constants import HTTPModes
from granian.http import HTTP1Settings
from granian.log import LogLevels
from granian.rsgi import impl
from granian.server.embed.asyncio import Server

from seckill.gateway.http.floods import cut_floods
from seckill.gateway.http.router import Router
from seckill.runtime.settings import Settings

MAX_HEADER_BYTES = 32 << 10
BACKLOG = 16_384
DRAIN_S = 8
GOODBYE_S = 0.5
UNREAD_ANSWER_TIMEOUT_MS = 60_000


class _App(impl.AsyncIORSGIApp):
    """Hands requests to the router as callbacks, where Granian's own adapter makes a task for each."""

    def __init__(self, router: Router, loop: asyncio.AbstractEventLoop, access_log_fmt: object = None) -> None:
        super().__init__(router.on_websocket, loop, access_log_fmt)  # type: ignore[no-untyped-call]
        self.on_request = router.on_request  # type: ignore[assignment]


# The embedded server has no parameter for its adapter; it looks this name up as it starts.
impl.AsyncIORSGIApp = _App  # type: ignore[misc]


@asynccontextmanager
async def serve_http(router: Router, port: int, settings: Settings) -> AsyncIterator[None]:
    """Listens on entry. On exit it stops accepting and lets the requests in flight finish."""
    server = Server(
        router,
        address=settings.host,
        port=port,
        http=HTTPModes.http1,
        backlog=BACKLOG,
        # Granian's own 503 has no problem body, so the gateway's bounds must come first.
        backpressure=4 * settings.max_waiting_purchases + BACKLOG,
        http1_settings=HTTP1Settings(int(settings.idle_timeout_s * 1000), max_buffer_size=MAX_HEADER_BYTES),
        log_level=LogLevels.error,
        log_dictconfig={"handlers": {}, "loggers": {}},
    )
    serving = asyncio.create_task(server.serve())
    while not (listeners := _listeners(port)):
        if (await asyncio.wait([serving], timeout=0.01))[0]:
            raise OSError(f"Cannot listen on port {port}.") from serving.exception()
    for descriptor in listeners:
        # Connections inherit this. It ends those whose client has stopped reading, which the server would keep.
        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_ANSWER_TIMEOUT_MS)
    guarding = asyncio.create_task(cut_floods(router.socket_clients))
    try:
        yield
    finally:
        guarding.cancel()
        if router.socket_clients:
            await asyncio.sleep(GOODBYE_S)  # stopping drops WebSockets at once, with their close frames unsent
        server.stop()  # type: ignore[no-untyped-call]
        with suppress(TimeoutError):
            await asyncio.wait_for(serving, DRAIN_S)


def _listeners(port: int) -> list[int]:
    sockets = psutil.Process().net_connections("tcp")
    return [each.fd for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,)]

"""One port's server, from listening to draining, with the limits that Granian has no setting for."""

import asyncio
import socket
import struct
from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager, suppress

import psutil

from seckill.gateway.http.granian_adapter import create_server
from seckill.gateway.http.router import Router
from seckill.runtime.settings import Settings

DRAIN_S = 8
CLOSE_FRAMES_S = 0.5
UNREAD_ANSWER_TIMEOUT_MS = 60_000
FLOOD_CHECK_EVERY_S = 0.05
MEMORY_JUMP_BYTES = 24 << 20
MAX_RECEIVED_BYTES = 128 << 10
_BYTES_RECEIVED = struct.Struct("128xQ")  # of Linux's struct tcp_info


@asynccontextmanager
async def serve_http(router: Router, port: int, settings: Settings) -> AsyncIterator[None]:
    """Listens on entry. On exit it stops accepting and lets the requests in flight finish."""
    server = create_server(router, port, settings)
    serving = asyncio.create_task(server.serve())
    while not (listeners := _listeners(port)):
        if (await asyncio.wait([serving], timeout=0.01))[0]:
            raise OSError(f"Cannot listen on port {port}.") from serving.exception()
    for descriptor in listeners:
        # Connections inherit this. It ends those whose client has stopped reading, which the server would keep.
        with socket.fromfd(descriptor, socket.AF_INET, socket.SOCK_STREAM) as listener:
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, UNREAD_ANSWER_TIMEOUT_MS)
    guarding = asyncio.create_task(_cut_floods(router.socket_clients))
    try:
        yield
    finally:
        guarding.cancel()
        if router.socket_clients:
            await asyncio.sleep(CLOSE_FRAMES_S)  # stopping drops WebSockets at once, with their close frames unsent
        server.stop()  # type: ignore[no-untyped-call]
        with suppress(TimeoutError):
            await asyncio.wait_for(serving, DRAIN_S)


def _listeners(port: int) -> list[int]:
    sockets = psutil.Process().net_connections("tcp")
    return [each.fd for each in sockets if each.status == psutil.CONN_LISTEN and each.laddr[1:] == (port,)]


async def _cut_floods(clients: Set[str]) -> None:
    """Cuts the WebSockets that flood the gateway. `clients` is kept up to date with the HOST:PORT of each one.

    Granian buffers a message of up to 64 MB before anyone can refuse it. So when the process's memory jumps, the
    kernel is asked which sockets have received more than any client has reason to send.
    """
    process = psutil.Process()
    floor = process.memory_info().rss
    while True:
        await asyncio.sleep(FLOOD_CHECK_EVERY_S)
        if clients:
            resident = process.memory_info().rss
            floor = min(floor, resident)
            if resident > floor + MEMORY_JUMP_BYTES:
                floor = resident
                await asyncio.to_thread(_cut, process, clients)


def _cut(process: psutil.Process, clients: Set[str]) -> None:
    for each in process.net_connections("tcp"):
        if each.raddr and _address(*each.raddr) in clients:
            with suppress(OSError), socket.fromfd(each.fd, each.family, each.type) as connection:
                info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
                still_the_same = connection.getpeername()[:2] == each.raddr
                if still_the_same and _BYTES_RECEIVED.unpack(info)[0] > MAX_RECEIVED_BYTES:
                    connection.shutdown(socket.SHUT_RDWR)


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

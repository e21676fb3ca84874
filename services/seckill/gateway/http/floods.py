"""Cuts WebSockets that flood the gateway.

Granian gathers a message of up to 64 MB before anyone can refuse it, and has no setting for that. So when the process's
memory jumps, the kernel is asked which sockets have received more than any client has reason to send.
"""

import asyncio
import socket
import struct
from collections.abc import Set
from contextlib import suppress

import psutil

CHECK_EVERY_S = 0.05
JUMP_BYTES = 24 << 20
MAX_RECEIVED_BYTES = 128 << 10
_BYTES_RECEIVED = struct.Struct("128xQ")  # of Linux's struct tcp_info


async def cut_floods(clients: Set[str]) -> None:
    """`clients` is kept up to date with the HOST:PORT of each WebSocket."""
    process = psutil.Process()
    floor = process.memory_info().rss
    while True:
        await asyncio.sleep(CHECK_EVERY_S)
        if clients:
            resident = process.memory_info().rss
            floor = min(floor, resident)
            if resident > floor + JUMP_BYTES:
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

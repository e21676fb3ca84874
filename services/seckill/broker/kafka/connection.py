"""kafka-python's connection, on the event loop's own sockets and timers.

The library's connection agrees on API versions, logs in, and pairs requests with responses. It would run on a
scheduler and a thread of its own, and the hand-overs to those cost more than all the rest of a publish.
"""

import asyncio
import socket
import time
from collections.abc import Callable, Coroutine
from typing import Any, cast

from kafka import errors
from kafka.net import KafkaConnection

CONNECT_TIMEOUT_S = 3
MAX_IN_FLIGHT = 2000
# A connection may be idle from one sale to the next, and a firewall would drop it without a word.
_KEEP_ALIVE = (
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 30),
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
)


def _run(steps: Coroutine[Any, None, None]) -> None:
    """Runs one of the library's coroutines, which await its own kind of future."""
    try:
        awaited = steps.send(None)
    except StopIteration:
        return
    awaited.add_both(lambda _: asyncio.get_running_loop().call_soon(_run, steps))


class _Timer:
    def __init__(self, due: float, work: Callable[[], Coroutine[Any, None, None] | None]) -> None:
        self._due, self._work = due, work
        self._wait()

    def _wait(self) -> None:
        self.handle = asyncio.get_running_loop().call_later(max(0.001, self._due - time.monotonic()), self._ring)

    def _ring(self) -> None:
        if time.monotonic() < self._due:  # the loop's clock is coarser, and a throttle that is lifted early stays
            self._wait()
        elif steps := self._work():
            _run(steps)


class _Scheduler:
    call_at = _Timer

    def call_later(self, delay_s: float, work: Callable[[], Any]) -> _Timer:
        return _Timer(time.monotonic() + delay_s, work)

    def cancel(self, timer: _Timer) -> None:
        timer.handle.cancel()


class _Wire(asyncio.Protocol):
    """A protocol to the loop, and a transport to the library."""

    def __init__(self, host: str, session: KafkaConnection) -> None:
        self.host, self._session = host, session

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.write = self._transport.write
        for option in _KEEP_ALIVE:
            transport.get_extra_info("socket").setsockopt(*option)
        if self._session.closed:
            self._transport.abort()
        else:
            self._session.connection_made(self)
            _run(self._session.initialize())

    def data_received(self, data: bytes) -> None:
        try:
            self._session.data_received(data)
        except errors.KafkaProtocolError as error:
            self.abort(error)

    def connection_lost(self, error: Exception | None) -> None:
        self._session.connection_lost(errors.KafkaConnectionError(f"socket disconnected {error or ''}".strip()))

    def abort(self, error: Exception) -> None:
        self._transport.abort()
        self._session.connection_lost(error)

    def get_protocol(self) -> KafkaConnection:
        return self._session

    def resume_reading(self) -> None:
        """It never stops."""

    def getPeer(self) -> Any:
        return self._transport.get_extra_info("peername")

    def host_port(self) -> str:
        return self.host


class Connection:
    """Starts to connect at once. Requests wait for that, and fail with its cause."""

    def __init__(self, host: str, port: int, config: dict[str, Any]) -> None:
        self._session = KafkaConnection(_Scheduler(), **config, max_in_flight_requests_per_connection=MAX_IN_FLIGHT)
        self._opening = asyncio.create_task(self._open(host, port, config["ssl_context"]))

    @property
    def closed(self) -> bool:
        return bool(self._session.closed)

    async def send(self, request: Any) -> Any:
        return await _outcome(self._session.send_request(request))

    def close(self) -> None:
        self._opening.cancel()
        self._session.close(errors.KafkaConnectionError("the client is closed"))

    async def _open(self, host: str, port: int, tls: Any) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                loop = asyncio.get_running_loop()
                await loop.create_connection(lambda: _Wire(host, self._session), host, port, ssl=tls)
                await _outcome(self._session.init_future)
        except TimeoutError:
            self._session.close(errors.KafkaConnectionError(f"no connection within {CONNECT_TIMEOUT_S} s"))
        except Exception as error:
            hung_up = tls and isinstance(error, ConnectionResetError)
            self._session.close(errors.KafkaConnectionError("the TLS handshake was cut" if hung_up else repr(error)))


def _outcome(future: Any) -> asyncio.Future[Any]:
    answer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    def settle(outcome: Any) -> None:
        if answer.done():
            return
        if not isinstance(outcome, Exception):
            answer.set_result(outcome)
        elif isinstance(outcome, errors.KafkaError):
            answer.set_exception(outcome)
        else:
            answer.set_exception(errors.KafkaConnectionError(repr(outcome)))

    future.add_both(settle)
    return answer

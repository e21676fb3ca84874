"""Publishes through kafka-python's connection class, on the event loop's own sockets and timers.

The hand-overs to the public producer's I/O thread cost more than all the rest of a publish. The connection agrees on
API versions, logs in, and pairs requests with responses. Consumers must bear duplicates, so it is not idempotent.
"""

import asyncio
import random
import time
from collections.abc import Callable, Coroutine
from typing import Any, cast

from cachetools import TTLCache
from kafka import KafkaAdminClient, errors
from kafka.net import KafkaConnection
from kafka.protocol.producer import ProduceRequest
from kafka.record import MemoryRecordsBuilder

from seckill.broker.kafka import topics
from seckill.broker.kafka.clients import KAFKA, ClientPool
from seckill.runtime.concurrency.single_flight import SingleFlight

CONNECT_TIMEOUT_S = 3
ROUTE_LIFETIME_S = 5
CONNECTION_CONFIG = {"max_in_flight_requests_per_connection": 2000, "request_timeout_ms": 10_000}

Route = tuple[int, tuple[str, int]]
"""A partition and its leader's address."""


class Publisher:
    """Forgets a topic's leaders at the first error, so a topic may be deleted and made again under it."""

    def __init__(self, config: dict[str, Any], admins: ClientPool) -> None:
        self._config, self._admins = config | CONNECTION_CONFIG, admins
        self._routes: TTLCache[str, list[Route]] = TTLCache(4096, ROUTE_LIFETIME_S)
        self._lookups: SingleFlight[str, list[Route]] = SingleFlight()
        self._connections: dict[tuple[str, int], _BrokerConnection] = {}
        self._closed = False

    async def publish(self, topic: str, record: bytes, headers: list[tuple[str, bytes]]) -> None:
        """One attempt."""
        if not (routes := self._routes.get(topic)):
            routes = self._routes[topic] = await self._lookups.share(topic, lambda: self._admins.run(_routes, topic))
        if self._closed:
            raise KAFKA.failure("the client is closed")
        index, leader = random.choice(routes)
        if (connection := self._connections.get(leader)) is None or connection.session.closed:
            connection = self._connections[leader] = _BrokerConnection(*leader, self._config)
        batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
        batch.append(None, None, record, headers)
        batch.close()
        data = ProduceRequest.TopicProduceData
        produced = data(name=topic, partition_data=[data.PartitionProduceData(index=index, records=batch.buffer())])
        request = ProduceRequest(acks=-1, timeout_ms=2000, topic_data=[produced], max_version=9)
        try:
            response = await _outcome(connection.session.send_request(request))
            if code := response.responses[0].partition_responses[0].error_code:
                raise errors.for_code(code)(topic)
        except BaseException:
            self._routes.pop(topic, None)
            raise

    async def close(self) -> None:
        self._closed = True
        for connection in self._connections.values():
            connection.close()


def _routes(admin: KafkaAdminClient, topic: str) -> list[Route]:
    partitions = topics.require(admin, topic).partitions
    brokers = {broker["broker_id"]: (broker["host"], broker["port"]) for broker in admin.describe_cluster()["brokers"]}
    if routes := [(index, brokers[p.leader]) for index, p in partitions.items() if p.leader in brokers]:
        return routes
    raise errors.LeaderNotAvailableError(topic)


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
        self.handle = asyncio.get_running_loop().call_later(max(0.001, self._due - time.monotonic()), self._fire)

    def _fire(self) -> None:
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

    def __init__(self, host: str, session: KafkaConnection, socket_options: list[Any]) -> None:
        self.host, self._session, self._socket_options = host, session, socket_options

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.write = self._transport.write
        for option in self._socket_options:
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


class _BrokerConnection:
    """Starts to connect at once. Requests wait for that, and fail with its cause."""

    def __init__(self, host: str, port: int, config: dict[str, Any]) -> None:
        self.session = KafkaConnection(_Scheduler(), **config)
        wire = _Wire(host, self.session, config["socket_options"])
        self._opening = asyncio.create_task(self._open(wire, port, config["ssl_context"]))

    def close(self) -> None:
        self._opening.cancel()
        self.session.close(errors.KafkaConnectionError("the client is closed"))

    async def _open(self, wire: _Wire, port: int, tls: Any) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S):
                await asyncio.get_running_loop().create_connection(lambda: wire, wire.host, port, ssl=tls)
                await _outcome(self.session.init_future)
        except Exception as error:
            self.session.close(errors.KafkaConnectionError(repr(error)))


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

"""Awaitable requests to a Kafka cluster, over kafka-python's connections and protocol classes.

Its producer and admin client sit on the same layer, but do not fit a long-lived service: they hide why a connection
failed, spin while a broker is down, ask about a deleted topic for ever, and keep a coordinator that has moved.
"""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from kafka import errors
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from seckill.broker.kafka.connection import Connection
from seckill.runtime.settings import BadSetting, Settings
from seckill.runtime.stores.addresses import Address, Cause, Store, host_and_port
from seckill.sale.refusals import Unavailable

T = TypeVar("T")
Node = int | tuple[str, int]
"""A broker's id, or an address from the URL."""

KAFKA = Store("Kafka", "SECKILL_BROKER")
REQUEST_TIMEOUT_S = 10
# How long one broker may take over a question that any broker can answer, before another is asked as well.
PATIENCE_S = 0.5
RETRY_PAUSE_S = 0.05


@dataclass(frozen=True)
class Partition:
    leader: int
    epoch: int
    in_sync: frozenset[int]


@dataclass(frozen=True)
class Topic:
    name: str
    id: str
    partitions: dict[int, Partition]

    @property
    def group(self) -> str:
        """With the id in its name, a position in a deleted topic can never pass for one in its successor."""
        return f"{self.name}.{self.id}"

    def by_leader(self) -> dict[int, list[int]]:
        led: dict[int, list[int]] = {}
        for index, partition in self.partitions.items():
            led.setdefault(partition.leader, []).append(index)
        return led


def client_config(address: Address, settings: Settings) -> dict[str, Any]:
    if bool(address.username) != bool(address.password):
        raise BadSetting("Kafka needs both a user in SECKILL_BROKER_URL and a password, or neither.")
    return {
        "bootstrap_servers": [host_and_port(*host) for host in address.hosts],
        "client_id": settings.prefix,
        "security_protocol": ("SASL_" if address.username else "") + ("SSL" if address.tls else "PLAINTEXT"),
        "ssl_context": address.tls.context() if address.tls else None,
        "sasl_mechanism": settings.kafka_sasl_mechanism if address.username else None,
        "sasl_plain_username": address.username,
        "sasl_plain_password": address.password,
        "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
        "receive_message_max_bytes": 16 << 20,
    }


def check(code: int, subject: str) -> None:
    if code:
        raise errors.for_code(code)(subject)


def failure(error: BaseException) -> Unavailable:
    if isinstance(error, errors.SaslAuthenticationFailedError):
        return KAFKA.failure("the user must exist for SECKILL_KAFKA_SASL_MECHANISM", Cause.LOGIN)
    if isinstance(error, errors.UnsupportedSaslMechanismError | errors.IllegalSaslStateError):
        return KAFKA.failure("the listener does not offer SECKILL_KAFKA_SASL_MECHANISM", Cause.LOGIN)
    if isinstance(error, errors.AuthorizationError):
        return KAFKA.failure(error, Cause.PERMISSION)
    if isinstance(error, errors.InvalidReceiveError) or "socket disconnected" in str(error):
        # Its word on a failed login can be lost in the hang-up that follows it.
        return KAFKA.failure(
            "the broker hung up, as it also does when its listener expects kafkas:// or a user,"
            " or refuses SECKILL_BROKER_PASSWORD or SECKILL_KAFKA_SASL_MECHANISM"
        )
    return KAFKA.failure(error)


class Cluster:
    def __init__(self, seeds: list[tuple[str, int]], config: dict[str, Any]) -> None:
        # The library logs several errors for each attempt to connect. The same causes reach callers as Unavailable.
        logging.getLogger("kafka").setLevel(logging.CRITICAL)
        self._seeds, self._config = seeds, config
        self._brokers: dict[int, tuple[str, int]] = {}
        self._connections: dict[Node, Connection] = {}
        self._responsive: Node | None = None
        self._closed = False
        self.controller = -1
        """Who takes administrative requests, as of the last `describe`."""

    async def persist(self, deadline_s: float, attempt: Callable[[], Awaitable[T]]) -> T:
        """Repeats an attempt while its errors are passing ones, and turns the last of them into Unavailable."""
        last: Exception = errors.KafkaTimeoutError(f"no answer within {deadline_s:g} s")
        pause_s = RETRY_PAUSE_S
        with suppress(TimeoutError):
            async with asyncio.timeout(deadline_s):
                while True:
                    try:
                        return await attempt()
                    except (errors.KafkaError, OSError) as error:
                        last = error
                        if not isinstance(error, errors.RetriableError):
                            break
                    await asyncio.sleep(pause_s)
                    pause_s = min(2 * pause_s, PATIENCE_S)
        raise failure(last) from last

    async def send(self, node: Node, request: Any) -> Any:
        if node == -1:
            raise errors.LeaderNotAvailableError("a partition has no leader")
        if self._closed:
            raise KAFKA.failure("the client is closed")
        if (connection := self._connections.get(node)) is None or connection.closed:
            if (address := self._brokers.get(node) if isinstance(node, int) else node) is None:
                raise errors.NodeNotReadyError(f"broker {node} is down")
            connection = self._connections[node] = Connection(*address, self._config)
        return await connection.send(request)

    async def ask_any(self, request: Callable[[], Any]) -> Any:
        """The first answer of any broker, so that a dead or frozen one costs a moment at most."""
        nodes: list[Node] = [*random.sample(list(self._brokers), len(self._brokers)), *self._seeds]
        nodes.sort(key=lambda node: node != self._responsive)
        asked: dict[asyncio.Future[Any], Node] = {}
        failures: list[BaseException] = []
        try:
            while nodes or asked:
                if nodes:
                    asked[asyncio.ensure_future(self.send(nodes[0], request()))] = nodes[0]
                    del nodes[0]
                done, _ = await asyncio.wait(asked, timeout=PATIENCE_S, return_when=asyncio.FIRST_COMPLETED)
                failures += [error for question in done if (error := question.exception())]
                for question in done:
                    node = asked.pop(question)
                    if not question.exception():
                        self._responsive = node if isinstance(node, int) else None
                        return question.result()
        finally:
            for question in asked:
                question.cancel()
        # A refused login says more than a refused connection.
        raise min(failures, key=lambda error: (isinstance(error, errors.RetriableError), str(error)))

    async def describe(self, *names: str, node: Node | None = None) -> dict[str, Topic]:
        """Those of the topics that the broker knows of."""

        def request() -> Any:
            topics = [MetadataRequest.MetadataRequestTopic(name=name) for name in names]
            return MetadataRequest(topics=topics, allow_auto_topic_creation=False, min_version=10, max_version=12)

        response = await (self.ask_any(request) if node is None else self.send(node, request()))
        self._brokers = {broker.node_id: (broker.host, broker.port) for broker in response.brokers}
        self.controller = response.controller_id
        found = {}
        for topic in response.topics:
            if topic.error_code != errors.UnknownTopicOrPartitionError.errno:
                check(topic.error_code, topic.name)
                partitions = {
                    p.partition_index: Partition(p.leader_id, p.leader_epoch, frozenset(p.isr_nodes))
                    for p in topic.partitions
                }
                found[topic.name] = Topic(topic.name, topic.topic_id.hex, partitions)
        return found

    async def topic(self, name: str, *, node: Node | None = None) -> Topic:
        if topic := (await self.describe(name, node=node)).get(name):
            return topic
        # This broker may be the one that has fallen behind.
        self.ask_another()
        raise errors.UnknownTopicOrPartitionError(f"the topic {name} does not exist")

    def ask_another(self) -> None:
        self._responsive = None

    async def coordinator(self, group: str) -> int:
        response = await self.ask_any(lambda: FindCoordinatorRequest(key=group, key_type=0, max_version=3))
        check(response.error_code, f"the group {group}")
        return int(response.node_id)

    def close(self) -> None:
        self._closed = True
        for connection in self._connections.values():
            connection.close()

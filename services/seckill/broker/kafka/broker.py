"""The broker interface on Kafka: a topic and a consumer group for each queue.

The producer is not idempotent, as consumers must bear duplicates anyway. It keeps no state but each topic's leaders,
which it forgets at the first error, so a topic may be deleted and made again under it.
"""

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from functools import lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache, TTLCache
from kafka import errors
from kafka.protocol.admin import (
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteGroupsRequest,
    DeleteTopicsRequest,
    DescribeClusterRequest,
)
from kafka.protocol.producer import ProduceRequest
from kafka.record import MemoryRecordsBuilder

from seckill.broker.interface import Subscription
from seckill.broker.kafka import offsets as kafka_offsets
from seckill.broker.kafka.cluster import Cluster, Topic, check, client_config
from seckill.broker.kafka.offsets import Offsets, Unread
from seckill.broker.kafka.subscription import KafkaSubscription
from seckill.broker.names import RETENTION_MS, queue_names
from seckill.runtime.concurrency.batching import Batcher
from seckill.runtime.settings import Settings
from seckill.runtime.stores.addresses import Address
from seckill.sale.refusals import Unavailable

PUBLISH_DEADLINE_S = 2
READ_DEADLINE_S = 5
PROVISION_DEADLINE_S = 30
ROUTE_LIFETIME_S = 5
MAX_REMEMBERED_TOPICS = 4096
# Set on each topic, since a cluster's own defaults may discard records early.
TOPIC_CONFIG = {
    "cleanup.policy": "delete",
    "retention.ms": str(RETENTION_MS),
    "retention.bytes": "-1",
    "unclean.leader.election.enable": "false",
}


class KafkaBroker:
    def __init__(self, address: Address, settings: Settings) -> None:
        self._config = client_config(address, settings)
        self._cluster = Cluster(address.hosts, self._config)
        self._names = lru_cache(MAX_REMEMBERED_TOPICS)(partial(queue_names, settings.prefix))
        self._replicas = settings.kafka_replicas
        self._creations = Batcher(self._create_together, max_batch=50)
        self._routes: TTLCache[str, list[tuple[int, int]]] = TTLCache(MAX_REMEMBERED_TOPICS, ROUTE_LIFETIME_S)
        self._drained: LRUCache[str, Offsets] = LRUCache(MAX_REMEMBERED_TOPICS)
        self._draining: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def provision(self, queue: str, partitions: int) -> bool:
        wanted = dict(zip(self._names(queue), (partitions, 1), strict=True))

        async def find_changes() -> list[Callable[[], Awaitable[bool]]]:
            topics = await self._cluster.describe(*wanted)
            return [
                partial(self._grow if name in topics else self._create, name, count)
                for name, count in wanted.items()
                if name not in topics or len(topics[name].partitions) < count
            ]

        async def confirm() -> None:
            if await find_changes():
                raise errors.StaleMetadata(f"the topics of {queue} are not visible yet")

        # A broker that cannot be reached is reported quickly; one that is making many logs is given time.
        if not (changes := await self._cluster.persist(READ_DEADLINE_S, find_changes)):
            return False
        wrote = await asyncio.gather(*(self._cluster.persist(PROVISION_DEADLINE_S, change) for change in changes))
        await self._cluster.persist(PROVISION_DEADLINE_S, confirm)
        return any(wrote)

    async def remove(self, queue: str) -> None:
        async def attempt() -> None:
            if not (topics := await self._cluster.describe(*self._names(queue))):
                return
            if orders := topics.get(self._names(queue).orders):
                # A group with members cannot be deleted. It loses its positions with the topic, and expires.
                coordinator = await self._cluster.coordinator(orders.group)
                await self._cluster.send(coordinator, DeleteGroupsRequest(groups_names=[orders.group]))
            doomed = [DeleteTopicsRequest.DeleteTopicState(name=name) for name in topics]
            response = await self._control(DeleteTopicsRequest(topics=doomed, timeout_ms=5000, min_version=6))
            for result in response.responses:
                check(result.error_code, f"deleting {result.name}")
            raise errors.StaleMetadata(f"the topics of {queue} are still visible")

        if await self._cluster.persist(READ_DEADLINE_S, partial(self._cluster.describe, *self._names(queue))):
            await self._cluster.persist(PROVISION_DEADLINE_S, attempt)

    async def publish(self, queue: str, record: bytes) -> None:
        await self._cluster.persist(PUBLISH_DEADLINE_S, partial(self._produce, self._names(queue).orders, record, ()))

    async def publish_dead_letter(self, queue: str, record: bytes, *, reason: str, trace_id: str) -> None:
        headers = [("reason", reason[:1000].encode(errors="replace")), ("trace-id", trace_id.encode())]
        name = self._names(queue).dead_letters
        await self._cluster.persist(PUBLISH_DEADLINE_S, partial(self._produce, name, record, headers))

    @asynccontextmanager
    async def subscribe(self, queue: str) -> AsyncIterator[Subscription]:
        look_up = partial(
            self._cluster.persist, READ_DEADLINE_S, partial(self._cluster.topic, self._names(queue).orders)
        )
        subscription = KafkaSubscription(self._config, await look_up(), look_up)
        try:
            await subscription.open()
            yield subscription
        finally:
            await subscription.close()

    async def backlog(self, queue: str) -> int:
        unread = await self._cluster.persist(READ_DEADLINE_S, partial(self._unread, queue))
        return sum(map(len, unread.ranges.values())) if unread else 0

    async def drain(self, queue: str, handle: Callable[[list[bytes]], Awaitable[None]], *, keep: bool = False) -> None:
        # Drains take turns to save work. One that keeps the records must not wait behind one that a write cap slows.
        async with nullcontext() if keep else self._draining.setdefault(queue, asyncio.Lock()):
            if not (unread := await self._cluster.persist(READ_DEADLINE_S, partial(self._unread, queue))):
                return
            ranges = unread.ranges
            commit = partial(kafka_offsets.commit, self._cluster, unread.topic, unread.coordinator)
            while ranges:
                records, positions = await self._cluster.persist(
                    READ_DEADLINE_S, partial(self._fetch, unread.topic, ranges)
                )
                await handle(records)
                ranges = {i: rest for i, r in ranges.items() if (rest := range(positions.get(i, r.start), r.stop))}
                if keep:
                    continue
                self._drained.setdefault(unread.topic.id, {}).update(positions)
                with suppress(Unavailable):
                    await self._cluster.persist(1, partial(commit, positions))

    async def close(self) -> None:
        self._cluster.close()

    async def _produce(self, name: str, record: bytes, headers: Sequence[tuple[str, bytes]]) -> None:
        if not (routes := self._routes.get(name)):
            partitions = (await self._cluster.topic(name)).partitions
            routes = [(index, p.leader) for index, p in partitions.items() if p.leader != -1] or [(0, -1)]
            self._routes[name] = routes
        index, leader = random.choice(routes)
        batch = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=0)
        batch.append(None, None, record, list(headers))
        batch.close()
        data = ProduceRequest.TopicProduceData
        request = ProduceRequest(
            acks=-1,
            timeout_ms=PUBLISH_DEADLINE_S * 1000,
            topic_data=[
                data(name=name, partition_data=[data.PartitionProduceData(index=index, records=batch.buffer())])
            ],
            max_version=9,
        )
        try:
            response = await self._cluster.send(leader, request)
            check(response.responses[0].partition_responses[0].error_code, name)
        except BaseException:
            self._routes.pop(name, None)
            self._cluster.ask_another()
            raise

    async def _unread(self, queue: str) -> Unread | None:
        """None if there is no such topic, on the controller's word: a broker may not have heard of a new one."""
        name = self._names(queue).orders
        if topic := (await self._cluster.describe(name)).get(name):
            try:
                return await kafka_offsets.find_unread(self._cluster, topic, dict(self._drained.get(topic.id, {})))
            except BaseException:
                self._cluster.ask_another()
                raise
        if await self._create(name, 1, validate_only=True):
            return None
        self._cluster.ask_another()
        raise errors.StaleMetadata(f"the topic {name} is not visible yet")

    async def _fetch(self, began_with: Topic, ranges: dict[int, range]) -> tuple[list[bytes], Offsets]:
        topic = await self._cluster.topic(began_with.name)
        if topic.id != began_with.id or not ranges.keys() <= topic.partitions.keys():
            raise errors.InconsistentTopicIdError(f"the topic {topic.name} changed during a drain")
        return await kafka_offsets.fetch(self._cluster, topic, ranges)

    async def _create(self, name: str, partitions: int, *, validate_only: bool = False) -> bool:
        """False if the topic exists."""
        result = await self._creations.submit(validate_only, (name, partitions))
        if result.error_code == errors.TopicAlreadyExistsError.errno:
            return False
        hint = " (SECKILL_KAFKA_REPLICAS)" if result.error_code == errors.InvalidReplicationFactorError.errno else ""
        check(result.error_code, f"creating {name}{hint}: {result.error_message}")
        return True

    async def _create_together(self, validate_only: bool, wanted: list[tuple[str, int]]) -> list[Any]:
        """Each request waits for a commit by the controllers, so many events' topics share one."""
        replicas = self._replicas or min(3, await self._cluster_size())
        config = TOPIC_CONFIG | {"min.insync.replicas": str(min(2, replicas))}
        new = CreateTopicsRequest.CreatableTopic
        configs = [new.CreatableTopicConfig(name=key, value=value) for key, value in config.items()]
        topics = [
            new(name=name, num_partitions=partitions, replication_factor=replicas, configs=configs)
            for name, partitions in dict(wanted).items()
        ]
        response = await self._control(CreateTopicsRequest(topics=topics, timeout_ms=5000, validate_only=validate_only))
        results = {result.name: result for result in response.topics}
        return [results[name] for name, _ in wanted]

    async def _grow(self, name: str, partitions: int) -> bool:
        topic = CreatePartitionsRequest.CreatePartitionsTopic(name=name, count=partitions, assignments=None)
        (result,) = (await self._control(CreatePartitionsRequest(topics=[topic], timeout_ms=5000))).results
        if result.error_code == errors.InvalidPartitionsError.errno:
            return False
        check(result.error_code, f"adding partitions to {name}: {result.error_message}")
        return True

    async def _cluster_size(self) -> int:
        """Counts brokers that are down, which Kafka 4 reports, so that an outage cannot thin out a new topic."""
        response = await self._cluster.ask_any(lambda: DescribeClusterRequest(include_fenced_brokers=True))
        check(response.error_code, "describing the cluster")
        return len(response.brokers)

    async def _control(self, request: Any) -> Any:
        return await self._cluster.send(self._cluster.controller, request)

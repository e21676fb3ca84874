"""Publishes through kafka-python's producer, whose one I/O thread reports back to the event loop.

It is not idempotent, as consumers must bear duplicates anyway.
"""

import asyncio
from contextlib import suppress
from typing import Any

from kafka import KafkaProducer, errors

from seckill.broker.background import BackgroundTasks
from seckill.broker.kafka import topics
from seckill.broker.kafka.clients import KAFKA, ClientPool
from seckill.broker.kafka.network import connect
from seckill.runtime.concurrency.single_flight import SingleFlight

CHECK_INTERVAL_S = 10
PRODUCER_CONFIG = {
    "acks": "all",
    "enable_idempotence": False,
    "retries": 0,
    "delivery_timeout_ms": 2000,
    # `send` runs on the event loop, so it must fail rather than wait for a topic's metadata.
    "max_block_ms": 0,
    "max_in_flight_requests_per_connection": 2000,
    "max_request_size": 16 << 20,
    "metrics_enabled": False,
}


class Publisher:
    def __init__(self, config: dict[str, Any], admins: ClientPool) -> None:
        self._config, self._admins = config | PRODUCER_CONFIG, admins
        self._producer: Any = None
        self._connecting: SingleFlight[None, None] = SingleFlight()
        self._topics: dict[str, bool] = {}
        """The producer's topics, and whether each is thought to take records."""
        self._background = BackgroundTasks()
        self._closed = False

    async def publish(self, topic: str, record: bytes, headers: list[tuple[str, bytes]]) -> None:
        """One attempt. The admin client looks first, as the producer reports most causes as a timeout."""
        if not self._topics.get(topic):
            partitions = (await self._admins.run(topics.require, topic)).partitions.values()
            if self._producer and all(self._producer.network.is_throttled(p.leader) for p in partitions):
                raise errors.NodeNotReadyError("a quota throttles this client")
        while not self._producer:
            await self._connecting.share(None, self._connect)
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        self._topics[topic] = False
        sent = self._producer.send(topic, record, headers=headers)
        self._topics[topic] = True
        sent.add_both(loop.call_soon_threadsafe, lambda result: None if outcome.done() else outcome.set_result(result))
        try:
            if isinstance(result := await outcome, Exception):
                raise result
        except BaseException:
            self._topics[topic] = False
            raise

    async def close(self) -> None:
        self._closed = True
        await self._background.stop()
        await self._disconnect()

    async def _connect(self) -> None:
        await self._background.stop()
        self._producer = await asyncio.to_thread(connect, KafkaProducer, self._config)
        if self._closed:
            await self._disconnect()
            raise KAFKA.failure("the client is closed")
        self._background.every(CHECK_INTERVAL_S, self._disconnect_if_stale)

    async def _disconnect_if_stale(self) -> None:
        """A producer would ask about a deleted topic for ever, and never looks for a cluster that has moved."""
        with suppress(errors.KafkaError, OSError):
            names = set(self._topics)
            if any(self._topics.values()) and names == set(await self._admins.run(topics.describe, *names)):
                return
        await self._disconnect()

    async def _disconnect(self) -> None:
        producer, self._producer, self._topics = self._producer, None, {}
        if producer:
            with suppress(errors.KafkaTimeoutError):
                await asyncio.to_thread(producer.close, 3)

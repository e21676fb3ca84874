"""Storing an event's queued orders from the order service, so that nothing depends on a worker being there."""

import asyncio

from seckill.broker.consume import Consumer
from seckill.broker.interface import Broker
from seckill.order.intake.handler import Intake
from seckill.order.ledger.events import read_definition
from seckill.runtime.concurrency.batching import Batcher
from seckill.runtime.stores.database import Database
from seckill.v1.sale_pb2 import LIFECYCLE_RETIRED


class Backlog:
    """Callers who wait for the same thing share a drain, which always starts after they asked."""

    def __init__(self, database: Database, broker: Broker, stopping: asyncio.Event) -> None:
        self._database, self._broker, self._stopping = database, broker, stopping
        self._drains: Batcher[tuple[str, str], str, None] = Batcher(self._drain, max_batch=20_000)

    async def sweep(self, event: str) -> None:
        """Stores everything, as fast as the event's write cap allows."""
        await self._drains.submit((event, "sweep"), "")

    async def flush(self, event: str) -> None:
        """Stores everything, whatever the cap: the sale is closed until it is done."""
        await self._drains.submit((event, "flush"), "")

    async def fetch(self, event: str, order_id: str) -> None:
        """Stores this order if it is queued. Under a write cap, the others keep their place."""
        await self._drains.submit((event, "fetch"), order_id)

    async def is_empty(self, event: str) -> bool:
        return await self._broker.backlog(event) == 0

    async def _drain(self, key: tuple[str, str], ids: list[str]) -> list[None]:
        event, purpose = key
        definition = await self._database.transact(read_definition, event)
        if definition.lifecycle < LIFECYCLE_RETIRED:
            intake = Intake(event, self._database, self._broker, self._stopping, capped=purpose == "sweep")
            consumer, wanted = Consumer(self._broker, event, intake), set(ids)
            selective = purpose == "fetch" and definition.event.writes_per_second > 0
            await consumer.drain((lambda job: job.id in wanted) if selective else None)
        return [None] * len(ids)

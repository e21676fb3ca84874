"""Consuming from RabbitMQ, where AMQP can neither count nor reach the deliveries that a consumer holds.

So each partition admits a single active consumer, and a subscriber claims a partition only while it has records of it
in hand. Then a partition with no ready record and no consumer is empty; and whoever becomes its consumer knows that
everything delivered to earlier ones has been acknowledged or put back. A waiting consumer is not counted, so a drain
also consumes from an empty queue, the bell, which tells a busy subscriber to put its records back.
"""

import asyncio
import math
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from aio_pika.abc import AbstractChannel, AbstractIncomingMessage
from aiormq import ChannelNotFoundEntity

from seckill.broker.background import BackgroundTasks
from seckill.broker.interface import Delivery
from seckill.broker.names import IDLE_AFTER_S, MAX_DELIVERY_BYTES, gather_s
from seckill.broker.rabbitmq.link import RABBITMQ, Link, discard, rabbitmq_errors
from seckill.sale.refusals import Unavailable

MARKER = "marker"
PREFETCH = 200
IDLE_POLL_S = 0.7
# How long a claim lasts under a steady flow, and how long one may keep a drain waiting.
TURN_S = 1
RECOUNT_S = 5


class Depth(NamedTuple):
    ready: int
    consumers: int


def bell(orders: str) -> str:
    return f"{orders}.drains"


async def depth(channel: AbstractChannel, name: str) -> Depth:
    declared = (await channel.get_queue(name)).declaration_result
    return Depth(declared.message_count or 0, declared.consumer_count or 0)


async def survey(link: Link, orders: str, limit: float = math.inf) -> dict[str, Depth]:
    """Each partition of a queue. They are numbered from 0 with no gap."""
    found: dict[str, Depth] = {}
    async with link.channel() as channel:
        try:
            while len(found) < limit:
                name = f"{orders}.{len(found)}"
                found[name] = await depth(channel, name)
        except ChannelNotFoundEntity as error:
            # A queue that exists but is out of reach gets the same code.
            if "no queue" not in str(error):
                raise
    return found


class Claim:
    """A consumer on a channel of its own. Closing the channel puts back at once all that is not acknowledged."""

    def __init__(self, channel: AbstractChannel) -> None:
        self.channel = channel
        self.inbox: deque[AbstractIncomingMessage] = deque()
        self.arrived = asyncio.Event()
        self.deliveries_out = 0
        self._since = time.monotonic()

    @classmethod
    async def open(cls, link: Link, name: str) -> "Claim":
        claim = cls(await link.open_channel())
        try:
            await claim.channel.set_qos(PREFETCH)
            await (await claim.channel.get_queue(name, ensure=False)).consume(claim._on_message)
        except BaseException:
            await discard(claim.channel)
            raise
        return claim

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() - self._since > TURN_S

    def take(self, taken: list[AbstractIncomingMessage]) -> AbstractIncomingMessage | None:
        """Adds messages while they fit in one delivery, and returns the last that it added."""
        last, size = None, sum(len(message.body) for message in taken)
        while self.inbox and (not size or size + len(self.inbox[0].body) <= MAX_DELIVERY_BYTES):
            taken.append(last := self.inbox.popleft())
            size += len(last.body)
        if not self.inbox:
            self.arrived.clear()
        return last

    async def _on_message(self, message: AbstractIncomingMessage) -> None:
        self.inbox.append(message)
        self.arrived.set()


def records_of(messages: list[AbstractIncomingMessage]) -> list[bytes]:
    return [message.body for message in messages if message.type != MARKER]


class RabbitMQSubscription:
    def __init__(self, link: Link, orders: str, find_partitions: Callable[[], Awaitable[list[str]]]) -> None:
        self._link, self._orders, self._find_partitions = link, orders, find_partitions
        self._partitions: list[str] = []
        self._claims: dict[str, Claim] = {}
        self._background = BackgroundTasks()
        self._delivered_at, self._gather_s = time.monotonic(), gather_s(0)

    async def open(self) -> None:
        async with rabbitmq_errors():
            self._partitions = await self._find_partitions()
        if not self._partitions:
            raise RABBITMQ.failure(f"there is no queue {self._orders}.0")
        self._background.every(TURN_S / 2, self._release_dispensable)
        self._background.every(RECOUNT_S, self._recount)

    async def receive(self) -> Delivery | None:
        self._background.check()
        is_idle = time.monotonic() - self._delivered_at > IDLE_AFTER_S
        for _ in range(1 if is_idle else round(1 / self._gather_s)):
            if not any(claim.inbox for claim in self._claims.values()):
                await self._claim_free_partitions()
                await asyncio.sleep(IDLE_POLL_S if is_idle and not self._claims else self._gather_s)
            messages: list[AbstractIncomingMessage] = []
            lasts = {name: (claim, last) for name, claim in self._claims.items() if (last := claim.take(messages))}
            for claim, _last in lasts.values():
                claim.deliveries_out += 1
            if lasts:
                self._delivered_at, records = time.monotonic(), records_of(messages)
                self._gather_s = gather_s(sum(map(len, records)))
                return Delivery(records, partial(self._acknowledge, lasts))
        return None

    async def close(self) -> None:
        await self._background.stop()
        await self._link.close()

    async def _recount(self) -> None:
        """This needs the right to publish, which a server that is short of memory suspends while consuming goes on."""
        with suppress(Unavailable):
            async with rabbitmq_errors():
                self._partitions = await self._find_partitions() or self._partitions

    async def _claim_free_partitions(self) -> None:
        async with rabbitmq_errors():
            # Taking no more than a delivery's worth leaves the other partitions to the other subscribers.
            wanted = PREFETCH
            channel = await self._link.shared_channel()
            for name in random.sample(self._partitions, len(self._partitions)):
                if wanted > 0 and name not in self._claims:
                    ready, consumers = await depth(channel, name)
                    if ready and not consumers:
                        self._claims[name] = await Claim.open(self._link, name)
                        wanted -= ready

    async def _acknowledge(self, lasts: dict[str, tuple[Claim, AbstractIncomingMessage]]) -> None:
        for name, (claim, last) in lasts.items():
            claim.deliveries_out -= 1
            if self._claims.get(name) is claim and not claim.channel.is_closed:
                async with rabbitmq_errors():
                    await last.ack(multiple=True)
                if not claim.deliveries_out and (claim.is_overdue or not claim.inbox):
                    await self._release(name, claim)

    async def _release_dispensable(self) -> None:
        """Gives up the claims that have broken or brought nothing, and the overdue ones while a drain waits."""
        for name, claim in list(self._claims.items()):
            if claim.channel.is_closed or (claim.is_overdue and await self._is_dispensable(claim)):
                await self._release(name, claim)

    async def _is_dispensable(self, claim: Claim) -> bool:
        if not claim.deliveries_out and not claim.inbox:
            return True
        async with rabbitmq_errors():
            return (await depth(await self._link.shared_channel(), bell(self._orders))).consumers > 0

    async def _release(self, name: str, claim: Claim) -> None:
        if self._claims.get(name) is claim:
            del self._claims[name]
            await discard(claim.channel)

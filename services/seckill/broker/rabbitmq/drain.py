"""The barrier on one partition: become its active consumer, then read up to a marker of one's own."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aio_pika.abc import AbstractIncomingMessage

from seckill.broker.background import BackgroundTasks
from seckill.broker.rabbitmq.claims import MAX_CLAIM_S, Claim, records_of
from seckill.broker.rabbitmq.connection import RABBITMQ, LazyConnection, discard, rabbitmq_errors

ACTIVATION_TIMEOUT_S = 30


async def drain_partition(
    connection: LazyConnection,
    name: str,
    mark: Callable[[str], Awaitable[str]],
    handle: Callable[[list[bytes]], Awaitable[None]],
    must_yield: Callable[[], Awaitable[bool]],
) -> None:
    """`mark` appends a marker to the partition and returns its id.

    While the handler is slow and `must_yield`, the partition is given up, and the drain then starts again. It keeps
    its next delivery whatever happens, so that two slow drains cannot stop each other from acknowledging.
    """
    may_yield = True
    while not await _drain_under_one_claim(connection, name, mark, handle, must_yield, may_yield=may_yield):
        may_yield = False


async def _drain_under_one_claim(
    connection: LazyConnection,
    name: str,
    mark: Callable[[str], Awaitable[str]],
    handle: Callable[[list[bytes]], Awaitable[None]],
    must_yield: Callable[[], Awaitable[bool]],
    *,
    may_yield: bool,
) -> bool:
    yielded = False

    async def give_way() -> None:
        nonlocal yielded
        if may_yield and await must_yield():
            yielded = True
            await discard(claim.channel)

    async with rabbitmq_errors():
        claim = await Claim.open(connection, name)
    try:
        # Anything that arrives shows that this consumer is active. The one before may swallow a marker, hence repeats.
        give_up_at = time.monotonic() + ACTIVATION_TIMEOUT_S
        while not claim.inbox:
            if claim.channel.is_closed or time.monotonic() > give_up_at:
                raise RABBITMQ.failure(f"the drain of {name} did not become its active consumer")
            await mark(name)
            with suppress(TimeoutError):
                await asyncio.wait_for(claim.arrived.wait(), MAX_CLAIM_S / 2)
        # Only a marker sent now is sure to come after the records that were put back.
        end = await mark(name)
        messages: list[AbstractIncomingMessage] = []
        while all(message.message_id != end for message in messages):
            async with rabbitmq_errors():
                await claim.arrived.wait()
            messages = []
            last = claim.take(messages)
            if records := records_of(messages):
                background = BackgroundTasks()
                background.every(MAX_CLAIM_S, give_way)
                try:
                    await handle(records)
                finally:
                    await background.stop()
                if yielded:
                    return False
                may_yield = True
            if last:
                async with rabbitmq_errors():
                    await last.ack(multiple=True)
        return True
    finally:
        await discard(claim.channel)

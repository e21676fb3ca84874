import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from redis.asyncio import Redis

from seckill.runtime.lease import Lease, LeaseTaken, hold_lease
from seckill.sale.refusals import Unavailable

LEASE_S = 5
POLL_S = 0.05
MAX_WAIT_S = 30


@asynccontextmanager
async def take_turn(redis: Redis, key: str) -> AsyncIterator[Lease]:
    """Holds a lease, after waiting for whoever has it."""
    deadline = time.monotonic() + MAX_WAIT_S
    async with AsyncExitStack() as held:
        while True:
            try:
                lease = await held.enter_async_context(hold_lease(redis, key, ttl_s=LEASE_S))
                break
            except LeaseTaken:
                if time.monotonic() > deadline:
                    raise Unavailable("Another replica is still working on this image.") from None
                await asyncio.sleep(POLL_S)
        yield lease

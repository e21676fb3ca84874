"""Waiting for a lock that another replica holds."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from redis.asyncio import Redis

from seckill.runtime.stores.lock import LockTaken, RedisLock, hold_lock
from seckill.sale.refusals import Unavailable

LOCK_TTL_S = 5
POLL_S = 0.05
MAX_WAIT_S = 30


@asynccontextmanager
async def wait_for_lock(redis: Redis, key: str) -> AsyncIterator[RedisLock]:
    """Holds a lock, after waiting for whoever has it."""
    deadline = time.monotonic() + MAX_WAIT_S
    async with AsyncExitStack() as held:
        while True:
            try:
                lock = await held.enter_async_context(hold_lock(redis, key, ttl_s=LOCK_TTL_S))
                break
            except LockTaken:
                if time.monotonic() > deadline:
                    raise Unavailable("Another replica is still working on this image.") from None
                await asyncio.sleep(POLL_S)
        yield lock

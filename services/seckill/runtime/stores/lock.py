"""A lock on Redis that expires unless it is renewed.

A lock can lapse while its holder is paused, so holding one proves nothing at the moment of writing. A holder
publishes through `RedisLock.set`, which checks the owner in the same step, or hands `RedisLock.fence` to a store that
refuses lower numbers.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from redis.asyncio import Redis

from seckill.runtime.stores.redis import redis_errors
from seckill.sale.refusals import Unavailable

# The fence is Redis's clock and not a counter, so that it keeps rising after Redis has lost its data.
# The owner may find the lock its own already, because a client resends a script whose reply was lost.
# It works in a full Redis, as freeing a sale's keys takes its lock.
_ACQUIRE = """#!lua flags=allow-oom
local owner = redis.call('SET', KEYS[1], ARGV[1], 'NX', 'GET', 'PX', ARGV[2])
if owner and owner ~= ARGV[1] then return 0 end
local time = redis.call('TIME')
return time[1] * 1000000 + time[2]
"""
_AS_OWNER = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
redis.call(ARGV[2], KEYS[#KEYS], unpack(ARGV, 3))
return 1
"""


class LockTaken(Exception):
    """Someone else holds the lock."""


class LockLost(Unavailable):
    pass


@dataclass(frozen=True)
class RedisLock:
    redis: Redis
    key: str
    owner: str
    fence: int
    """Greater than that of every earlier holder."""

    async def set(self, key: str, value: bytes, *, ttl_ms: int) -> None:
        """Writes a key, which must share the lock's hash tag, or raises LockLost."""
        await self.as_owner("SET", key, value, "PX", ttl_ms)

    async def as_owner(self, command: str, key: str, *arguments: str | bytes | int) -> None:
        with redis_errors():
            done = await self.redis.eval(_AS_OWNER, 2, self.key, key, self.owner, command, *arguments)
        if not done:
            raise LockLost(f"The lock on {self.key} was lost.")


@asynccontextmanager
async def hold_lock(redis: Redis, key: str, *, ttl_s: float = 3) -> AsyncIterator[RedisLock]:
    """Renews the lock while the block runs. If the lock is lost, the block is cancelled and LockLost raised."""
    owner, ttl_ms = secrets.token_hex(16), int(ttl_s * 1000)
    with redis_errors():
        fence = await redis.eval(_ACQUIRE, 1, key, owner, ttl_ms)
    if not fence:
        raise LockTaken(key)
    lock = RedisLock(redis, key, owner, int(fence))

    async def renew(work: asyncio.Timeout) -> None:
        valid_until = time.monotonic() + ttl_s
        # The Redis client can swallow a cancellation that meets the end of one of its own waits.
        while await asyncio.sleep(ttl_s / 3, True) and not renewal.cancelling():
            asked = time.monotonic()
            try:
                await lock.as_owner("PEXPIRE", key, ttl_ms)
                valid_until = asked + ttl_s
            except Unavailable as error:
                if isinstance(error, LockLost) or time.monotonic() >= valid_until:
                    if not renewal.cancelling():
                        work.reschedule(0)
                    return

    try:
        async with asyncio.timeout(None) as work:
            renewal = asyncio.create_task(renew(work))
            try:
                yield lock
            finally:
                renewal.cancel()
    except TimeoutError:
        if work.expired():
            raise LockLost(f"The lock on {key} was lost.") from None
        raise
    finally:
        with suppress(Unavailable):  # it lapses by itself
            await lock.as_owner("DEL", key)

import asyncio
from contextlib import suppress

import pytest

from seckill.runtime.settings import Settings
from seckill.runtime.stores.lock import LockLost, LockTaken, hold_lock
from seckill.runtime.stores.redis import connect_redis


@pytest.fixture
async def redis(redis_url):
    client = connect_redis(Settings(redis_url=redis_url))
    yield client
    await client.aclose()


async def test_it_is_renewed_while_the_work_runs_and_released_afterwards(redis, prefix):
    async with hold_lock(redis, prefix, ttl_s=1.5) as first:
        await asyncio.sleep(2)
        with pytest.raises(LockTaken):
            async with hold_lock(redis, prefix):
                pass
    async with hold_lock(redis, prefix) as second:
        assert second.fence > first.fence


async def test_a_holder_who_lost_it_can_neither_publish_nor_release(redis, prefix):
    async with hold_lock(redis, prefix, ttl_s=60) as lock:
        await lock.set(f"{prefix}:result", b"first", ttl_ms=60_000)
        await redis.set(prefix, "someone else")
        with pytest.raises(LockLost):
            await lock.set(f"{prefix}:result", b"late", ttl_ms=60_000)
    assert await redis.mget(prefix, f"{prefix}:result") == [b"someone else", b"first"]


async def test_losing_it_cancels_the_work(redis, prefix):
    with pytest.raises(LockLost):
        async with hold_lock(redis, prefix, ttl_s=0.3):
            await redis.delete(prefix)
            await asyncio.sleep(60)


async def test_renewal_ends_although_the_client_swallows_its_cancellation(redis, prefix, monkeypatch):
    renewing, real_eval = asyncio.Event(), redis.eval

    async def swallowing_eval(*arguments):
        if "PEXPIRE" in arguments:
            renewing.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return await real_eval(*arguments)

    monkeypatch.setattr(redis, "eval", swallowing_eval)
    before = asyncio.all_tasks()
    async with hold_lock(redis, prefix, ttl_s=0.3):
        await renewing.wait()
        [renewal] = asyncio.all_tasks() - before
    assert await asyncio.wait_for(renewal, 30) is None

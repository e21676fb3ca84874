"""The Redis client, and the one place where its errors become Unavailable."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from seckill.runtime.settings import Settings
from seckill.sale.refusals import Unavailable

TIMEOUT_S = 1.5
MAX_CONNECTIONS = 64


def connect_redis(settings: Settings) -> Redis:
    """Replies are bytes. A command may be sent twice, as a broken connection is retried once."""
    pool = BlockingConnectionPool.from_url(
        settings.redis_url.get_secret_value(),
        max_connections=MAX_CONNECTIONS,
        timeout=TIMEOUT_S,
        socket_timeout=TIMEOUT_S,
        socket_connect_timeout=TIMEOUT_S,
        retry=Retry(NoBackoff(), 1),
    )
    return Redis.from_pool(pool)


def is_replicated(settings: Settings) -> bool:
    """Whether the URL names a topology in which a primary can be deposed."""
    return settings.redis_url.get_secret_value().partition(":")[0].endswith(("+sentinel", "+cluster"))


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except (RedisError, OSError) as error:
        raise Unavailable(f"Redis (SECKILL_REDIS_URL) failed: {error}") from error


async def forget_primary(redis: Redis) -> None:
    """Drops the connections, so that the primary is looked up again."""
    await redis.connection_pool.disconnect()


async def eviction_problem(redis: Redis) -> str:
    """A sentence if Redis could evict keys that have no expiry, and otherwise nothing."""
    with redis_errors():
        memory = await redis.info("memory")
    if memory.get("maxmemory") and str(policy := memory.get("maxmemory_policy")).startswith("allkeys"):
        return f"Redis (SECKILL_REDIS_URL) may evict a sale's keys: set maxmemory-policy to noeviction, not {policy}."
    return ""

"""The catalog's background work. No failure here reaches the process, which also holds the ledger."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable

from cachetools import TTLCache
from redis.asyncio import Redis

from seckill.cache import Cache
from seckill.cache.entries import MAX_BATCH
from seckill.catalog.binlog import CannotCapture
from seckill.catalog.capture import Capture
from seckill.catalog.table import ProductTable
from seckill.runtime.process import repeat
from seckill.runtime.settings import Settings
from seckill.runtime.stores.lock import LockTaken, hold_lock
from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.v1.catalog_pb2 import Product

log = logging.getLogger(__name__)

LOCK_TTL_S = 2
RETRY_S = 0.5
RETRY_CAPTURE_SETUP_S = 30
SLOWER_WHILE_CAPTURED = 12
# A comparison rests this many times as long as it took, so a large catalog is compared less often, and no dearer.
REST_FACTOR = 20
MAX_REST_S = 120
KEEP_WARM_S = 3600
MAX_KEPT_WARM = 10_000


class CacheMaintenance:
    def __init__(self, settings: Settings, table: ProductTable, cache: Cache[Product], redis: Redis) -> None:
        self._settings, self._cache, self._redis = settings, cache, redis
        self._stem = f"{settings.prefix}:catalog:{{{settings.prefix}:catalog}}"
        self._capture = Capture(table, cache, redis, f"{self._stem}:position")
        self._captures = table.is_mysql and settings.catalog_capture
        self._setup_failures = FailureLog(
            log, "Products edited in SQL show only after a comparison, as the binlog is closed"
        )
        self._warm: TTLCache[str, None] = TTLCache(MAX_KEPT_WARM, KEEP_WARM_S)

    def keep_warm(self, ids: Iterable[str]) -> None:
        """A warm-up can begin longer before the opening than an entry lasts."""
        self._warm.update(dict.fromkeys(ids))

    async def run(self) -> None:
        loops = [
            repeat(RETRY_S, self._compare_filter, "Comparing the product ids with their filter"),
            repeat(RETRY_S, self._compare_values, "Comparing the products with their cache"),
            repeat(self._settings.catalog_ttl_s, self._warm_again, "Keeping products warm"),
        ]
        if self._captures:
            loops.append(repeat(RETRY_S, self._follow, "Following the binlog"))
        await asyncio.gather(*loops)

    async def _follow(self) -> None:
        try:
            async with hold_lock(self._redis, f"{self._stem}:capture", ttl_s=LOCK_TTL_S) as lock:
                await self._capture.follow(lock)
        except LockTaken:
            pass
        except CannotCapture as error:
            self._setup_failures.failed(error)
            await asyncio.sleep(RETRY_CAPTURE_SETUP_S)

    async def _compare_filter(self) -> None:
        """Every replica has a filter of its own."""
        await self._when_due(self._cache.filter.compare)

    async def _compare_values(self) -> None:
        """One replica does it for all: the lock is held through the wait, so the others skip theirs."""
        try:
            async with hold_lock(self._redis, f"{self._stem}:compare", ttl_s=LOCK_TTL_S):
                await self._when_due(self._cache.compare)
        except LockTaken:
            await asyncio.sleep(LOCK_TTL_S)

    async def _when_due(self, compare: Callable[[], Awaitable[object]]) -> None:
        for _ in range(SLOWER_WHILE_CAPTURED):
            await asyncio.sleep(self._settings.catalog_compare_interval_s)
            if not (self._captures and await self._capture.is_live()):
                break
        began = time.monotonic()
        await compare()
        await asyncio.sleep(min(MAX_REST_S, REST_FACTOR * (time.monotonic() - began)))

    async def _warm_again(self) -> None:
        ids = list(self._warm)
        for start in range(0, len(ids), MAX_BATCH):
            await self._cache.warm(ids[start : start + MAX_BATCH])

"""Loads from the source, in batches, with one batch in flight over all replicas.

A replica takes the lock, looks at Redis a second time, loads what is still missing and stores it. The others wait
with no connection in hand, and take the result from Redis. Without Redis each replica loads for itself. Either way
its queries are paced and pass a breaker, whose opening is told to the others.
"""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from typing import Generic

from prometheus_client import Counter

from seckill.cache.entries import Codec, Entry, Load, Policy, V
from seckill.cache.shared import Lookup, SharedLevel
from seckill.runtime.concurrency.breaker import Breaker
from seckill.runtime.stores.lock import LockLost, LockTaken, hold_lock
from seckill.sale.refusals import Unavailable

log = logging.getLogger(__name__)
LOADS = Counter("seckill_cache_loads", "Queries for keys that were not cached, by result.", ["cache", "result"])

# Shorter than a reader's deadline, so that a holder's death costs no reader its answer.
LOCK_TTL_S = 1.5
REST_AFTER_FAILURE_S = 1.0


class Loader(Generic[V]):
    def __init__(self, name: str, load: Load[V], codec: Codec[V], shared: SharedLevel, policy: Policy) -> None:
        self._name, self._load, self._codec, self._shared, self._policy = name, load, codec, shared, policy
        # The window holds two loads that time out.
        self._breaker = Breaker(f"{name}-source", window_s=int(2 * policy.load_timeout_s) + 1, min_calls=2)
        self._next_query = 0.0
        self._loaded, self._failed = LOADS.labels(name, "ok"), LOADS.labels(name, "error")

    @property
    def source_down(self) -> bool:
        return self._breaker.is_open or self._shared.source_down

    async def load(self, keys: Sequence[str]) -> dict[str, Entry]:
        """Fresh entries, but for the keys that could not be loaded."""
        await asyncio.sleep(self._next_query - time.monotonic())
        found: dict[str, Entry] = {}
        wanted = list(dict.fromkeys(keys))
        if self._shared.is_up:
            try:
                await self._load_under_lock(wanted, found)
                return found
            except Unavailable as error:
                self._shared.mark_down(error)
        return found | await self._query([key for key in wanted if key not in found])

    async def _load_under_lock(self, wanted: list[str], found: dict[str, Entry]) -> None:
        give_up = time.monotonic() + self._policy.load_timeout_s + LOCK_TTL_S
        pause_s = 0.005
        while wanted and not self._shared.source_down and time.monotonic() < give_up:
            try:
                async with hold_lock(self._shared.redis, self._shared.lock, ttl_s=LOCK_TTL_S):
                    before = await self._shared.look(wanted)
                    wanted = _take_fresh(before, wanted, found)
                    if not self._shared.source_down:
                        await self._load_and_share(wanted, before, found)
                    return
            except (LockTaken, LockLost):
                await asyncio.sleep(pause_s * random.uniform(0.5, 1.5))
                pause_s = min(0.03, 2 * pause_s)
                wanted = _take_fresh(await self._shared.look(wanted), wanted, found)

    async def _load_and_share(self, wanted: list[str], before: Lookup, found: dict[str, Entry]) -> None:
        if loaded := await self._query(wanted):
            found |= loaded
            await self._shared.store(loaded, before)
        elif wanted and self._breaker.is_open:
            await self._shared.report_source_down(REST_AFTER_FAILURE_S)

    async def _query(self, keys: list[str]) -> dict[str, Entry]:
        if not keys or not self._breaker.admits():
            return {}
        began = time.monotonic()
        self._next_query = began + 1 / self._policy.loads_per_second
        try:
            async with asyncio.timeout(self._policy.load_timeout_s):
                values = await self._load(keys)
            data = {key: self._codec.encode(value) for key, value in values.items()}
        except Exception as error:
            if not isinstance(error, Unavailable | TimeoutError) and not self._breaker.is_open:
                log.exception("Loading into the %s cache failed", self._name)
            self._failed.inc()
            self._breaker.record(Unavailable(str(error) or "The source did not answer in time."))
            return {}
        self._loaded.inc()
        self._breaker.record(None)
        return {key: self._policy.entry(data.get(key), began) for key in keys}


def _take_fresh(look: Lookup, wanted: list[str], found: dict[str, Entry]) -> list[str]:
    """Moves what is fresh in Redis to `found`, and returns the keys that are still wanted."""
    now = time.monotonic()
    found |= {key: entry for key, entry in look.entries.items() if entry.fresh_until > now}
    return [key for key in wanted if key not in found]

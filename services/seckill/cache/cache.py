"""The cache itself: the level in the process, and the way of a read through the others.

A key has at most one flight, which looks in Redis and then loads. An invalidation disowns the flight: it still
answers those who were waiting, but its result is not kept, and later readers start another.
"""

import asyncio
import collections
import time
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, NamedTuple, Self

from cachetools import LRUCache
from prometheus_client import Counter, Gauge
from redis.asyncio import Redis

from seckill.cache.entries import ENTRY_OVERHEAD_BYTES, MAX_BATCH, Codec, Entry, Load, Policy, V
from seckill.cache.keys import KeyFilter, KeySource
from seckill.cache.loader import Loader
from seckill.cache.shared import SharedLevel
from seckill.runtime.concurrency.batching import Batcher
from seckill.runtime.process import repeat
from seckill.sale.refusals import Unavailable

READS = Counter(
    "seckill_cache_reads",
    "Keys read, by what answered: local, stale, filter, shared, source or fallback.",
    ["cache", "level"],
)
REPAIRS = Counter("seckill_cache_repairs", "Entries that a comparison found to differ from the source.", ["cache"])
LOCAL_BYTES = Gauge("seckill_cache_local_bytes", "The size of the level in the process.", ["cache"])

MAX_FLIGHTS = 20_000
SYNC_INTERVAL_S = 0.5
# How long a reader waits for a store that may be down, when it has another answer to give.
SHORT_WAIT_S = 0.25


class _LocalEntry(NamedTuple, Generic[V]):
    value: V | None
    size: int
    kept_at: float
    fresh_until: float
    usable_until: float


# Ends with the value and the level that gave it, or with None if no store could answer.
_Flight = asyncio.Future[tuple[V | None, str] | None]


class Cache(Generic[V]):
    """Use it inside `async with cache.running()`. Caches with one prefix and name are replicas of each other.

    Values are shared between readers, who must not change them.
    """

    def __init__(
        self,
        name: str,
        *,
        redis: Redis,
        prefix: str,
        load: Load[V],
        codec: Codec[V],
        fallback: Callable[[str], V],
        keys: KeySource | None = None,
        policy: Policy = Policy(),  # noqa: B008 (it is frozen)
    ) -> None:
        self._name, self._load, self._codec, self._fallback, self._policy = name, load, codec, fallback, policy
        self.filter = KeyFilter(name, keys)
        self._local: LRUCache[str, _LocalEntry[V]] = LRUCache(policy.local_bytes, lambda held: held.size)
        self._shared = SharedLevel(redis, prefix, name, policy)
        self._loader = Loader(name, load, codec, self._shared, policy)
        self._syncs = Batcher(self._sync, max_batch=MAX_FLIGHTS, max_waiting=MAX_FLIGHTS)
        self._looks = Batcher(self._look, max_batch=MAX_BATCH, max_waiting=MAX_FLIGHTS)
        self._loads = Batcher(self._load_batch, max_batch=MAX_BATCH, max_waiting=MAX_FLIGHTS)
        self._flights: dict[str, _Flight[V]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._synced_at = 0.0
        LOCAL_BYTES.labels(name).set_function(lambda: self._local.currsize)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        """Starts also when the stores are down."""
        await self._catch_up()
        self._spawn(repeat(SYNC_INTERVAL_S, self._catch_up, f"Following the {self._name} cache's invalidations"))
        self._spawn(repeat(SYNC_INTERVAL_S, self._ensure_filter, f"Building the {self._name} cache's filter"))
        try:
            yield self
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def get(self, key: str) -> V | None:
        return (await self.get_many([key])).get(key)

    async def get_many(self, keys: Collection[str]) -> dict[str, V]:
        """Leaves out the keys that do not exist, and gives the fallback for those that no store can answer."""
        # Another replica may have created a key this instant, so "no" is only ever said with the latest news.
        informed = self._shared.is_up
        if informed and not (
            time.monotonic() < self._synced_at + self._policy.lag_s
            and all((held := self._local.get(key)) and held.value is not None for key in keys)
        ):
            informed = await self._catch_up(SHORT_WAIT_S)

        now, shared = time.monotonic(), self._shared.is_up
        answers: dict[str, tuple[V | None, str]] = {}
        awaited: dict[str, _Flight[V]] = {}
        for key in keys:
            held = self._local.get(key)
            if held and now < held.usable_until:
                fresh = now < held.fresh_until and (shared or now < held.kept_at + self._policy.unshared_ttl_s)
                answers[key] = held.value, "local" if fresh else "stale"
                if not fresh:
                    self._flight(key)
            elif informed and key not in self._flights and self.filter.rules_out(key):
                answers[key] = None, "filter"
            else:
                awaited[key] = self._flight(key)
        if awaited:
            wait_s = SHORT_WAIT_S if self._loader.source_down else self._policy.deadline_s
            await asyncio.wait(awaited.values(), timeout=wait_s)
            for key, flight in awaited.items():
                answers[key] = (flight.result() if flight.done() else None) or (self._fallback(key), "fallback")
        for level, count in collections.Counter(level for _, level in answers.values()).items():
            READS.labels(self._name, level).inc(count)
        return {key: value for key, (value, _) in answers.items() if value is not None}

    async def warm(self, keys: Iterable[str]) -> dict[str, V]:
        """Makes the keys fresh on both levels and returns those that exist, or raises Unavailable."""
        await self._catch_up()
        flights = {key: self._start_flight(key, settle_for_stale=False) for key in set(keys)}
        if flights:
            await asyncio.wait(flights.values(), timeout=self._policy.deadline_s)
        values = {}
        for key, flight in flights.items():
            if not flight.done() or not (answer := flight.result()):
                raise Unavailable(f"The {self._name} cache could not load from its source.")
            if answer[0] is not None:
                values[key] = answer[0]
        return values

    async def invalidate(self, keys: Collection[str] | None) -> bool:
        """Call it after the commit, for created keys too. None means every key.

        Returns whether Redis has it. If not, it is sent when Redis is back.
        """
        self._shared.queue_invalidation(keys)
        self._forget(keys)
        return self._shared.is_up and await self._catch_up()

    async def compare(self) -> int:
        """Invalidates each entry in Redis that differs from the source, and returns how many there were."""
        repaired = 0
        async for cached in self._shared.scan():
            true = await self._load(list(cached)) if cached else {}
            if wrong := [k for k, data in cached.items() if k not in true or self._codec.encode(true[k]) != data]:
                await self.invalidate(wrong)
                REPAIRS.labels(self._name).inc(len(wrong))
                repaired += len(wrong)
            await asyncio.sleep(1 / self._policy.loads_per_second)
        return repaired

    def _flight(self, key: str) -> _Flight[V]:
        return self._flights.get(key) or self._start_flight(key, settle_for_stale=True)

    def _start_flight(self, key: str, *, settle_for_stale: bool) -> _Flight[V]:
        flight: _Flight[V] = asyncio.get_running_loop().create_future()
        if len(self._tasks) >= MAX_FLIGHTS:
            flight.set_result(None)
        else:
            self._flights[key] = flight
            self._spawn(self._run_flight(key, flight, settle_for_stale))
        return flight

    async def _run_flight(self, key: str, flight: _Flight[V], settle_for_stale: bool) -> None:
        try:
            entry = await self._looks.submit(None, key)
            fresh = entry is not None and entry.fresh_until > time.monotonic()
            if entry and (fresh or settle_for_stale):
                self._accept(key, flight, entry, "shared" if fresh else "stale")
            if not fresh and (entry := await self._loads.submit(None, key)):
                self._accept(key, flight, entry, "source")
        finally:
            if self._flights.get(key) is flight:
                del self._flights[key]
            if not flight.done():
                flight.set_result(None)

    def _accept(self, key: str, flight: _Flight[V], entry: Entry, level: str) -> None:
        value = None if entry.data is None else self._codec.decode(entry.data)
        size = len(key) + len(entry.data or b"") + ENTRY_OVERHEAD_BYTES
        if value is not None:
            self.filter.add([key])
        if self._flights.get(key) is flight:
            self._local.pop(key, None)
            if size <= self._local.maxsize:
                now = time.monotonic()
                fresh_until = min(entry.fresh_until, now + self._policy.vary(self._policy.local_ttl_s))
                self._local[key] = _LocalEntry(value, size, now, fresh_until, entry.usable_until)
        if not flight.done():
            flight.set_result((value, level))

    async def _look(self, _: None, keys: list[str]) -> list[Entry | None]:
        entries: dict[str, Entry] = {}
        if self._shared.is_up:
            with suppress(Unavailable):
                entries = (await self._shared.look(keys)).entries
        return [entries.get(key) for key in keys]

    async def _load_batch(self, _: None, keys: list[str]) -> list[Entry | None]:
        entries = await self._loader.load(keys)
        return [entries.get(key) for key in keys]

    async def _catch_up(self, wait_s: float | None = None) -> bool:
        """Waits for an exchange of invalidations that starts after this call, and says whether it succeeded."""
        try:
            async with asyncio.timeout(wait_s):
                await self._syncs.submit(None, None)
        except (Unavailable, TimeoutError):
            return False
        return True

    async def _sync(self, _: None, waiters: list[None]) -> list[None]:
        asked = time.monotonic()
        self._forget(await self._shared.sync())
        self._synced_at = asked
        return waiters

    async def _ensure_filter(self) -> None:
        if self._shared.is_up and not self._loader.source_down:
            await self.filter.ensure_built()

    def _forget(self, keys: Collection[str] | None) -> None:
        if keys is None:
            self._local = LRUCache(self._policy.local_bytes, lambda held: held.size)
            self._flights.clear()
            self.filter.discard()
            return
        self.filter.add(keys)
        for key in keys:
            self._local.pop(key, None)
            self._flights.pop(key, None)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

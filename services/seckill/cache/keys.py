"""A Bloom filter of the keys that exist, which keeps a flood of unknown keys from the source.

Each process builds its own, with Python's salted hash, so nobody outside can compute its false positives. It only
ever errs towards "may exist": every invalidated key is added, and after a gap in the invalidations it rules out
nothing until it has been rebuilt.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Sequence
from typing import NamedTuple, Protocol

from prometheus_client import Gauge
from rbloom import Bloom

KEYS = Gauge("seckill_cache_filter_keys", "Keys in the Bloom filter; -1 while there is no filter.", ["cache"])

FALSE_POSITIVE_RATE = 1e-4
MIN_CAPACITY = 10_000
# Keys that are added between two iterations of the event loop: about a millisecond's work.
SLICE = 2000
# While fewer unknown keys than this come in a burst, and then fewer than one a second, the source is asked anyway.
TRICKLE = 10


class KeySummary(NamedTuple):
    """Sums over a set of keys, so that the summaries of its parts add up to that of the whole."""

    keys: int
    checksum: int


class KeySource(Protocol):
    async def summary(self) -> KeySummary: ...

    def scan(self) -> AsyncIterator[tuple[Sequence[str], int]]:
        """Every key, in pages, each with its checksum."""


class KeyFilter:
    def __init__(self, name: str, source: KeySource | None) -> None:
        self._source = source
        self._bloom: Bloom | None = None
        self._next: Bloom | None = None
        self._built_from: KeySummary | None = None
        self._count = self._capacity = 0
        self._unknown, self._unknown_at = 0.0, 0.0
        self._building = asyncio.Lock()
        self._gauge = KEYS.labels(name)
        self._gauge.set(-1)

    @property
    def is_ready(self) -> bool:
        return self._bloom is not None

    def rules_out(self, key: str) -> bool:
        """A trickle of unknown keys is let through, in case one was created in a way that nobody has noticed yet."""
        if self._bloom is None or key in self._bloom:
            return False
        now = time.monotonic()
        self._unknown = min(2 * TRICKLE, max(0, self._unknown - (now - self._unknown_at)) + 1)
        self._unknown_at = now
        return self._unknown > TRICKLE

    def add(self, keys: Collection[str]) -> None:
        if self._next is not None:
            self._next.update(keys)
        if self._bloom is not None and (new := [key for key in keys if key not in self._bloom]):
            self._bloom.update(new)
            self._count += len(new)
            self._gauge.set(self._count)

    def discard(self) -> None:
        self._bloom = self._next = None
        self._gauge.set(-1)

    async def ensure_built(self) -> None:
        """Builds the filter if there is none or it is full."""
        async with self._building:
            if self._source and (self._bloom is None or self._count > self._capacity):
                await self._build(self._source, await self._source.summary())

    async def compare(self) -> None:
        """Rebuilds the filter if the source's keys are not those that it was built from."""
        async with self._building:
            if self._source and (summary := await self._source.summary()) != self._built_from:
                await self._build(self._source, summary)

    async def _build(self, source: KeySource, expected: KeySummary) -> None:
        capacity = max(MIN_CAPACITY, 2 * expected.keys)
        bloom = self._next = Bloom(capacity, FALSE_POSITIVE_RATE)
        count = checksum = 0
        try:
            async for keys, page_checksum in source.scan():
                for start in range(0, len(keys), SLICE):
                    bloom.update(keys[start : start + SLICE])
                    await asyncio.sleep(0)
                count, checksum = count + len(keys), checksum + page_checksum
                if self._next is not bloom:
                    break
            if self._next is bloom:  # or else it was discarded meanwhile
                self._bloom, self._built_from = bloom, KeySummary(count, checksum)
                self._count, self._capacity = count, capacity
                self._gauge.set(count)
        finally:
            self._next = None

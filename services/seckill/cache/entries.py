"""What the cache holds, and for how long."""

import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeAlias, TypeVar

V = TypeVar("V")
Load: TypeAlias = Callable[[Sequence[str]], Awaitable[Mapping[str, V]]]
"""Reads a batch of keys from the source, and leaves out those that do not exist."""

MAX_BATCH = 1000
# What an entry takes besides its key and value, roughly, on either level.
ENTRY_OVERHEAD_BYTES = 200


@dataclass(frozen=True)
class Codec(Generic[V]):
    encode: Callable[[V], bytes]
    """Equal values must give equal bytes."""
    decode: Callable[[bytes], V]


class Entry(NamedTuple):
    """The times are this process's monotonic clock."""

    data: bytes | None
    """None says that the key does not exist."""
    fresh_until: float
    usable_until: float


@dataclass(frozen=True, kw_only=True)
class Policy:
    ttl_s: float = 60
    local_ttl_s: float = 10
    """How long a process goes without looking at Redis's copy."""
    negative_ttl_s: float = 2
    unshared_ttl_s: float = 0.5
    """The lifetime while Redis is down, when no invalidation can arrive."""
    jitter: float = 0.15
    max_stale_s: float = 300
    lag_s: float = 0.1
    """How old another replica's invalidation may be before a hit must know of it."""
    deadline_s: float = 2
    """How long a reader waits for a load."""
    load_timeout_s: float = 3
    redis_timeout_s: float = 1
    loads_per_second: float = 50
    local_bytes: int = 32 << 20
    shared_bytes: int = 64 << 20

    def vary(self, lifetime_s: float) -> float:
        return lifetime_s * random.uniform(1 - self.jitter, 1 + self.jitter)

    def entry(self, data: bytes | None, now: float) -> Entry:
        if data is None:  # never served stale, which would hide a new key
            until = now + self.vary(self.negative_ttl_s)
            return Entry(None, until, until)
        until = now + self.vary(self.ttl_s)
        return Entry(data, until, until + self.max_stale_s)

"""Sold-out leases: inventory's permission to refuse, for a moment, every key that cannot belong to an order.

The event loop writes and the server's thread reads. A lease takes effect in one assignment, after its keys are in.
"""

from cachetools import FIFOCache
from rbloom import Bloom

from seckill.sale.ids import KEY_HASH_LENGTH, key_hash
from seckill.sale.limits import MAX_LEASED_ORDERS
from seckill.v1.inventory_pb2 import KeyLogPosition, SoldOutLease

MAX_BYTES = 32 << 20
FALSE_POSITIVES = 0.005
RENEW_AFTER = 0.6
"""The part of a lease that passes before a purchase is let through to fetch the next one."""
RENEW_EVERY_S = 0.02


class KeyLog:
    """The keys of an event's orders under one epoch, and the leases that rest on them."""

    def __init__(self, position: KeyLogPosition) -> None:
        self.position = position
        self.capacity = min(MAX_LEASED_ORDERS, max(10_000, 4 * position.count))
        self.keys = Bloom(self.capacity, FALSE_POSITIVES)
        self.leases: dict[str, list[float]] = {}
        """By SKU: when the lease lapses, and when to renew it."""


class Leases:
    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._logs: FIFOCache[str, KeyLog] = FIFOCache(max_bytes, lambda log: log.keys.size_in_bits // 8)
        self._recent: dict[str, KeyLog] = {}
        """The same, as a plain dictionary: it is read for every purchase, and from the other thread."""

    def is_sold_out(self, event: str, sku: str, key: str, now: float) -> bool:
        """False means only that inventory must decide."""
        if (log := self._recent.get(event)) is None:
            return False
        lease = log.leases.get(sku)
        if lease is None or now >= lease[0]:
            return False
        if now >= lease[1]:
            lease[1] = now + RENEW_EVERY_S  # this one may never arrive: its token is yet to be checked
            return False
        return key_hash(key) not in log.keys

    def known(self, event: str) -> KeyLog | None:
        """What the next request builds on. An overfull filter is given up, to be fetched again into a larger one."""
        log = self._logs.get(event)
        return log if log and min(log.position.count, MAX_LEASED_ORDERS) <= log.capacity else None

    def grant(self, event: str, known: KeyLog | None, lease: SoldOutLease, asked_at: float) -> None:
        log = known if known and known.position.epoch == lease.position.epoch else KeyLog(lease.position)
        hashes = lease.key_hashes
        log.keys.update(hashes[at : at + KEY_HASH_LENGTH] for at in range(0, len(hashes), KEY_HASH_LENGTH))
        # A copy, since a part of a message keeps the whole of it in memory.
        log.position = KeyLogPosition(epoch=lease.position.epoch, count=lease.position.count)
        duration_s = lease.duration_ms / 1000
        for sku in lease.skus:  # only those of the batch, so the others' leases stand
            log.leases[sku] = [asked_at + duration_s, asked_at + duration_s * RENEW_AFTER]
        if self._logs.get(event) is not log:
            self._logs[event] = log
            self._recent = dict(self._logs)

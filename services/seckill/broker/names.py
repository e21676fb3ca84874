"""What a queue is called, and its limits, on any broker."""

import hashlib
from typing import NamedTuple

MAX_DELIVERY_BYTES = 1 << 20
# A subscription that has had no records for this long asks for them less often.
IDLE_AFTER_S = 2
RETENTION_MS = 30 * 24 * 3600 * 1000
# The tightest limit is AMQP's 127 characters for an exchange.
_MAX_READABLE = 100


def gather_s(last_delivery_bytes: int) -> float:
    """How long a subscription lets records gather. A trickle waits longer, as each transaction has a fixed cost."""
    return 0.1 if last_delivery_bytes >= 48 << 10 else 0.35


class QueueNames(NamedTuple):
    orders: str
    dead_letters: str


def queue_names(prefix: str, queue: str) -> QueueNames:
    """The digest keeps names apart that are cut short, split differently ("a.b" + "c"), or differ as "." and "_"."""
    digest = hashlib.sha256(f"{prefix}/{queue}".encode()).hexdigest()[:12]
    stem = f"{f'{prefix}.{queue}'[:_MAX_READABLE]}.{digest}"
    return QueueNames(f"{stem}.orders", f"{stem}.dead")

"""What a queue is called, and its limits, on any broker."""

import hashlib
from typing import NamedTuple

MAX_DELIVERY_BYTES = 1 << 20
# How long a subscription lets records gather, as each transaction has a fixed cost. A delivery this large shows a rush.
GATHER_S, RUSH_GATHER_S = 0.35, 0.1
RUSH_BYTES = 48 << 10
RETENTION_MS = 30 * 24 * 3600 * 1000
# The tightest limit is AMQP's 127 characters for an exchange.
_MAX_READABLE = 100


class QueueNames(NamedTuple):
    orders: str
    dead_letters: str


def queue_names(prefix: str, queue: str) -> QueueNames:
    """The digest keeps names apart that are cut short, split differently ("a.b" + "c"), or differ as "." and "_"."""
    digest = hashlib.sha256(f"{prefix}/{queue}".encode()).hexdigest()[:12]
    stem = f"{f'{prefix}.{queue}'[:_MAX_READABLE]}.{digest}"
    return QueueNames(f"{stem}.orders", f"{stem}.dead")

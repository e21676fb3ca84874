"""What a queue is called on the broker."""

import hashlib
from typing import NamedTuple

# Kafka allows 249 characters, and a group's name adds a topic id to them.
_MAX_READABLE = 180


class QueueNames(NamedTuple):
    orders: str
    dead_letters: str


def queue_names(prefix: str, queue: str) -> QueueNames:
    """The digest keeps names apart that are cut short, split differently ("a.b" + "c"), or differ as "." and "_"."""
    digest = hashlib.sha256(f"{prefix}/{queue}".encode()).hexdigest()[:12]
    stem = f"{f'{prefix}.{queue}'[:_MAX_READABLE]}.{digest}"
    return QueueNames(f"{stem}.orders", f"{stem}.dead")

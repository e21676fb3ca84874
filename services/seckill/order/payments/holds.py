"""Expiring unpaid orders. It does not look at the sale, so holds also expire after its end or its deletion."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from prometheus_client import Counter, Gauge
from sqlalchemy import ColumnElement, Connection, bindparam, delete, select, update

from seckill.order.ledger.events import now_ms
from seckill.order.ledger.schema import events, holds
from seckill.order.payments.transitions import Command, Result, apply_commands
from seckill.runtime.concurrency.batching import isolate, reason_of
from seckill.runtime.stores.database import Database
from seckill.sale.orders import expire

log = logging.getLogger(__name__)
Hold = tuple[int, str]
"""When it is due, and its order's id."""

# For an order that the database refuses to change, so that it holds up no other.
POSTPONE_MS = 60_000
# Small enough that a payment does not wait long for the event's lock.
PAGE = 2000

OVERDUE = Gauge("seckill_hold_overdue_seconds", "How long the oldest hold that has not been handled has been due.")
EXPIRED = Counter("seckill_holds_expired", "Orders that expired unpaid.", ["event"])

_SELECT_DUE = select(holds).where(holds.c.due_ms <= bindparam("now_ms")).order_by(holds.c.due_ms).limit(PAGE)


def _due(connection: Connection) -> dict[tuple[int, str], list[Hold]]:
    due = connection.execute(_SELECT_DUE, {"now_ms": now_ms()}).all()
    if not due:
        return {}
    named = select(events.c.id, events.c.name).where(events.c.id.in_({hold.event_id for hold in due}))
    names = {row.id: row.name for row in connection.execute(named)}
    by_event = defaultdict(list)
    for due_ms, event_id, order_id in due:
        by_event[event_id, names[event_id]].append((due_ms, order_id))
    return by_event


def _among(event_id: int, due: Sequence[Hold]) -> ColumnElement[bool]:
    in_time = holds.c.due_ms.between(due[0][0], due[-1][0])
    return in_time & (holds.c.event_id == event_id) & holds.c.order_id.in_([id for _, id in due])


def _expire(connection: Connection, event_id: int, name: str, due: Sequence[Hold]) -> int:
    results = apply_commands(connection, name, [Command(id, expire, trace=("", "")) for _, id in due])
    connection.execute(delete(holds).where(_among(event_id, due)))
    return sum(isinstance(result, Result) and result.changed for result in results)


def _postpone(connection: Connection, event_id: int, hold: Hold) -> None:
    connection.execute(update(holds).where(_among(event_id, [hold])).values(due_ms=now_ms() + POSTPONE_MS))


class Expiry:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._oldest_ms = 0
        OVERDUE.set_function(lambda: (now_ms() - self._oldest_ms) / 1000 if self._oldest_ms else 0)

    async def expire_due(self) -> None:
        """Replicas may meet on the same holds: the second finds nothing left to change."""
        while by_event := await self._database.transact(_due):
            self._oldest_ms = min(due[0][0] for due in by_event.values())
            for (event_id, name), due in by_event.items():
                for hold, error in await isolate(due, partial(self._expire, event_id, name)):
                    log.error("Order %s of %s cannot be expired: %s", hold[1], name, reason_of(error))
                    await self._database.transact(_postpone, event_id, hold)
        self._oldest_ms = 0

    async def _expire(self, event_id: int, name: str, due: Sequence[Hold]) -> None:
        EXPIRED.labels(name).inc(await self._database.transact(_expire, event_id, name, due))

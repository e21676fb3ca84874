"""The changes that are owed to the shop, in SQL.

A change moves from the feed to the outbox in the transaction that advances its event's cursor, and leaves the outbox
once the receiver has taken it. Only an order's oldest row is ever due. Changes are taken only as fast as they are
tried, so a backlog stays in the feed and is not copied. An order's id derives from its event, so it is key enough.
"""

import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, select, update

from seckill.order.ledger.events import now_ms
from seckill.order.ledger.feed import read_changes
from seckill.order.ledger.schema import AnyRow, events
from seckill.order.webhooks.leader import Leadership
from seckill.order.webhooks.tables import FRESH, cursors, deliveries
from seckill.v1.sale_pb2 import LIFECYCLE_ACTIVE, Change, Event

PAGE = 250
EVENTS_PER_EXCHANGE = 4


@dataclass(frozen=True)
class PendingWebhook:
    id: int
    change: Change
    failures: int


@dataclass(frozen=True)
class AttemptResult:
    delivery: PendingWebhook
    retry_at_ms: int | None
    """None if it was delivered."""


@dataclass(frozen=True)
class Work:
    fresh: list[PendingWebhook]
    retries: list[PendingWebhook]
    took_changes: bool
    became_leader: bool


def exchange(
    connection: Connection,
    leadership: Leadership,
    outcomes: Sequence[AttemptResult],
    *,
    skip: Collection[int],
    fresh: int,
    retries: int,
) -> Work | None:
    """Stores outcomes, and returns up to so many due deliveries of each kind; None if another replica leads."""
    if not leadership.hold(connection):
        return None
    if leadership.is_first:
        _skip_finished_sales(connection)
    _settle(connection, outcomes)
    untried = deliveries.c.due_ms == FRESH
    first_attempts = _due(connection, untried, skip, fresh)
    if took_changes := len(first_attempts) < fresh and _take_changes(connection):
        first_attempts = _due(connection, untried, skip, fresh)
    further_attempts = _due(connection, deliveries.c.due_ms.between(FRESH + 1, now_ms()), skip, retries)
    return Work(first_attempts, further_attempts, took_changes, leadership.is_new)


def hand_over(connection: Connection, leadership: Leadership, outcomes: Sequence[AttemptResult]) -> None:
    if leadership.give_up(connection):
        _settle(connection, outcomes)


def measure(connection: Connection) -> tuple[int, int | None]:
    """How many changes are not delivered yet, and the time of the oldest."""
    feeds = _feeds_with_news(connection)  # first, so that a page on its way to the outbox is not missed
    count, oldest_ms = connection.execute(select(func.count(), func.min(deliveries.c.changed_ms))).one()
    times = [oldest_ms] if count else []
    for feed in feeds:
        count += feed.head - feed.taken
        times += [change.order.updated_ms for change in read_changes(connection, feed.name, feed.taken, 1).changes]
    return count, min(times, default=None)


def _skip_finished_sales(connection: Connection) -> None:
    """A shop that turns webhooks on must not be told to ship last year's orders."""
    for row in connection.execute(
        select(events.c.id, events.c.sequence, events.c.lifecycle, events.c.definition)
    ).all():
        if row.lifecycle != LIFECYCLE_ACTIVE or Event.FromString(row.definition).ends_ms <= now_ms():
            _advance(connection, row.id, row.sequence)


def _settle(connection: Connection, outcomes: Sequence[AttemptResult]) -> None:
    """Safe to repeat, since a commit can fail without saying whether it took."""
    if failed := [
        {"row": outcome.delivery.id, "failures": outcome.delivery.failures + 1, "due_ms": outcome.retry_at_ms}
        for outcome in outcomes
        if outcome.retry_at_ms is not None
    ]:
        connection.execute(update(deliveries).where(deliveries.c.id == bindparam("row")), failed)
    if delivered := [outcome.delivery for outcome in outcomes if outcome.retry_at_ms is None]:
        connection.execute(delete(deliveries).where(deliveries.c.id.in_([delivery.id for delivery in delivered])))
        if successors := _oldest_rows(connection, [delivery.change for delivery in delivered]).values():
            waiting = deliveries.c.id.in_(successors) & deliveries.c.due_ms.is_(None)
            connection.execute(update(deliveries).where(waiting).values(due_ms=FRESH))


def _oldest_rows(connection: Connection, changes: Sequence[Change]) -> dict[str, int]:
    """By order, for those of these changes' orders that have a row."""
    query = (
        select(deliveries.c.order_id, func.min(deliveries.c.id))
        .where(deliveries.c.order_id.in_({change.order.id for change in changes}))
        .group_by(deliveries.c.order_id)
    )
    return dict(connection.execute(query).all())


def _due(
    connection: Connection, condition: ColumnElement[bool], skip: Collection[int], limit: int
) -> list[PendingWebhook]:
    query = (
        select(deliveries.c.id, deliveries.c.payload, deliveries.c.failures)
        .where(condition, deliveries.c.id.not_in(skip))
        .order_by(deliveries.c.due_ms, deliveries.c.id)
        .limit(limit)
    )
    return [
        PendingWebhook(id, Change.FromString(payload), failures) for id, payload, failures in connection.execute(query)
    ]


def _feeds_with_news(connection: Connection) -> Sequence[AnyRow]:
    taken = func.coalesce(cursors.c.sequence, 0)
    query = select(events.c.id, events.c.name, events.c.sequence.label("head"), taken.label("taken"))
    query = query.outerjoin_from(events, cursors, cursors.c.event_id == events.c.id)
    return connection.execute(query.where(events.c.sequence > taken)).all()


def _take_changes(connection: Connection) -> bool:
    """Takes a page from each of a few events, so that one event's backlog does not hold up another's."""
    feeds = _feeds_with_news(connection)
    for feed in random.sample(feeds, min(len(feeds), EVENTS_PER_EXCHANGE)):
        page = read_changes(connection, feed.name, feed.taken, PAGE)
        blocked, rows = set(_oldest_rows(connection, page.changes)), []
        for change in page.changes:
            order = change.order
            row = {"order_id": order.id, "payload": change.SerializeToString(), "changed_ms": order.updated_ms}
            rows.append(row | {"failures": 0, "due_ms": None if order.id in blocked else FRESH})
            blocked.add(order.id)
        if rows:
            connection.execute(insert(deliveries), rows)
        _advance(connection, feed.id, page.next)
    return bool(feeds)


def _advance(connection: Connection, event_id: int, sequence: int) -> None:
    if not connection.execute(update(cursors).where(cursors.c.event_id == event_id), {"sequence": sequence}).rowcount:
        connection.execute(insert(cursors), {"event_id": event_id, "sequence": sequence})

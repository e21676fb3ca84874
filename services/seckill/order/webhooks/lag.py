"""How far the shop is behind."""

from contextlib import suppress

from sqlalchemy import Connection, func, select, union

from seckill.order.ledger.events import recovery_of
from seckill.order.ledger.feed import read_changes
from seckill.order.ledger.schema import AnyRow, changes, orders
from seckill.order.webhooks.news import News, has_new_recovery
from seckill.order.webhooks.tables import deliveries, notices
from seckill.sale.refusals import Unavailable


def measure(connection: Connection, news: News) -> tuple[int, int | None]:
    """How many webhooks are not delivered yet, and the time of the oldest."""
    feeds = news.look(connection)  # first, so that a page on its way to the outbox is not missed
    count, times = 0, []
    for table in (deliveries, notices):
        rows, oldest_ms = connection.execute(select(func.count(), func.min(table.c.changed_ms))).one()
        count += rows
        times += [oldest_ms] if rows else []
    for feed in feeds:
        count += _untaken(connection, feed)
        with suppress(Unavailable):
            times += [change.order.updated_ms for change in read_changes(connection, feed.name, feed.taken, 1).changes]
        if has_new_recovery(feed):
            count += 1
            times.append(recovery_of(feed).finished_ms)
    return count, min(times, default=None)


def _untaken(connection: Connection, feed: AnyRow) -> int:
    if not feed.recovery:
        return int(feed.head - feed.taken)
    # A recovery skips numbers, and gives an order and its change the same one.
    numbers = union(
        *(select(t.c.sequence).where(t.c.event_id == feed.id, t.c.sequence > feed.taken) for t in (orders, changes))
    )
    return connection.execute(select(func.count()).select_from(numbers.subquery())).scalar_one()

"""Each item's counts of units, by what became of them."""

from collections import Counter
from functools import cache

from sqlalchemy import Connection, Subquery, Update, bindparam, update

from seckill.order.ledger import bulk
from seckill.order.ledger.schema import ACCOUNTS, items


def add_to_accounts(connection: Connection, event_id: int, units: dict[str, Counter[str]]) -> None:
    moved = bulk.rows([(sku, *(counts[account] for account in ACCOUNTS)) for sku, counts in units.items()])
    statement = _update_accounts(bulk.given(connection, sku=str, **dict.fromkeys(ACCOUNTS, int)))
    connection.execute(statement, {"event": event_id, **moved})


@cache
def _update_accounts(moved: Subquery) -> Update:
    added = {account: items.c[account] + moved.c[account] for account in ACCOUNTS}
    return update(items).where(items.c.event_id == bindparam("event"), items.c.sku == moved.c.sku).values(added)

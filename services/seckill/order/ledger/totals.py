"""What the ledger adds up to: for audits, and for the fence that rebuilds the gate from it."""

from collections import Counter, defaultdict
from collections.abc import Generator
from itertools import compress

from sqlalchemy import Connection, Engine, func, select, update

from seckill.order.ledger import bulk
from seckill.order.ledger.events import AnyRow, find_event, head_of, read_definition, set_guards, update_event
from seckill.order.ledger.queries import parked_details
from seckill.order.ledger.schema import ACCOUNTS, items, orders
from seckill.sale.orders import WIRE_STATES, account_of
from seckill.sale.refusals import Unavailable
from seckill.v1.ledger_pb2 import ItemTotals, SnapshotResponse, Totals

SNAPSHOT_PAGE = 2000


def _frozen_view(engine: Engine) -> Connection:
    return engine.connect().execution_options(isolation_level="REPEATABLE READ")


def _recount(connection: Connection, event: AnyRow) -> tuple[int, dict[str, Counter[str]]]:
    """The number of orders, and each item's units by account."""
    groups = (orders.c.sku, orders.c.state, orders.c.released)
    query = select(*groups, func.count(), func.sum(orders.c.quantity)).where(orders.c.event_id == event.id)
    count, units = 0, defaultdict[str, Counter[str]](Counter)
    for sku, state, released, number, quantity in connection.execute(query.group_by(*groups)):
        count += number
        units[sku][account_of(state, released)] += int(quantity)
    return count, units


def _totals(connection: Connection, event: AnyRow, *, recount: bool) -> Totals:
    totals = Totals(head=head_of(event), definition=read_definition(connection, event.name))
    if recount:
        totals.head.orders, units = _recount(connection, event)
        totals.items.extend(ItemTotals(sku=sku, **accounts) for sku, accounts in units.items())
    else:
        counters = select(items.c.sku, *(items.c[account] for account in ACCOUNTS)).where(items.c.event_id == event.id)
        totals.items.extend(ItemTotals(**row._asdict()) for row in connection.execute(counters))
    return totals


def read_totals(engine: Engine, name: str, *, recount: bool) -> Totals:
    with _frozen_view(engine) as connection:
        return _totals(connection, find_event(connection, name), recount=recount)


def seal_epoch(connection: Connection, name: str, epoch: int) -> None:
    """From here on nothing older can be stored. So the guards can fall, and the counters restart from the rows."""
    event = find_event(connection, name, lock=True)
    if event.epoch != epoch:
        raise Unavailable(f"Epoch {epoch} of {name} was overtaken by epoch {event.epoch}.")
    count, units = _recount(connection, event)
    skus = connection.scalars(select(items.c.sku).where(items.c.event_id == event.id))
    counted = bulk.given(connection, sku=str, **dict.fromkeys(ACCOUNTS, int))
    taken = counted.c.reserved + counted.c.paid + counted.c.withheld
    connection.execute(
        update(items)
        .where(items.c.event_id == event.id, items.c.sku == counted.c.sku)
        .values(stock_guard=taken, **{account: counted.c[account] for account in ACCOUNTS}),
        bulk.rows([(sku, *(units[sku][account] for account in ACCOUNTS)) for sku in skus]),
    )
    set_guards(connection, event, read_definition(connection, name).event, may_fall=True)
    update_event(connection, event.id, sealed_epoch=epoch, orders=count)


def snapshot(engine: Engine, name: str) -> Generator[SnapshotResponse]:
    with _frozen_view(engine) as connection:
        event = find_event(connection, name)
        yield SnapshotResponse(totals=_totals(connection, event, recount=False))
        c, after = orders.c, 0
        query = bulk.packed(
            engine.dialect.name, c.parked, c.id, c.sku, c.quantity, c.state, c.accepted_ms, c.expires_ms, c.price
        )
        query = query.where(c.event_id == event.id).order_by(c.sequence)
        while after < event.sequence:
            page = bulk.unpacked(connection.execute(query.where(c.sequence.between(after + 1, after + SNAPSHOT_PAGE))))
            after += SNAPSHOT_PAGE
            if not page:
                continue
            parked, ids, skus, quantities, states, accepted, expires, prices = zip(*page, strict=True)
            if any(parked):
                details = parked_details(connection, event.id, list(compress(ids, parked)))
                prices = tuple(
                    details[id].price if id in details else price for id, price in zip(ids, prices, strict=True)
                )
            yield SnapshotResponse(
                ids=ids,
                skus=skus,
                quantities=quantities,
                states=[WIRE_STATES[state] for state in states],
                accepted_ms=accepted,
                expires_ms=expires,
                prices=prices,
            )

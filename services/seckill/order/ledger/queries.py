"""Reading orders."""

from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

from sqlalchemy import Connection, Select, Subquery, select

from seckill.order.ledger import bulk
from seckill.order.ledger.events import find_event
from seckill.order.ledger.records import QueuedOrder, read_record
from seckill.order.ledger.schema import AnyRow, bucket_of, dead_letters, events, orders, payments
from seckill.sale.ids import buyer_hash, is_order_id
from seckill.sale.orders import DEFAULT_PAGE, WIRE_STATES, price_of
from seckill.sale.refusals import Code, Refusal
from seckill.sale.views import STATE_NAMES
from seckill.v1.order_pb2 import ListOrdersRequest, ListOrdersResponse
from seckill.v1.sale_pb2 import Order

MAX_PAGE = 1000
MAX_CURSOR = 2**62
SEQUENCE, _ID, _PARKED = 0, 1, 9
"""Places in a whole row."""


def page_size(limit: int, after: int) -> int:
    if limit > MAX_PAGE:
        raise Refusal(Code.BAD_REQUEST, f"A page has at most {MAX_PAGE} entries.")
    if after > MAX_CURSOR:
        raise Refusal(Code.BAD_REQUEST, "The cursor is not one that this API gave.")
    return limit or DEFAULT_PAGE


@cache
def whole_rows(dialect: str) -> Select[str]:
    """For `bulk.unpacked`, and then `orders_of`."""
    return bulk.packed(dialect, *(column for column in orders.c if column.name not in ("event_id", "bucket")))


def following(query: Select[str], event_id: int, after: int, limit: int) -> Select[str]:
    """Narrows a query to the event's next orders. A recovery leaves a gap in their numbers."""
    in_page = query.where(orders.c.event_id == event_id, orders.c.sequence > after)
    return in_page.order_by(orders.c.sequence).limit(limit).with_hint(orders, "FORCE INDEX (PRIMARY)", "mysql")


def by_id(connection: Connection, query: Select[str]) -> Select[str]:
    """Narrows a query that was built once. Execute with rows of bucket and id."""
    return _by_id(bulk.given(connection, bucket=int, id=str), query)


@cache
def _by_id(given: Subquery, query: Select[str]) -> Select[str]:
    match = (orders.c.bucket == given.c.bucket) & (orders.c.id == given.c.id)
    return bulk.probing(query.join_from(given, orders, match), orders, "orders_by_id")


def find_orders(connection: Connection, event: AnyRow, ids: Iterable[str]) -> dict[str, Order]:
    if not (wanted := [(bucket_of(event.id, id), id) for id in set(ids) if is_order_id(id)]):
        return {}
    found = connection.execute(by_id(connection, whole_rows(connection.dialect.name)), bulk.rows(wanted))
    return {order.id: order for order in orders_of(connection, event, bulk.unpacked(found))}


def look_up_orders(connection: Connection, name: str, ids: Iterable[str]) -> dict[str, Order]:
    return find_orders(connection, find_event(connection, name), ids)


def parked_details(connection: Connection, event_id: int, ids: Collection[str]) -> dict[str, QueuedOrder]:
    """What the rows of parked orders leave out."""
    if not ids:
        return {}
    letters = select(events.c.name, dead_letters.c.record).where(
        events.c.id == event_id, dead_letters.c.event_id == event_id, dead_letters.c.id.in_(ids)
    )
    letters = letters.join_from(dead_letters, events, events.c.id == dead_letters.c.event_id)
    found = (order for name, record in connection.execute(letters) for order in read_record(name, record))
    return {order.id: order for order in found if isinstance(order, QueuedOrder)}


def orders_of(connection: Connection, event: AnyRow, rows: list[list[Any]]) -> list[Order]:
    details = parked_details(connection, event.id, [row[_ID] for row in rows if row[_PARKED]])
    name, found = event.name, []
    for (
        _, id, buyer, sku, quantity, price, state, version, released, _,
        reference, flags, accepted_ms, expires_ms, updated_ms, trace_id, recovered,
    ) in rows:  # fmt: skip
        if whole := details.get(id):
            buyer, price, trace_id = whole.buyer, whole.price, whole.trace_id
        found.append(
            Order(
                id=id,
                event=name,
                buyer=buyer,
                sku=sku,
                quantity=quantity,
                state=WIRE_STATES[state],
                version=version,
                price=price_of(price) if price else None,
                accepted_ms=accepted_ms,
                expires_ms=expires_ms,
                updated_ms=updated_ms,
                trace_id=trace_id,
                payment_reference=reference,
                flags=flags.split(),
                released=bool(released),
                recovered=bool(recovered),
            )
        )
    return found


def list_orders(connection: Connection, request: ListOrdersRequest) -> ListOrdersResponse:
    limit, event = page_size(request.limit, request.after), find_event(connection, request.event)
    if "\0" in request.sku + request.payment_reference:
        return ListOrdersResponse()
    query = whole_rows(connection.dialect.name).where(orders.c.sequence > request.after)
    if request.buyer:
        prefix = buyer_hash(event.name, request.buyer)
        query = query.where(orders.c.bucket == bucket_of(event.id, prefix), orders.c.id.startswith(prefix))
    if request.payment_reference:
        paid = select(payments.c.order_id).where(payments.c.reference == request.payment_reference)
        ids = connection.scalars(paid).all()
        query = query.where(orders.c.bucket.in_({bucket_of(event.id, id) for id in ids}), orders.c.id.in_(ids))
    if not request.buyer and not request.payment_reference:
        query = query.where(orders.c.event_id == event.id)
    if request.sku:
        query = query.where(orders.c.sku == request.sku)
    if request.state:
        query = query.where(orders.c.state == STATE_NAMES.get(request.state, ""))
    if request.flagged:
        query = query.where(orders.c.flags != "")
    rows = bulk.unpacked(connection.execute(query.order_by(orders.c.sequence).limit(limit + 1)))
    following = rows[limit - 1][SEQUENCE] if len(rows) > limit else 0
    return ListOrdersResponse(orders=orders_of(connection, event, rows[:limit]), next=following)

"""Storing queued orders: the one function that workers, drains and parking all go through."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, case, false, func, insert, literal, select, update

from seckill.order import bulk
from seckill.order.events import AnyRow, find_event, now_ms, update_event
from seckill.order.queries import select_by_id
from seckill.order.records import QueuedOrder
from seckill.order.schema import ACCOUNTS, bucket_of, holds, items, orders
from seckill.sale.ids import BUYER_HASH_LENGTH, is_order_id
from seckill.sale.orders import LIVE_STATES, State

# Under a write cap a transaction takes a fifth of a second's allowance, so that the database sees an even flow.
CAPPED_TRANSACTIONS_PER_SECOND = 5
# It looks at this many at least, so as to get quickly past orders that were delivered twice.
CAPPED_LOOKAHEAD = 100


class GuardRefused(Exception):
    """The gate granted what the ledger must not hold."""


@dataclass(frozen=True)
class Stored:
    orders: Sequence[QueuedOrder]
    deferred: Sequence[QueuedOrder] = ()
    """Held back by the write cap, for `wait_s`."""
    wait_s: float = 0
    refused: Sequence[tuple[QueuedOrder, GuardRefused]] = ()


def store(
    connection: Connection, name: str, queued: Sequence[QueuedOrder], *, capped: bool, parked: bool = False
) -> Stored:
    """Idempotent. A parked order's row leaves out the text that may have made it fail."""
    event = find_event(connection, name, lock=True)
    # The sale is closed while a fence waits for the backlog, so the cap gives way.
    cap = event.writes_per_second if capped and event.epoch == event.sealed_epoch else 0
    now_us = time.time_ns() // 1000
    if cap and event.write_after_us > now_us:
        return Stored((), queued, min(1, (event.write_after_us - now_us) / 1e6))

    deferred: Sequence[QueuedOrder] = ()
    if cap:
        quota = max(1, cap // CAPPED_TRANSACTIONS_PER_SECOND)
        looked_at = max(quota, CAPPED_LOOKAHEAD)
        queued, deferred = queued[:looked_at], queued[looked_at:]

    fresh = {order.id: order for order in queued if order.epoch >= event.sealed_epoch}
    if not all(is_order_id(order.id) and order.quantity > 0 for order in fresh.values()):
        raise GuardRefused("The order has no valid id or quantity.")
    buckets = {id: bucket_of(event.id, id) for id in fresh}
    holdings = _holdings(connection, set(buckets.values()))
    known_buyers = {buyer for buyer, _ in holdings}
    if seen := [(buckets[id], id) for id in fresh if id[:BUYER_HASH_LENGTH] in known_buyers]:
        for id in connection.scalars(select_by_id(connection, orders.c.id), bulk.rows(seen)):
            del fresh[id]
    new = list(fresh.values())
    if cap:
        new, deferred = new[:quota], [*new[quota:], *deferred]
    units, refused = _check_guards(connection, event, new, holdings) if new else ({}, [])
    if refused:
        unwanted = {order.id for order, _ in refused}
        new = [order for order in new if order.id not in unwanted]
    if not new:
        return Stored((), deferred, 0, refused)

    add_to_accounts(connection, event.id, {sku: Counter(reserved=count) for sku, count in units.items()})
    _insert(connection, event, new, buckets, parked=parked)
    pause_us = len(new) * 1_000_000 // cap if cap else 0
    counts = {"sequence": event.sequence + len(new), "orders": event.orders + len(new)}
    update_event(connection, event.id, write_after_us=now_us + pause_us if cap else event.write_after_us, **counts)
    return Stored(new, deferred, max(0, (now_us + pause_us) / 1e6 - time.time()), refused)


def _holdings(connection: Connection, buckets: set[int]) -> dict[tuple[str, str], int]:
    """Live units by buyer's hash and SKU. A pair whose orders are all over is there too, with none."""
    given = bulk.given(connection, bucket=int)
    buyer = func.substr(orders.c.id, 1, BUYER_HASH_LENGTH).label("buyer_hash")
    live = func.sum(case((orders.c.state.in_([state.value for state in LIVE_STATES]), orders.c.quantity), else_=0))
    query = select(buyer, orders.c.sku, live).join_from(given, orders, orders.c.bucket == given.c.bucket)
    query = bulk.probing(query.group_by(buyer, orders.c.sku), orders, "orders_by_id")
    found = connection.execute(query, bulk.rows([(bucket,) for bucket in buckets]))
    return {(buyer_hash, sku): int(units) for buyer_hash, sku, units in found}


def _check_guards(
    connection: Connection, event: AnyRow, new: Sequence[QueuedOrder], holdings: dict[tuple[str, str], int]
) -> tuple[dict[str, int], list[tuple[QueuedOrder, GuardRefused]]]:
    """The units to add by SKU, and the orders to leave out. The table's own constraint checks the stock again."""
    room = items.c.stock_guard - items.c.reserved - items.c.paid - items.c.withheld
    query = select(items.c.sku, room, items.c.limit_guard).where(items.c.event_id == event.id)
    found = connection.execute(query.where(items.c.sku.in_({order.sku for order in new})))
    guards = {sku: (left, item_limit) for sku, left, item_limit in found}
    of_buyer: dict[str, int] = {}
    for (buyer, _), count in holdings.items():
        of_buyer[buyer] = of_buyer.get(buyer, 0) + count
    units, refused, event_limit = dict.fromkeys(guards, 0), [], event.limit_guard
    for order in new:
        buyer, sku, quantity = order.id[:BUYER_HASH_LENGTH], order.sku, order.quantity
        left, item_limit = guards.get(sku, (0, event_limit))
        in_all, of_item = of_buyer.get(buyer, 0) + quantity, holdings.get((buyer, sku), 0) + quantity
        if in_all > event_limit or of_item > item_limit:
            refused.append((order, GuardRefused("The order would take its buyer past a limit.")))
        elif units.get(sku, 0) + quantity > left:
            refused.append((order, GuardRefused(f"The order would take {sku!r} past its stock.")))
        else:
            units[sku] += quantity
            of_buyer[buyer], holdings[buyer, sku] = in_all, of_item
    return units, refused


def add_to_accounts(connection: Connection, event_id: int, units: dict[str, Counter[str]]) -> None:
    moved = bulk.given(connection, sku=str, **dict.fromkeys(ACCOUNTS, int))
    connection.execute(
        update(items)
        .where(items.c.event_id == event_id, items.c.sku == moved.c.sku)
        .values({account: items.c[account] + moved.c[account] for account in ACCOUNTS}),
        bulk.rows([(sku, *(counts[account] for account in ACCOUNTS)) for sku, counts in units.items()]),
    )


def _insert(
    connection: Connection, event: AnyRow, new: Sequence[QueuedOrder], buckets: dict[str, int], *, parked: bool
) -> None:
    essentials = {"bucket": int, "id": str, "sku": str, "quantity": int, "accepted_ms": int, "expires_ms": int}
    given = bulk.given(connection, **essentials, buyer=str, price=str, trace_id=str)
    values = {name: column for name, column in given.c.items() if name != "place"} | {
        "event_id": literal(event.id),
        "sequence": given.c.place + bindparam("head", event.sequence, type_=orders.c.sequence.type),
        "state": literal(State.RESERVED.value),
        "version": literal(1),
        "released": false(),
        "parked": literal(parked),
        "payment_reference": literal(""),
        "flags": literal(""),
        "updated_ms": literal(now_ms()),
    }
    rows = [
        (buckets[o.id], o.id, o.sku, o.quantity, o.accepted_ms, o.expires_ms, o.buyer, o.price, o.trace_id) for o in new
    ]
    if parked:
        rows = [(*row[:-3], "", "", "") for row in rows]
    connection.execute(insert(orders).from_select(list(values), select(*values.values())), bulk.rows(rows))
    if any(order.expires_ms for order in new):
        with_holds = select(orders.c.expires_ms, orders.c.event_id, orders.c.id).where(
            orders.c.event_id == event.id, orders.c.sequence > event.sequence, orders.c.expires_ms > 0
        )
        connection.execute(insert(holds).from_select(["due_ms", "event_id", "order_id"], with_holds))

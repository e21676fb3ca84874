"""Events in the ledger: their definitions, their guards and their epochs."""

import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, insert, select, update
from sqlalchemy.exc import IntegrityError

from seckill.order.ledger import bulk
from seckill.order.ledger.schema import ACCOUNTS, TAKEN, events, items
from seckill.sale.ids import MAX_QUANTITY, MAX_SKU_LENGTH, is_event_name
from seckill.sale.orders import is_amount, is_currency
from seckill.sale.refusals import Code, Refusal, Unavailable
from seckill.v1.ledger_pb2 import DefineRequest, DefineResponse, Head
from seckill.v1.sale_pb2 import LIFECYCLE_ACTIVE, LIFECYCLE_PURGED, LIFECYCLE_RETIRED, Definition, Event

AnyRow = Row[*tuple[Any, ...]]

# A definition can be large, and storing orders has no use for it.
_WITHOUT_DEFINITION = [column for column in events.c if column.name != "definition"]
# Building a statement costs more than running it, so those that every transaction needs are built once.
_BY_NAME = select(*_WITHOUT_DEFINITION).where(events.c.name == bindparam("name"))
_LOCKED_BY_NAME = _BY_NAME.with_for_update()
_UPDATE = update(events).where(events.c.id == bindparam("event_id"))


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def find_event(connection: Connection, name: str, *, lock: bool = False) -> AnyRow:
    query = _LOCKED_BY_NAME if lock else _BY_NAME
    row = connection.execute(query, {"name": name}).first() if is_event_name(name) else None
    if row is None:
        raise Refusal(Code.NOT_FOUND, "There is no such event.")
    return row


def update_event(connection: Connection, event_id: int, **values: object) -> None:
    connection.execute(_UPDATE, {"event_id": event_id, **values})


def read_definition(connection: Connection, name: str) -> Definition:
    row = connection.execute(select(events).where(events.c.name == name)).first()
    if row is None:
        raise Refusal(Code.NOT_FOUND, "There is no such event.")
    event = Event.FromString(row.definition)
    return Definition(event=event, revision=row.revision, halted=row.halted, lifecycle=row.lifecycle)


def head_of(row: AnyRow) -> Head:
    return Head(
        event=row.name,
        revision=row.revision,
        lifecycle=row.lifecycle,
        epoch=row.epoch,
        orders=row.orders,
        transition=row.transition,
        dead_letters=row.dead_letters,
    )


def list_events(connection: Connection, *, skip_retired: bool = False) -> Sequence[AnyRow]:
    bound = LIFECYCLE_RETIRED if skip_retired else LIFECYCLE_PURGED
    return connection.execute(select(*_WITHOUT_DEFINITION).where(events.c.lifecycle < bound)).all()


def define(connection: Connection, request: DefineRequest) -> DefineResponse:
    """Numbers a new revision if the request changes anything. What was sold is never touched."""
    if request.HasField("event"):
        _check(request.name, request.event)
        _create_if_absent(connection, request.name)
    row = find_event(connection, request.name, lock=True)
    before = read_definition(connection, request.name)
    after = Definition()
    after.CopyFrom(before)
    if request.HasField("event"):
        after.event.CopyFrom(request.event)
        after.lifecycle = LIFECYCLE_ACTIVE
    elif request.HasField("halted"):
        after.halted = request.halted
    elif request.lifecycle == before.lifecycle + 1:
        after.lifecycle = request.lifecycle
    if after != before:
        after.revision += 1
        update_event(
            connection,
            row.id,
            definition=after.event.SerializeToString(),
            revision=after.revision,
            halted=after.halted,
            lifecycle=after.lifecycle,
            writes_per_second=after.event.writes_per_second,
        )
        set_guards(connection, row, after.event, may_fall=False)
    return DefineResponse(definition=after, resumed=before.lifecycle != after.lifecycle == LIFECYCLE_ACTIVE)


def _check(name: str, event: Event) -> None:
    """The CRD explains these to its users. This is for callers of the API, who could otherwise break the ledger."""
    skus = [item.sku for item in event.items]
    prices = [item.price for item in event.items if item.HasField("price")]
    faults = {
        "its name must be a Kubernetes name": name != event.name or not is_event_name(name),
        "it needs items with distinct SKUs": not skus or len(set(skus)) < len(skus),
        f"a SKU has 1 to {MAX_SKU_LENGTH} characters": not all(0 < len(sku) <= MAX_SKU_LENGTH for sku in skus),
        f"a stock is at most {MAX_QUANTITY}": any(item.stock > MAX_QUANTITY for item in event.items),
        "a price needs a decimal and a currency": not all(
            is_amount(price.amount) and is_currency(price.currency) for price in prices
        ),
        "it needs a limit per buyer and partitions": not event.limit_per_buyer or not event.partitions,
    }
    if broken := [rule for rule, is_broken in faults.items() if is_broken]:
        raise Refusal(Code.BAD_REQUEST, f"The event is invalid: {'; '.join(broken)}.")


def _create_if_absent(connection: Connection, name: str) -> None:
    if connection.scalar(select(events.c.id).where(events.c.name == name)):
        return
    blank: dict[str, object] = {column.name: 0 for column in events.c if not column.primary_key}
    blank |= {"name": name, "definition": b"", "halted": False, "lifecycle": LIFECYCLE_ACTIVE}
    try:
        connection.execute(insert(events), blank)
    except IntegrityError as error:
        raise Unavailable("Another call is creating this event.") from error


def set_guards(connection: Connection, row: AnyRow, event: Event, *, may_fall: bool) -> None:
    """A guard falls only at a fence. Until then a queued order may rely on the figure that it was granted under."""
    known = {item.sku: item for item in connection.execute(select(items).where(items.c.event_id == row.id))}
    wanted = {item.sku: (item.stock, item.limit_per_buyer or MAX_QUANTITY) for item in event.items}
    zeros = dict.fromkeys(("stock_guard", "limit_guard", *ACCOUNTS), 0)
    if new := [{"event_id": row.id, "sku": sku, **zeros} for sku in wanted if sku not in known]:
        connection.execute(insert(items), new)
    guards = bulk.given(connection, sku=str, stock=int, most=int)
    connection.execute(
        update(items)
        .where(items.c.event_id == row.id, items.c.sku == guards.c.sku)
        .values(
            stock_guard=func.greatest(guards.c.stock, TAKEN if may_fall else items.c.stock_guard),
            limit_guard=func.greatest(guards.c.most, 0 if may_fall else items.c.limit_guard),
        ),
        bulk.rows([(sku, *wanted.get(sku, (0, 0))) for sku in known.keys() | wanted.keys()]),
    )
    update_event(connection, row.id, limit_guard=max(event.limit_per_buyer, 0 if may_fall else row.limit_guard))


def begin_epoch(connection: Connection, name: str, above: int) -> int:
    row = find_event(connection, name, lock=True)
    if row.lifecycle == LIFECYCLE_PURGED:
        raise Refusal(Code.NOT_FOUND, "The event has been deleted.")
    epoch: int = max(row.epoch, above) + 1
    update_event(connection, row.id, epoch=epoch)
    return epoch

"""The shapes of what goes into the gate's scripts and comes out of them."""

from typing import Any

import msgspec
from msgspec import Struct

from seckill.sale.orders import price_of
from seckill.v1.sale_pb2 import Definition, Order


class Batch(Struct):
    """What purchase.lua decides on."""

    ids: list[str]
    skus: list[str]
    quantities: list[int]
    event_tokens: list[bool]
    may_publish: bool
    wants_lease: bool


class AttemptDetails(Struct):
    """The rest of a batch, which the script keeps in the outbox without reading it."""

    buyers: list[str]
    trace_ids: list[str]


class Grant(Struct):
    epoch: int
    batch: int
    accepted_ms: int
    expires_ms: int
    winners: list[int]
    """Places in the batch."""
    prices: list[tuple[str, str]]


class Winners(Struct, array_like=True):
    """An entry of the outbox."""

    grant: Grant
    batch: Batch
    details: AttemptDetails


class Decision(Struct):
    outcomes: list[int]
    notes: list[tuple[int, Any]]
    grant: Grant
    awaited: list[tuple[int, int]]
    """Repeats whose order is still in the outbox: their place, and the number of the batch that won it."""
    replicated: bool
    leased: list[str]
    lease_ms: int
    orders: int


class GateStatus(Struct):
    epoch: int
    revision: int
    transition: int
    orders: int
    unsettled: int
    stale: list[int]
    replicated: bool
    now_ms: int
    selling: bool


class ItemCounts(Struct):
    """Units. `granted` and `released` only ever rise; `final` are paid or withheld."""

    stock: int = 0
    available: int = 0
    granted: int = 0
    released: int = 0
    final: int = 0


class GateView(Struct):
    status: GateStatus
    definition: Definition
    items: dict[str, ItemCounts]


def order_of(event: str, id: str, entry: list[Any]) -> Order:
    sku, quantity, state, accepted_ms, expires_ms, price, *_ = entry
    return Order(
        id=id,
        event=event,
        sku=sku,
        quantity=quantity,
        state=state,
        price=price_of(price),
        accepted_ms=accepted_ms,
        expires_ms=expires_ms,
        updated_ms=accepted_ms,
    )


encode = msgspec.msgpack.encode
decode = msgspec.msgpack.decode

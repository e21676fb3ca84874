"""The JSON of an order and of a change, which the HTTP APIs, the WebSocket and the webhooks share."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache

import msgspec

from seckill.v1.sale_pb2 import Change, Money, Order, OrderState

STATE_NAMES = {number: name.removeprefix("ORDER_STATE_").lower() for name, number in OrderState.items() if number}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

to_json = msgspec.json.Encoder().encode


class MoneyView(msgspec.Struct, gc=False):
    amount: str
    currency: str


class OrderView(msgspec.Struct, rename="camel", gc=False):
    id: str
    state: str
    event: str
    buyer: str
    sku: str
    quantity: int
    price: MoneyView | None
    accepted_at: str | None
    expires_at: str | None
    updated_at: str | None
    trace_id: str | None
    version: int = 0
    payment_reference: str | None = None
    flags: tuple[str, ...] = ()
    released: bool = False


class ChangeView(msgspec.Struct, rename="camel", gc=False):
    sequence: int
    kind: str
    order: OrderView
    trace_id: str | None


@lru_cache(maxsize=1024)  # the orders of a batch share their times
def time_view(unix_ms: int) -> str | None:
    """RFC 3339, in UTC. Zero is no time."""
    if not unix_ms:
        return None
    return (_EPOCH + timedelta(milliseconds=unix_ms)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def money_view(money: Money) -> MoneyView | None:
    return MoneyView(money.amount, money.currency) if money.amount else None


def order_view(order: Order) -> OrderView:
    return OrderView(
        id=order.id,
        state=STATE_NAMES[order.state],
        event=order.event,
        buyer=order.buyer,
        sku=order.sku,
        quantity=order.quantity,
        price=money_view(order.price),
        accepted_at=time_view(order.accepted_ms),
        expires_at=time_view(order.expires_ms),
        updated_at=time_view(order.updated_ms or order.accepted_ms),
        trace_id=order.trace_id or None,
        version=order.version,
        payment_reference=order.payment_reference or None,
        flags=tuple(order.flags),
        released=order.released,
    )


def change_view(change: Change) -> ChangeView:
    return ChangeView(change.sequence, change.kind, order_view(change.order), change.trace_id or None)

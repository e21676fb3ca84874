"""The life of a stored order. Each rule takes an order's status and gives the next, which may be the same."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import StrEnum

from seckill.sale.refusals import Code, Refusal
from seckill.v1.order_pb2 import CancelOrderRequest, PayOrderRequest, RefundOrderRequest
from seckill.v1.sale_pb2 import Money, OrderState

ChangeRequest = PayOrderRequest | CancelOrderRequest | RefundOrderRequest

DEFAULT_PAGE = 100
MAX_REFERENCE_LENGTH = 128
is_amount = re.compile(r"[0-9]{1,24}(\.[0-9]{1,8})?").fullmatch
is_currency = re.compile(r"[A-Za-z]{3}").fullmatch


class State(StrEnum):
    RESERVED = "reserved"
    PAID = "paid"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    REFUND_DUE = "refund_due"
    REFUNDED = "refunded"


class Flag(StrEnum):
    AMOUNT_MISMATCH = "amount_mismatch"
    SECOND_PAYMENT = "second_payment"


LIVE_STATES = (State.RESERVED, State.PAID)
"""The states that count against a buyer's limits."""

WIRE_STATES: dict[str, "OrderState.ValueType"] = {s: OrderState.Value(f"ORDER_STATE_{s.name}") for s in State}


@dataclass(frozen=True, slots=True)
class OrderStatus:
    state: State
    released: bool = False
    """The units have gone back to the sale. It is never undone, so they go back once."""
    reference: str = ""
    flags: frozenset[str] = frozenset()


def account_of(state: str, released: bool) -> str:
    """The item's counter that holds the units of such an order."""
    if released:
        return "released"
    return "withheld" if state == State.REFUNDED else state


def pay(order: OrderStatus, reference: str, *, amount_matches: bool) -> tuple[OrderStatus, Flag | None]:
    """For a reference that is new to this order. A flagged payment is money to return, and pays for nothing."""
    if order.state in (State.CANCELLED, State.EXPIRED):
        # Its units may have been sold again, and only the gate grants units.
        order = replace(order, state=State.REFUND_DUE, reference=reference)
        flag = None if amount_matches else Flag.AMOUNT_MISMATCH
    elif order.state != State.RESERVED:
        flag = Flag.SECOND_PAYMENT
    elif amount_matches:
        order, flag = replace(order, state=State.PAID, reference=reference), None
    else:
        flag = Flag.AMOUNT_MISMATCH
    return (replace(order, flags=order.flags | {flag.value}) if flag else order), flag


def cancel(order: OrderStatus) -> OrderStatus:
    if order.state == State.RESERVED:
        return replace(order, state=State.CANCELLED, released=True)
    if order.state in (State.CANCELLED, State.EXPIRED):
        return order
    raise Refusal(Code.WRONG_STATE, f"The order is {order.state}. Only an unpaid order can be cancelled.")


def expire(order: OrderStatus) -> OrderStatus:
    return replace(order, state=State.EXPIRED, released=True) if order.state == State.RESERVED else order


def refund(order: OrderStatus, *, restock: bool) -> OrderStatus:
    if order.state in (State.PAID, State.REFUND_DUE, State.REFUNDED):
        return replace(order, state=State.REFUNDED, released=order.released or restock)
    raise Refusal(Code.WRONG_STATE, f"The order is {order.state}. Only an order with a payment can be refunded.")


def price_text(price: Money) -> str:
    """How Redis, the broker and the ledger carry a price; empty for none."""
    return f"{price.amount} {price.currency}" if price.amount else ""


def price_of(text: str) -> Money | None:
    amount, _, currency = text.partition(" ")
    return Money(amount=amount, currency=currency) if text else None


def covers(paid: Money | None, price: Money | None, quantity: int) -> bool:
    """True too if the payment states no amount, or the order has no price."""
    if paid is None or price is None:
        return True
    same_currency = paid.currency.upper() in ("", price.currency)
    return same_currency and Decimal(paid.amount) == Decimal(price.amount) * quantity

"""The gate's scripts and the ledger, step by step beside a plain model of a sale."""

import random
import time
from dataclasses import dataclass

import grpc
import pytest

from seckill.v1.sale_pb2 import Item
from tests.support.backend import outcome_names, refusal, state_name

SKUS = ["s", "S", "鞋"]
BUYERS = ["ann", "Ann", "ann ", "änn", "bo", "cy", "di"]
KEYS = [f"{n}{tail}" for n in range(6) for tail in ("e", "E", "e ", "é")]


@dataclass
class Order:
    id: str
    buyer: str
    sku: str
    quantity: int
    state: str = "reserved"
    released: bool = False


class Model:
    def __init__(self, event):
        self.event, self.orders = event, {}

    def units(self, belongs):
        return sum(order.quantity for order in self.orders.values() if belongs(order))

    def buy(self, buyer, key, sku, quantity, id):
        if earlier := self.orders.get((buyer, key)):
            assert earlier.id == id
            return "repeated" if (earlier.sku, earlier.quantity) == (sku, quantity) else "key_reused"
        item = next((item for item in self.event.items if item.sku == sku), None)
        if item is None:
            return "not_found"
        if self.event.paused:
            return "paused"
        live = [o for o in self.orders.values() if o.buyer == buyer and o.state in ("reserved", "paid")]
        if sum(o.quantity for o in live) + quantity > self.event.limit_per_buyer:
            return "limit_reached"
        if item.limit_per_buyer and sum(o.quantity for o in live if o.sku == sku) + quantity > item.limit_per_buyer:
            return "limit_reached"
        if self.units(lambda o: o.sku == sku and not o.released) + quantity > item.stock:
            return "sold_out"
        self.orders[buyer, key] = Order(id, buyer, sku, quantity)
        return "accepted"

    def change(self, order, action):
        """The order's next state, or None if the action is refused."""
        state = {
            ("pay", "reserved"): "paid",
            ("pay", "cancelled"): "refund_due",
            ("cancel", "reserved"): "cancelled",
            ("cancel", "cancelled"): "cancelled",
        }.get((action, order.state), order.state if action == "pay" else None)
        if action in ("refund", "restock") and order.state in ("paid", "refund_due", "refunded"):
            state = "refunded"
        if state:
            order.state, order.released = state, order.released or action in ("cancel", "restock")
        return state


def edit(event, rng):
    event.limit_per_buyer, event.paused = rng.randint(1, 8), rng.random() < 0.1
    del event.items[:]
    for sku in rng.sample(SKUS, rng.choice([2, 3, 3])):
        event.items.append(Item(sku=sku, stock=rng.randint(0, 25), limit_per_buyer=rng.choice([0, 0, 2, 4])))


def buy(sale, model, rng):
    attempts = [
        (rng.choice(BUYERS), rng.choice(KEYS), rng.choice(SKUS), rng.choice([1, 1, 1, 2, 3]))
        for _ in range(rng.randint(1, 8))
    ]
    response = sale.attempt(attempts)
    expected = [model.buy(*attempt, id) for attempt, id in zip(attempts, response.order_ids, strict=True)]
    assert outcome_names(response) == expected, attempts


def change(sale, model, rng):
    order, action = (
        rng.choice(list(model.orders.values())),
        rng.choice(["pay", "pay", "cancel", "cancel", "refund", "restock"]),
    )
    calls = {
        "pay": lambda: sale.pay(order.id, f"r{rng.randint(0, 1)}").order,
        "cancel": lambda: sale.cancel(order.id),
        "refund": lambda: sale.refund(order.id, restock=False),
        "restock": lambda: sale.refund(order.id, restock=True),
    }
    try:
        state = state_name(calls[action]())
    except grpc.RpcError as error:
        assert refusal(error) == "wrong_state", error
        state = None
    assert state == model.change(order, action)


def assert_same_books(sale, model):
    report = sale.audit()
    assert report.balanced, report
    stocks = {item.sku: item.stock for item in model.event.items}
    for item in report.items:
        mine = [order for order in model.orders.values() if order.sku == item.sku and not order.released]
        units = {state: sum(o.quantity for o in mine if o.state == state) for state in ("reserved", "paid", "refunded")}
        assert (item.queued + item.reserved, item.paid, item.withheld) == tuple(units.values())
        assert item.available - item.excess == stocks.get(item.sku, 0) - sum(units.values())


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))])
def test_the_gate_and_the_ledger_agree_with_a_plain_model(backend, seed):
    rng = random.Random(seed)
    sale = backend.sale(items=[{"sku": sku, "stock": 12} for sku in SKUS], limit_per_buyer=4)
    model = Model(sale.event)
    for _ in range(60):
        step = rng.random()
        if step < 0.45 or not model.orders:
            buy(sale, model, rng)
            continue
        if step < 0.85:
            change(sale, model, rng)
        elif step < 0.97:
            edit(sale.event, rng)
        else:
            sale.lose_redis()
        sale.apply()
        if step >= 0.97:
            time.sleep(0.55)  # a rebuilt gate sells only once every earlier lease has lapsed
        assert_same_books(sale, model)

    sale.drain()
    assert_same_books(sale, model)
    expected = {o.id: (o.buyer, o.sku, str(o.quantity), o.state) for o in model.orders.values()}
    assert {r["id"]: (r["buyer"], r["sku"], r["quantity"], r["state"]) for r in sale.rows()} == expected
    feed = sale.changes(limit=7)
    assert [change.sequence for change in feed] == list(range(1, len(feed) + 1))
    for order in model.orders.values():
        history = [change.order for change in feed if change.order.id == order.id]
        assert [then.version for then in history] == list(range(1, len(history) + 1))
        assert (state_name(history[-1]), history[-1].released) == (order.state, order.released)
    assert not sale.dead_letters()


@pytest.mark.parametrize("seed", [1, 2, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 20))])
def test_a_ledger_that_loses_any_span_of_a_sale_ends_as_the_model_does(backend, seed):
    rng = random.Random(seed)
    sale = backend.sale(items=[{"sku": sku, "stock": 12} for sku in SKUS], limit_per_buyer=4)
    model, began_ms = Model(sale.event), 0

    def play(steps):
        for _ in range(steps):
            step = rng.random()
            if step < 0.4 or not model.orders:
                buy(sale, model, rng)
                continue
            change(sale, model, rng) if step < 0.85 else edit(sale.event, rng)
            if step > 0.98:
                sale.lose_redis()
            sale.apply()
            time.sleep(0.55 if step > 0.98 else 0)

    def statuses():
        sale.drain()
        fields = ("buyer", "sku", "quantity", "state", "payment_reference", "flags", "accepted_at")
        return {row["id"]: [row[field] for field in fields] for row in sale.rows()}

    for _ in range(2):
        play(rng.randint(0, 15))
        restore = sale.back_up()
        play(25)
        sale.event.hold_ms += 3_600_000
        sale.apply()
        before, cursor = statuses(), sale.head().sequence
        versions = {change.order.id: change.order.version for change in sale.changes()}
        restore()
        recovery = sale.recovery(after_ms=began_ms)
        began_ms = recovery.began_ms
        assert not recovery.incomplete
        assert (statuses(), sale.view().definition.event) == (before, sale.event)
        for news in (change for change in sale.changes(limit=7) if change.sequence > cursor):
            assert news.order.recovered
            assert news.order.version > versions[news.order.id] or news.kind == "reserved"
        assert_same_books(sale, model)
        time.sleep(0.55)
    assert not sale.dead_letters()

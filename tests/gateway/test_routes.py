"""Reads, the shop's port and CORS, when the services behind the gateway fail in chosen ways."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3
from hypothesis import given, settings
from hypothesis import strategies as st

from seckill.gateway.clients.microcache import MicroCache
from seckill.gateway.http.cors import Cors
from seckill.gateway.purchase.leases import Leases
from seckill.sale import ids
from seckill.sale.refusals import Unavailable
from seckill.v1 import inventory_pb2 as gate
from seckill.v1 import order_pb2 as ledger
from seckill.v1.sale_pb2 import ORDER_STATE_QUEUED, ORDER_STATE_RESERVED, Order
from tests.gateway.scripted import assert_problem, refuse

FIRST, SECOND = (ids.order_id("drop", "ann", key) for key in "12")


def down(_, context):
    refuse(context, "unavailable", "The store at 10.0.0.1 is down.")


def in_gate(*order_ids):
    return lambda *_: gate.FindOrdersResponse(orders=[Order(id=each, state=ORDER_STATE_QUEUED) for each in order_ids])


def test_an_order_that_only_the_gate_knows_is_queued(gateway, services):
    assert_problem(gateway.as_buyer(f"/v1/events/drop/orders/{FIRST}"), 404, "not_found")
    services.script["FindOrders"] = in_gate(FIRST)
    order = gateway.as_buyer(f"/v1/events/drop/orders/{FIRST}").json()
    assert (order["state"], order["buyer"], order["event"]) == ("queued", "ann", "drop")


@pytest.mark.parametrize("method", ["LookUpOrders", "FindOrders"])
def test_an_order_is_never_called_missing_on_a_guess(gateway, services, method):
    services.script[method] = down
    answer = gateway.as_buyer(f"/v1/events/drop/orders/{FIRST}")
    assert_problem(answer, 503, "unavailable")
    assert b"10.0.0.1" not in answer.data


@pytest.mark.parametrize("complete", [True, False])
def test_a_buyers_list_has_each_order_once_over_its_pages(gateway, services, complete):
    stored = [Order(id=FIRST, state=ORDER_STATE_RESERVED)]
    at_gate = gate.BuyersOrders(orders=in_gate(SECOND, FIRST)().orders, complete=complete)
    services.script["FindBuyersOrders"] = lambda *_: gate.FindBuyersOrdersResponse(buyers=[at_gate])
    services.script["LookUpOrders"] = lambda *_: ledger.LookUpOrdersResponse(orders=stored)
    services.script["ListOrders"] = lambda asked, _: ledger.ListOrdersResponse(orders=[] if asked.after else stored)

    def listed(query):
        return [
            (order["id"], order["state"])
            for order in gateway.as_buyer(f"/v1/events/drop/orders{query}").json()["orders"]
        ]

    assert listed("") == [(FIRST, "reserved"), (SECOND, "queued")]
    assert listed("?after=1") == [(SECOND, "queued")]


def test_a_buyer_without_orders_costs_the_ledger_nothing(gateway, services):
    services.script["FindBuyersOrders"] = lambda *_: gate.FindBuyersOrdersResponse(buyers=[{"complete": True}])
    services.script["LookUpOrders"] = services.script["ListOrders"] = down
    assert gateway.as_buyer("/v1/events/drop/orders").json()["orders"] == []


def test_a_crowds_payments_share_calls_and_a_queued_order_holds_up_none(gateway, services):
    sizes, stored = [], threading.Event()

    def change(request, _):
        sizes.append(len(request.commands))
        time.sleep(0.05)
        return ledger.ChangeOrdersResponse(
            outcomes=[
                {"code": "not_found"}
                if each.pay.id == "queued"
                else {"order": {"id": each.pay.id, "state": "ORDER_STATE_PAID"}}
                for each in request.commands
            ]
        )

    def pay_alone(request, _):
        stored.wait(30)
        return ledger.PayOrderResponse(order={"id": request.id, "state": "ORDER_STATE_PAID"})

    def pay(id):
        return gateway.shop("POST", f"/v1/events/drop/orders/{id}/pay", json={"reference": "r"}).json()["id"]

    services.script |= {"ChangeOrders": change, "PayOrder": pay_alone}
    crowd = [str(number) for number in range(60)]
    with ThreadPoolExecutor(20) as pool:
        waiting = pool.submit(pay, "queued")
        assert list(pool.map(pay, crowd)) == crowd
        assert not waiting.done()
        stored.set()
        assert waiting.result() == "queued"
    assert sum(sizes) == 61 and max(sizes) > 1


def test_a_buyer_cannot_make_the_order_service_search_the_broker(gateway, services):
    asked = []
    services.script["CancelOrder"] = services.script["ChangeOrders"] = lambda request, _: asked.append(request)
    assert_problem(gateway.as_buyer(f"/v1/events/drop/orders/{FIRST}/cancel", "POST"), 404, "not_found")
    assert not asked


def test_a_crowd_on_the_event_page_shares_calls(gateway, services):
    calls = []
    services.script["GetSale"] = lambda request, context: calls.append(1) or refuse(context, "not_found", "No event.")
    with ThreadPoolExecutor(8) as pool:
        statuses = set(pool.map(lambda _: gateway.as_buyer("/v1/events/crowded").status, range(200)))
    assert statuses == {404}
    assert len(calls) < 100


def test_the_shop_is_told_why_something_is_unavailable(gateway, services):
    services.script["GetSale"] = down
    assert_problem(gateway.shop("GET", "/v1/events/drop", "old-shop-token"), 503, "unavailable", "10.0.0.1")
    assert_problem(gateway.shop("GET", "/v1/events/drop", "internal-token"), 401, "unauthenticated")


@pytest.mark.parametrize("query", ["byer=ann", "buyer=", "buyer=a&buyer=b", "limit=1001", "after=x", "buyer=%ff"])
def test_a_mistaken_filter_is_refused_rather_than_ignored(gateway, query):
    assert_problem(gateway.shop("GET", f"/v1/events/drop/orders?{query}"), 400, "bad_request", "query")


def test_an_export_that_fails_never_looks_whole(gateway, services):
    def export(request, context):
        if request.event != "never":
            yield from (ledger.ExportOrdersResponse(csv=b"row\r\n" * 20_000) for _ in range(20))
        if request.event != "whole":
            down(request, context)

    services.script["ExportOrders"] = export
    assert gateway.shop("GET", "/v1/events/whole/orders.csv").data == b"row\r\n" * 400_000
    assert_problem(gateway.shop("GET", "/v1/events/never/orders.csv"), 503, "unavailable")
    with pytest.raises(urllib3.exceptions.ProtocolError):
        gateway.shop("GET", "/v1/events/half/orders.csv")


@pytest.mark.parametrize(
    ("origin", "allowed"),
    [("https://shop.example", True), ("https://m.shop.example", True), ("https://shop.example.net", False)],
)
def test_only_the_shops_origins_may_call_from_a_browser(gateway, origin, allowed):
    asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
    preflight = gateway.request("OPTIONS", "/v1/events/drop/items/shoe/orders", headers=asking)
    assert "idempotency-key" in preflight.headers["access-control-allow-headers"]
    for answer in (preflight, gateway.buy(headers={"Origin": origin}), gateway.buy(headers=asking, bearer="bad")):
        assert answer.headers.get("access-control-allow-origin") == (origin if allowed else None)
        assert answer.headers["vary"] == "origin"


@pytest.mark.parametrize("origins", ["shop.example", "https://shop.example/cart", "https://*.shop.example"])
def test_an_origin_that_could_never_match_is_refused(origins):
    with pytest.raises(ValueError, match="SECKILL_CORS_ORIGINS"):
        Cors(origins)


async def test_the_micro_cache_loads_once_within_bounds_and_forgets_a_load_in_flight():
    loads, release = [], asyncio.Event()

    async def load(key):
        loads.append(key)
        await release.wait()
        return key * 2

    cache = MicroCache(load, ttl_s=60, max_size=4, size_of=len, max_loading=2)
    readers = asyncio.gather(*(cache.get(key) for key in "aaab"))
    await asyncio.sleep(0)
    with pytest.raises(Unavailable):
        await cache.get("c")
    cache.forget("b")
    release.set()
    assert await readers == ["aa", "aa", "aa", "bb"]
    assert (loads, cache.peek("a"), cache.peek("b")) == (["a", "b"], "aa", None)
    assert await cache.get("cd") == "cdcd"
    assert cache.peek("a") is None


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.booleans(), st.sampled_from([0, 3, 11_000])), max_size=5))
def test_no_lease_covers_the_key_of_an_order_through_growth_eviction_and_new_epochs(steps):
    leases, epochs, keys = Leases(max_bytes=400_000), {"a": 1, "b": 1}, {"a": [], "b": []}
    for event, rebuilt, added in steps:
        keys[event] += [f"{event}{len(keys[event]) + n}" for n in range(added)]
        if rebuilt:
            epochs[event] += 1
            keys[event].reverse()
        known = leases.known(event)
        start = known.position.count if known and known.position.epoch == epochs[event] else 0
        lease = gate.SoldOutLease(
            skus=["shoe"],
            duration_ms=500,
            key_hashes="".join(map(ids.key_hash, keys[event][start:])),
            position=gate.KeyLogPosition(epoch=epochs[event], count=len(keys[event])),
        )
        leases.grant(event, known, lease, asked_at=100)
        assert not any(leases.is_sold_out(event, "shoe", key, 100.1) for key in keys[event][::7])
        assert sum(leases.is_sold_out(event, "shoe", f"new{n}", 100.1) for n in range(100)) > 50
        assert not any(leases.is_sold_out(event, "shoe", f"new{n}", 100.5) for n in range(100))


def test_a_lease_on_one_item_leaves_that_on_another_standing():
    leases = Leases()
    for sku in ("shoe", "hat"):
        leases.grant("drop", leases.known("drop"), gate.SoldOutLease(skus=[sku], duration_ms=500), asked_at=100)
    assert [leases.is_sold_out("drop", sku, "key", 100.1) for sku in ("shoe", "hat", "cap")] == [True, True, False]


def test_one_purchase_at_a_time_is_let_through_to_renew_a_lease():
    leases = Leases()
    leases.grant("drop", None, gate.SoldOutLease(skus=["shoe"], duration_ms=500), asked_at=100)
    assert [leases.is_sold_out("drop", "shoe", "key", 100.4) for _ in range(3)] == [False, True, True]

"""examples/php/shop.php, served by PHP, in front of the whole stack."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from seckill_cli.stack.folder import LOOPBACK, free_port
from seckill_cli.stack.program import http_ok
from seckill_cli.stack.tools import tool
from tests.support.receiver import SECRET, webhook_key
from tests.support.shop_apis import NO_WORKERS, Http, accepted
from tests.support.waiting import eventually

SOURCE = Path(__file__).parents[2] / "examples/php/shop.php"


class PhpShop:
    def __init__(self, stack, folder):
        self.stack, self.address, self.database = stack, f"{LOOPBACK}:{free_port()}", folder / "shop.sqlite"
        items = [{"sku": "shoe", "stock": 20, "price": {"amount": "19.90", "currency": "CNY"}}]
        self.event = stack.apply_event(items=items, limitPerBuyer=3, requireEventToken=True, workers=NO_WORKERS)
        self.url, self.api = f"http://{self.address}", Http(stack, self.event)

    def post(self, path, headers, **form):
        return self.stack.http.request("POST", self.url + path, headers=headers, fields=form)

    def visit(self):
        return {"Cookie": self.stack.http.request("GET", self.url).headers["Set-Cookie"].partition(";")[0]}

    def buy(self, visitor):
        token = self.post("/token", visitor).json()["token"]
        return accepted(self.stack, self.event, "-", quantity=3, headers={"Authorization": f"Bearer {token}"})

    def rows(self, query, *values):
        with closing(sqlite3.connect(self.database)) as connection:
            return connection.execute(query, values).fetchall()

    def hears(self, id, state):
        known = "SELECT state FROM orders WHERE id = ?"
        eventually(lambda: self.rows(known, id) == [(state,)], retry=(sqlite3.OperationalError,))


@pytest.fixture(scope="module")
def shop(stack, module_servers, tmp_path_factory):
    shop = PhpShop(stack, folder := tmp_path_factory.mktemp("php"))
    own = {"SHOP_EVENT": shop.event, "SHOP_DATABASE": str(shop.database), "SECKILL_WEBHOOK_SECRET": SECRET}
    options = ["-d", f"session.save_path={folder}", "-d", "error_reporting=-1", "-d", "log_errors=1"]
    with (
        (log := folder / "php.log").open("w") as output,
        subprocess.Popen(
            [tool("php"), *options, "-S", shop.address, SOURCE], env=os.environ | stack.env | own, stderr=output
        ) as php,
    ):
        try:
            eventually(lambda: http_ok(shop.url))
            # A further replica, so that the shared stack needs no webhooks. The shop knows only its previous key.
            keys = {"webhook_secret": webhook_key("b"), "webhook_secret_previous": SECRET}
            module_servers.service("order", **stack.settings | keys | {"webhook_url": f"{shop.url}/webhook"})
            yield shop
        finally:
            php.terminate()
    assert not [line for line in log.read_text().splitlines() if " PHP " in line and "Development Server" not in line]


def test_a_visitor_buys_pays_and_is_shipped_once(shop):
    id = shop.buy(visitor := shop.visit())
    assert shop.post("/checkout", shop.visit(), order=id).status == 404
    assert shop.post("/checkout", visitor, order="../audit").status == 404
    assert [shop.post("/checkout", visitor, order=id).json() for _ in range(2)] == [{"state": "paid"}] * 2
    assert shop.api.get(id)[1]["flags"] == []
    shop.hears(id, "paid")
    eventually(lambda: shop.rows("SELECT sku, quantity FROM shipments WHERE order_id = ?", id) == [("shoe", 3)])


def test_a_payment_that_came_too_late_is_paid_back(shop):
    shop.api.cancel(id := shop.buy(visitor := shop.visit()))
    assert shop.post("/checkout", visitor, order=id).json() == {"state": "cancelled"}
    shop.api.pay(id, "late")
    shop.hears(id, "refunded")
    assert shop.rows("SELECT * FROM refunds") == [("late",)]
    assert shop.rows("SELECT * FROM shipments WHERE order_id = ?", id) == []


def test_the_shop_takes_only_fresh_signed_webhooks_and_ignores_outdated_ones(shop):
    def send(state, version, *, key=SECRET, age_s=0):
        order = {"id": "x", "event": shop.event, "buyer": "b", "state": state, "version": version}
        body, at = json.dumps({"data": {"order": order}}), datetime.now(UTC) - timedelta(seconds=age_s)
        signature = Webhook(key).sign("m", at, body)
        headers = {"webhook-id": "m", "webhook-timestamp": str(int(at.timestamp())), "webhook-signature": signature}
        return shop.stack.http.request("POST", f"{shop.url}/webhook", body=body, headers=headers).status

    assert [send("paid", 9, key=webhook_key("c")), send("paid", 9, age_s=600)] == [401, 401]
    assert [send("refunded", 3), send("paid", 2)] == [200, 200]
    assert shop.rows("SELECT state FROM orders WHERE id = 'x'") == [("refunded",)]

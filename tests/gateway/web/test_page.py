"""The sale page in headless Chromium, against a whole stack."""

import os
import re
import shutil
import signal
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from seckill_cli.sample_picture import sample_picture
from tests.support.stack import from_now

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PURCHASES = "**/items/*/orders"
MARKUP = '<img src=x onerror="alert(1)"> & <b>Co</b>'
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
    if not path and not os.environ.get("CI"):
        pytest.skip("Chromium is not on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture
def page(browser):
    """Fails its test on an uncaught error or a breach of the content security policy."""
    context = browser.new_context(locale="en-US", viewport={"width": 360, "height": 740})
    page, errors = context.new_page(), []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
    yield page
    context.close()
    assert not errors


def shoes(**stocks):
    price = {"amount": "199.00", "currency": "USD"}
    return [
        {"sku": f"runner-{size[1:]}", "product": "runner", "stock": n, "price": price} for size, n in stocks.items()
    ]


@pytest.fixture(scope="module")
def event(stack):
    assert stack.shop("PUT", "/v1/images/runner", body=sample_picture()).status == 200
    product = {"title": MARKUP, "description": f"{MARKUP} {'long' * 60}", "image": "runner"}
    assert stack.shop("PUT", "/v1/products/runner", json=product).status < 300
    name = stack.apply_event(items=shoes(s41=50, s42=3, s43=1), payment={"holdFor": "15m"})
    yield name
    stack.delete_event(name)


@pytest.fixture
def buyer(prefix):
    return prefix


@pytest.fixture
def visit(stack, page, event, buyer):
    return lambda name=event, token=None: page.goto(f"{stack.url}/sale/{name}#token={token or stack.token(buyer)}")


def orders_of(stack, event, buyer):
    return stack.get(f"/v1/events/{event}/orders", buyer=buyer).json()["orders"]


def test_a_buyer_picks_a_size_buys_and_sees_the_payment_arrive(stack, page, visit, event, buyer):
    visit()
    expect(page.locator("#price")).to_have_text("$199.00")
    assert page.url == f"{stack.url}/sale/{event}"
    page.get_by_role("radio", name="42").check()
    expect(page.locator("#left")).to_have_text("3 of 3 left")
    page.get_by_role("button", name="Buy now").click()
    expect(page.locator(".hint")).to_have_text(re.compile(r"Pay in the shop within 1[345]:\d\d"))
    expect(page.locator("#left")).to_have_text("2 of 3 left")
    expect(page.locator("#buy")).to_be_disabled()

    [order] = orders_of(stack, event, buyer)
    assert order["sku"] == "runner-42"
    stack.shop("POST", f"/v1/events/{event}/orders/{order['id']}/pay", json={"reference": "r"})
    expect(page.locator(".state")).to_have_text("Paid")
    page.reload()
    expect(page.locator(".state")).to_have_text("Paid")


def test_catalog_text_stays_text_and_fits_a_phone(page, visit):
    policy = visit().headers["content-security-policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy
    expect(page.locator("#title")).to_have_text(MARKUP)
    expect(page.locator("#description")).to_contain_text(MARKUP)
    expect(page.locator("img")).to_have_js_property("naturalWidth", 1200)
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_lost_answers_and_a_reload_repeat_one_key_and_win_the_last_unit_once(stack, page, visit, event, buyer):
    keys = []

    def lose_the_first_three_answers(route):
        keys.append(route.request.headers["idempotency-key"])
        answer = route.fetch()
        if len(keys) == 2:
            route.fulfill(status=502, body="<h1>Bad gateway</h1>")
        elif len(keys) <= 3:
            route.abort()
        else:
            route.fulfill(response=answer)

    page.route(PURCHASES, lose_the_first_three_answers)
    visit()
    page.get_by_role("radio", name="43").check()
    with page.expect_event("requestfailed", lambda _: len(keys) == 3):
        page.get_by_role("button", name="Buy now").click()
    page.reload()
    expect(page.locator("#buy")).to_have_text("You have reached the limit")
    expect(page.locator("#left")).to_contain_text("Sold out")
    assert (len(keys) >= 4, len(set(keys)), len(orders_of(stack, event, buyer))) == (True, 1, 1)

    page.unroute_all(behavior="wait")  # or a fetch could still be running when the browser closes
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator(".state")).to_have_text("Cancelled")
    page.get_by_role("button", name="Buy now").click()
    expect(page.locator(".state")).to_have_text(["Reserved", "Cancelled"])


def test_the_status_stays_live_where_websockets_are_blocked(page, visit):
    page.route_web_socket(re.compile("/orders"), lambda socket: socket.on_message(lambda _: socket.close()))
    visit()
    page.get_by_role("button", name="Buy now").click()
    expect(page.locator(".state")).to_have_text("Reserved")


def test_the_countdown_follows_the_servers_clock_and_not_the_devices(stack, page, visit):
    spec = {"items": shoes(s41=5), "limitPerBuyer": 3, "endsAt": from_now(hours=5)}
    name = stack.apply_event(startsAt=from_now(hours=2, minutes=30), **spec)
    page.clock.set_system_time(datetime.now(UTC) + timedelta(hours=3))
    visit(name)
    expect(page.locator("#countdown")).to_have_text(re.compile(r"Starts in 02:2\d:\d\d"))
    expect(page.locator("#buy")).to_be_disabled()

    stack.apply_event(name, startsAt=from_now(seconds=2), **spec)
    expect(page.locator("#phase")).to_have_text("On sale now")
    page.get_by_label("Quantity").fill("2")
    page.get_by_role("button", name="Buy now").click()
    expect(page.locator("#left")).to_have_text("3 of 5 left")
    stack.shop("POST", f"/v1/events/{name}/pause")
    expect(page.locator("#buy")).to_have_text("Paused")
    stack.delete_event(name)


def test_a_bad_token_asks_for_a_sign_in_and_a_new_link_gives_it(stack, page, visit, buyer):
    visit(token=stack.token(buyer)[:-4] + "AAAA")
    expect(page.locator("#buy")).to_have_text("Sign in to buy")
    visit()
    expect(page.locator("#buy")).to_have_text("Buy now")
    assert "token" not in page.url


def test_in_an_outage_the_page_opens_with_the_last_figures_and_says_so(stack, page, visit):
    visit()
    expect(page.locator("#buy")).to_have_text("Buy now")
    expect(page.locator("#stale")).to_be_hidden()
    [inventory] = stack.names("inventory")
    stack.kill(inventory, signal.SIGSTOP)  # briefly, and it loses nothing, so the stack can still be shared
    try:
        page.reload()
        expect(page.locator("#stale")).to_contain_text("may be out of date")
        expect(page.locator("#phase")).to_have_text("On sale now")
        expect(page.locator("#left")).to_contain_text("of 50 left")
    finally:
        stack.kill(inventory, signal.SIGCONT)
    expect(page.locator("#stale")).to_be_hidden()


def test_an_unknown_sale_says_so(stack, page, visit):
    visit("nothing")
    expect(page.locator("#loading")).to_have_text("There is no sale here.")
    assert stack.get("/sale/assets/index.html").status == 404

"""Floods of made-up names on a whole stack, measured by the database's own count of statements."""

import asyncio
import time
from collections import Counter
from itertools import count

import aiohttp
import pytest
from sqlalchemy import text

from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import open_engine
from seckill.sale import ids
from tests.support.waiting import eventually

CONNECTIONS = 400
REQUESTS = 2000


@pytest.fixture(scope="module")
def event(stack):
    name = stack.apply_event(stock=100_000)
    eventually(lambda: stack.buy(name, "first").status == 202)
    yield name
    stack.delete_event(name)


@pytest.fixture(scope="module")
def statements(stack):
    engine = open_engine(Settings(**stack.settings))

    def so_far():
        with engine.connect() as connection:
            return int(connection.execute(text("SHOW GLOBAL STATUS LIKE 'Questions'")).one()[1])

    yield so_far
    engine.dispose()


async def flood(stack, request_of):
    numbers, statuses = iter(range(REQUESTS)), Counter()
    headers = {"Authorization": f"Bearer {stack.token('eve')}", "Idempotency-Key": "key"}

    async def connection(session):
        for number in numbers:
            method, path = request_of(number)
            async with session.request(method, stack.url + path, headers=headers) as answer:
                await answer.read()
                statuses[answer.status] += 1

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(connection(session) for _ in range(CONNECTIONS)))
    return statuses


def unknown_event(number):
    routes = [("GET", ""), ("POST", "/items/shoe/orders"), ("GET", "/orders"), ("GET", "/orders/{id}")]
    method, path = routes[number % len(routes)]
    return method, f"/v1/events/old-{number}" + path.format(id=ids.order_id(f"old-{number}", "eve", "key"))


async def test_unknown_events_cost_the_database_nothing(stack, event, statements):
    async def statements_a_second(work):
        before, started = statements(), time.monotonic()
        result = await work
        return (statements() - before) / (time.monotonic() - started), time.monotonic() - started, result

    idle, _, _ = await statements_a_second(asyncio.sleep(2))
    flooded, seconds, statuses = await statements_a_second(flood(stack, unknown_event))
    assert statuses == {404: REQUESTS}
    # The stack's own polls vary, but by far less than one statement for each request.
    assert (flooded - 1.5 * idle) * seconds < REQUESTS / 10


async def test_real_buyers_and_a_new_event_are_served_during_a_flood(stack, event):
    flooding = asyncio.create_task(flood(stack, unknown_event))
    for number in count():
        page = await asyncio.to_thread(stack.get, f"/v1/events/{event}")
        purchase = await asyncio.to_thread(stack.buy, event, f"buyer-{number}")
        assert (page.status, purchase.status) == (200, 202)
        if flooding.done():
            break
    assert await flooding == {404: REQUESTS}
    assert stack.get("/v1/events/brand-new").status == 404
    stack.apply_event("brand-new", deletionPolicy="Delete")
    assert stack.get("/v1/events/brand-new").status == 200
    stack.delete_event("brand-new")
    eventually(lambda: stack.get("/v1/events/brand-new").status == 404)


async def test_other_unknown_names_cost_the_database_nothing(stack, event, statements):
    def unknown_name(number):
        return [
            ("POST", f"/v1/events/{event}/items/old-{number}/orders"),
            ("GET", f"/v1/events/{event}/orders/{ids.order_id(event, 'eve', str(number))}"),
            ("GET", f"/v1/products/old-{number}"),
            ("GET", f"/v1/old-{number}"),
        ][number % 4]

    assert stack.get(unknown_name(1)[1], buyer="eve").status == 404
    before = statements()
    await asyncio.sleep(2)
    idle, before, started = (statements() - before) / 2, statements(), time.monotonic()
    assert (await flood(stack, unknown_name)).keys() <= {404, 429}
    assert statements() - before - 1.5 * idle * (time.monotonic() - started) < REQUESTS / 10

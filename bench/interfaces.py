"""Each interface that users call, on a sale of some size and on one ten times as large."""

import asyncio
import os
import random
import statistics
import subprocess
import time
from collections.abc import Callable

import aiohttp
import click
import urllib3

from bench.support.load import expect, request, rush
from bench.support.photos import camera_photo, upload_copies
from bench.support.sales import fill, filled_order, open_sale, sold_out_sale
from seckill_cli.client.shop import Shop
from seckill_cli.client.tokens import buyer_token_signer

READ = {"duration": "3s"}


def seconds_of(work: Callable[[], object], repeats: int = 1) -> float:
    def once() -> float:
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return statistics.median(once() for _ in range(repeats))


def rate(result: dict[str, object]) -> str:
    return f"{expect(result, 200)['per_second']:,}/s"


def read_feed(shop: Shop, event: str) -> None:
    after = 0
    while (page := shop.get("events", event, "changes", after=after, limit=1000))["changes"]:
        after = page["next"]


async def fan_out_s(event: str, numbers: list[int]) -> float:
    """From the first of these orders' cancellations until each buyer's socket has heard of theirs."""
    sign, orders = buyer_token_signer(os.environ["SECKILL_BUYER_SECRET"]), [filled_order(event, n) for n in numbers]
    token = os.environ["SECKILL_SHOP_TOKEN"]
    script = [request("POST", f"/v1/events/{event}/orders/{id}/cancel", token) for _, id in orders]
    async with aiohttp.ClientSession(os.environ["SECKILL_URL"], connector=aiohttp.TCPConnector(limit=0)) as session:
        sockets = []
        for buyer, _ in orders:
            sockets.append(await session.ws_connect(f"/v1/events/{event}/orders"))
            await sockets[-1].send_json({"token": sign(buyer)})
            await sockets[-1].receive_json()
        began = time.perf_counter()
        expect(await asyncio.to_thread(rush, "/", shop=True, script=script, requests=len(script)), 200)
        for socket in sockets:
            while (await socket.receive_json(timeout=30))["type"] != "order":
                pass
        return time.perf_counter() - began


def figures(orders: int) -> dict[str, str]:
    shop, token = Shop.from_environment(), os.environ["SECKILL_SHOP_TOKEN"]
    sign, numbers = buyer_token_signer(os.environ["SECKILL_BUYER_SECRET"]), random.sample(range(orders), orders // 4)
    watched, paid = numbers[: orders // 100], numbers[orders // 100 :]
    found = {}
    with open_sale() as event:
        found["gRPC, 2,000 a call"] = f"{orders / seconds_of(lambda: fill(event, orders)):,.0f}/s"
        found["gRPC, one a call"] = f"{seconds_of(lambda: fill(event, 500, start=orders, batch=1)) * 2:.1f} ms"
    with sold_out_sale(orders) as event:
        base, some = f"/v1/events/{event}", [filled_order(event, n) for n in paid]
        statuses = [request("GET", f"{base}/orders/{id}", sign(buyer)) for buyer, id in some]
        found["order status"] = rate(rush("/", script=statuses, **READ))
        lists = [request("GET", f"{base}/orders", sign(buyer)) for buyer, _ in some]
        found["a buyer's orders"] = rate(rush("/", script=lists, **READ))
        found["event page"] = rate(rush("/", script=[request("GET", base)], **READ))
        found["audit"] = f"{seconds_of(lambda: shop.audit(event, thorough=False), 9) * 1000:.1f} ms"
        found["thorough audit"] = f"{seconds_of(lambda: shop.audit(event), 3) * 1000:.0f} ms"
        found["feed"] = f"{orders / seconds_of(lambda: read_feed(shop, event)):,.0f}/s"
        export = seconds_of(
            lambda: sum(map(len, shop.download("events", event, "orders.csv", content_type="text/csv")))
        )
        found["export"] = f"{orders / export:,.0f}/s"
        payments = [request("POST", f"{base}/orders/{id}/pay", token, body=f'{{"reference":"{id}"}}') for _, id in some]
        found["pay"] = rate(rush("/", shop=True, script=payments, requests=len(payments), duration="60s"))
        found["WebSocket fan-out"] = f"{asyncio.run(fan_out_s(event, watched)):.2f} s for {len(watched):,}"

    products = [f"bench-{orders}-{n}" for n in range(orders // 100)]
    for product in products:
        url, headers = f"{shop.url}/v1/products/{product}", {"Authorization": f"Bearer {token}"}
        urllib3.request("PUT", url, json={"title": product, "description": "Soft and light. " * 20}, headers=headers)
    found["product"] = rate(rush("/", script=[request("GET", f"/v1/products/{p}") for p in products], **READ))
    images = [
        request("GET", f"/v1/images/{name}/thumb") for name in upload_copies(camera_photo(1000), orders // 10_000)
    ]
    expect(rush("/", script=images, requests=len(images), conns=1), 200)
    found["image"] = rate(rush("/", script=images, **READ))
    return found


@click.command(help=__doc__)
@click.option("--orders", default=20_000, show_default=True, help="The smaller size.")
def main(orders: int) -> None:
    small, large = figures(orders), figures(10 * orders)
    print(f"{'orders in the sale':22}{orders:>20,}{10 * orders:>20,}")
    for name in small:
        print(f"{name:22}{small[name]:>20}{large[name]:>20}")
    start_s = seconds_of(lambda: subprocess.run(["seckill", "--help"], check=True, capture_output=True), 9)
    print(f"seckill --help answers in {start_s:.2f} s")


if __name__ == "__main__":
    main()

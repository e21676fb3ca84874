"""A hot product against a sold-out answer, how soon an SQL edit shows, and what following the binlog costs."""

import asyncio
import os
import re
import secrets
import statistics
import time
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

import click
import urllib3
import uvloop
from sqlalchemy import Column, Engine, Integer, MetaData, String, Table

from bench.photos import stack_url
from bench.sales import sold_out_sale, stack_process, wait_until
from seckill.catalog.binlog import Binlog
from seckill.catalog.capture import TICK_S
from seckill.catalog.table import products
from seckill.runtime.database import open_engine
from seckill.runtime.settings import Settings
from seckill_cli.client.tokens import buyer_token_signer

_length = re.compile(rb"content-length: (\d+)", re.IGNORECASE).search


async def _ask(request: bytes, status: bytes, seconds: float, connections: int) -> int:
    address, end = urlsplit(stack_url("SECKILL_URL")), time.monotonic() + seconds

    async def client() -> int:
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        answers = 0
        with closing(writer):
            while time.monotonic() < end:
                writer.write(request)
                head = await reader.readuntil(b"\r\n\r\n")
                if head[9:12] != status or not (length := _length(head)):
                    raise SystemExit(f"An unexpected answer: {head!r}")
                await reader.readexactly(int(length[1]))
                answers += 1
        return answers

    async with asyncio.timeout(seconds + 30):
        return sum(await asyncio.gather(*(client() for _ in range(connections))))


def _round(request: str, status: bytes, seconds: float, connections: int) -> tuple[float, float]:
    """Answers per second, and per second of the gateway's CPU, which holds even when the client is the limit."""
    gateway = stack_process("gateway")
    before = sum(gateway.cpu_times()[:2])
    answers = uvloop.run(_ask(f"{request}\r\nHost: bench\r\n\r\n".encode(), status, seconds, connections))
    return answers / seconds, answers / (sum(gateway.cpu_times()[:2]) - before)


def hot_to_sold_out(product: str, rounds: int, seconds: float, connections: int) -> tuple[float, float]:
    """The medians of both ratios, over alternating rounds. From 1 up, the product is at least as fast."""
    token = buyer_token_signer(os.environ["SECKILL_BUYER_SECRET"])("late")
    with sold_out_sale(1) as event:
        purchase = (
            f"POST /v1/events/{event}/items/shoe/orders HTTP/1.1\r\n"
            f"Authorization: Bearer {token}\r\nIdempotency-Key: late\r\nContent-Length: 0"
        )
        # A buyer's bucket would refuse these until the gateway has learnt of the sell-out.
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": "late"}
        urllib3.request("POST", f"{stack_url('SECKILL_URL')}/v1/events/{event}/items/shoe/orders", headers=headers)
        ratios = []
        for _ in range(rounds):
            sold_out = _round(purchase, b"409", seconds, connections)
            hot = _round(f"GET /v1/products/{product} HTTP/1.1", b"200", seconds, connections)
            ratios.append((hot[0] / sold_out[0], hot[1] / sold_out[1]))
    return statistics.median(r[0] for r in ratios), statistics.median(r[1] for r in ratios)


def edit_delays_s(engine: Engine, product: str, edits: int) -> list[float]:
    """From the commit of an UPDATE until the gateway, which is read all the while, shows it."""
    url, delays = f"{stack_url('SECKILL_URL')}/v1/products/{product}", []

    def shows(title: str) -> bool:
        return bool(urllib3.request("GET", url).json().get("title") == title)

    for _ in range(edits):
        title = secrets.token_hex(4)
        with engine.begin() as connection:
            connection.execute(products.update().where(products.c.id == product).values(title=title))
        committed = time.monotonic()
        wait_until(partial(shows, title), "the edit", 0.005)
        delays.append(time.monotonic() - committed)
    return delays


def capture_us_per_foreign_row(engine: Engine, rows: int) -> float:
    """The reader's own CPU, for rows as wide as orders."""
    name = f"bench_{secrets.token_hex(4)}"
    table = Table(name, MetaData(), Column("id", Integer, primary_key=True), Column("text", String(255)))
    table.create(engine)
    try:
        with closing(Binlog(engine, products, None)) as binlog:
            spent = 0.0
            for _ in range(rows // 1000):
                with engine.begin() as connection:
                    connection.execute(table.insert(), [{"text": "x" * 250}] * 1000)
                time.sleep(TICK_S)
                began = time.thread_time()
                while binlog.drain().more:
                    pass
                spent += time.thread_time() - began
    finally:
        table.drop(engine)
    return spent / rows * 1e6


@click.command(help=__doc__)
@click.option("--rounds", default=5, show_default=True)
@click.option("--seconds", default=4.0, show_default=True)
@click.option("--connections", default=256, show_default=True)
@click.option("--edits", default=30, show_default=True)
@click.option("--rows", type=click.IntRange(min=1000), default=50_000, show_default=True)
def main(rounds: int, seconds: float, connections: int, edits: int, rows: int) -> None:
    stack_url("SECKILL_URL")
    engine, product = open_engine(Settings()), f"bench-{secrets.token_hex(4)}"
    with engine.begin() as connection:
        connection.execute(products.insert().values(id=product, title="Shoe", description="Light and fast. " * 20))
    try:
        delays = edit_delays_s(engine, product, edits)
        print(f"An SQL edit shows after {statistics.median(delays):.2f} s, and at worst {max(delays):.2f} s")
        rate, per_cpu = hot_to_sold_out(product, rounds, seconds, connections)
        print(f"Hot product / sold out: {rate:.2f} in answers per second, {per_cpu:.2f} per second of gateway CPU")
        if engine.dialect.name == "mysql":
            print(f"Following the binlog: {capture_us_per_foreign_row(engine, rows):.2f} µs per row of another table")
    finally:
        with engine.begin() as connection:
            connection.execute(products.delete().where(products.c.id == product))


if __name__ == "__main__":
    main()

"""A hot product against a sold-out answer, how soon an SQL edit shows, and what following the binlog costs."""

import secrets
import statistics
import time
from contextlib import closing
from functools import partial

import click
import urllib3
from sqlalchemy import Column, Engine, Integer, MetaData, String, Table

from bench.support.load import expect, purchase_path, request, rush
from bench.support.photos import stack_url
from bench.support.sales import sold_out_sale, wait_until
from seckill.catalog.binlog import Binlog
from seckill.catalog.table import ProductTable, products
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import open_engine


def hot_to_sold_out(product: str, rounds: int, seconds: float, connections: int) -> float:
    """The median ratio of answers per second, over alternating rounds. From 1 up, the product is at least as fast."""
    load, page = {"duration": f"{seconds}s", "conns": connections}, [request("GET", f"/v1/products/{product}")]
    with sold_out_sale(1) as event:
        ratios = []
        for _ in range(rounds):
            sold_out = expect(rush(purchase_path(event), **load), 409)
            ratios.append(expect(rush("/", script=page, **load), 200)["per_second"] / sold_out["per_second"])
    return statistics.median(ratios)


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
        connect_args = ProductTable(Settings()).connect_args
        with closing(Binlog(connect_args, products.name, None)) as binlog:
            spent = 0.0
            for _ in range(rows // 1000):
                with engine.begin() as connection:
                    connection.execute(table.insert(), [{"text": "x" * 250}] * 1000)
                began = time.thread_time()
                binlog.read()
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
        print(f"Hot product / sold out: {hot_to_sold_out(product, rounds, seconds, connections):.2f}")
        if engine.dialect.name == "mysql":
            print(f"Following the binlog: {capture_us_per_foreign_row(engine, rows):.2f} µs per row of another table")
    finally:
        with engine.begin() as connection:
            connection.execute(products.delete().where(products.c.id == product))


if __name__ == "__main__":
    main()

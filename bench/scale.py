"""What ten times the orders, buyers, items or events cost, from the first purchase until the last order is stored."""

from collections.abc import Callable
from typing import Any

import click

from bench.support.load import (
    Result,
    expect,
    megabytes,
    purchase_path,
    rush_and_store,
    rush_on_items,
    scripted,
    warm_up,
)
from bench.support.sales import ANY_NUMBER, PLENTY, open_sale, open_sales

PATIENT = {"duration": "10m"}


def timed(events: list[str], **flags: Any) -> Result:
    return expect(rush_and_store(events, **flags | PATIENT), 202, 409) | {"megabytes": megabytes()}


def one_sale(purchases: int, stock: int = PLENTY, buyers: int = 0) -> Result:
    with open_sale(stock, **ANY_NUMBER if buyers else {}) as event:
        warm_up(event)
        return timed([event], requests=purchases, buyers=buyers)


def events(count: int, purchases: int, conns: int) -> Result:
    with open_sales(count, workers={"min": 0}) as names:
        return timed(names, **scripted(lambda n: purchase_path(names[n % count]), purchases), conns=conns)


DIMENSIONS: dict[str, Callable[[int], Result]] = {
    "50,000 orders": lambda times: one_sale(50_000 * times),
    "5 orders for each of 5,000 buyers, with no limit": lambda times: one_sale(25_000 * times, buyers=5000),
    "100,000 buyers for 1,000 units": lambda times: one_sale(100_000 * times, 1000),
    "100 items, 200 orders each": lambda times: rush_on_items(100 * times, 20_000 * times, **PATIENT),
    "10 events that share 20,000 orders": lambda times: events(10 * times, 20_000, 256),
    "10 events, 1,000 orders and 100 connections each": lambda times: events(10 * times, 10_000 * times, 1000 * times),
}


@click.command(help=__doc__)
@click.argument("only", nargs=-1, type=click.Choice(list(DIMENSIONS)))
def main(only: tuple[str, ...]) -> None:
    for name in only or DIMENSIONS:
        small, large = DIMENSIONS[name](1), DIMENSIONS[name](10)
        before, after = small["stored_s"], large["stored_s"]
        print(f"{name}: {before:.1f} s, and {after:.1f} s at ten times, {after / before:.1f}; MB: {large['megabytes']}")


if __name__ == "__main__":
    main()

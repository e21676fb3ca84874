"""How long holds that fall due in the same millisecond take to be back on sale."""

import time

import click
from sqlalchemy import update

from bench.support.sales import sold_out_sale, wait_until
from seckill.order.ledger.events import find_event
from seckill.order.ledger.schema import holds
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import open_engine
from seckill_cli.client.shop import Shop


def release_seconds(orders: int) -> float:
    shop = Shop.from_environment()
    with sold_out_sale(orders, payment={"holdFor": "24h"}) as event:
        # Purchases take time, so their deadlines are moved together. The clock starts when that is committed.
        with open_engine(Settings()).begin() as connection:
            of_event = holds.c.event_id == find_event(connection, event).id
            connection.execute(update(holds).where(of_event).values(due_ms=int(time.time() * 1000)))
        started = time.monotonic()
        wait_until(lambda: shop.sale(event)["items"][0]["available"] == orders, "the holds to be released")
        seconds = time.monotonic() - started
        if not (audit := shop.audit(event))["balanced"]:
            raise SystemExit(f"The audit does not balance: {audit}")
    return seconds


@click.command(help=__doc__)
@click.option("--orders", default=100_000, show_default=True)
def main(orders: int) -> None:
    print(f"{orders:,} holds were back on sale after {release_seconds(orders):.1f} s")


if __name__ == "__main__":
    main()

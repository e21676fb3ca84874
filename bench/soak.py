"""One long rush: its errors, its audit, and the memory of each process along the way."""

import secrets
from collections import Counter

import click

from bench.support.load import megabytes, purchase_path, rush
from bench.support.sales import open_sale, wait_until_stored
from seckill_cli.client.shop import Shop

PARTS = 10


@click.command(help=__doc__)
@click.option("--requests", default=10_000_000, show_default=True)
@click.option("--stock", default=500_000, show_default=True)
@click.option("--connections", default=1000, show_default=True)
def main(requests: int, stock: int, connections: int) -> None:
    statuses = Counter[str]()
    with open_sale(stock) as event:
        for _ in range(PARTS):
            flags = {
                "requests": requests // PARTS,
                "conns": connections,
                "duration": "30m",
                "run": secrets.token_hex(4),
            }
            result = rush(purchase_path(event), **flags)
            statuses.update(result["statuses"])
            print(f"{statuses.total():>11,} answers, {result['per_second']:,}/s; MB: {megabytes()}", flush=True)
        wait_until_stored(event)
        audit = Shop.from_environment().audit(event)
    print(f"{dict(statuses)}; balanced: {audit['balanced']}, reserved: {audit['items'][0]['reserved']:,}")
    if statuses != {"202": stock, "409": requests - stock} or not audit["balanced"]:
        raise SystemExit("The sale was not exact.")


if __name__ == "__main__":
    main()

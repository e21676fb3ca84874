"""How long after the loss of Redis selling resumes. It empties the stack's Redis."""

import os
import time

import click
import redis

from bench.support.sales import fill, open_sale, wait_until_stored


@click.command(help=__doc__)
@click.argument("sizes", nargs=-1, type=int)
def main(sizes: tuple[int, ...]) -> None:
    with open_sale(workers={"max": 1}) as event:
        made = 0
        for orders in sorted(sizes or (100_000, 1_000_000)):
            fill(event, orders - made, start=made)
            wait_until_stored(event)
            began = time.monotonic()
            redis.Redis.from_url(os.environ["SECKILL_REDIS_URL"]).flushall(asynchronous=True)
            fill(event, 1, start=orders)
            print(f"With {orders:,} orders, the next was accepted after {time.monotonic() - began:.1f} s", flush=True)
            made = orders + 1


if __name__ == "__main__":
    main()

"""The p99 of purchases with and without images rendering: python -m bench.renders --help

Quiet and busy rounds alternate. In a busy round, clients keep every render thread at work on cold renditions.
"""

import asyncio
import os
import secrets
import statistics
from collections.abc import Iterator

import aiohttp
import click
import uvloop

from bench.support.photos import camera_photo, stack_url, upload_copies
from bench.support.sales import sold_out_sale
from seckill_cli.crowd import ACCEPTED, Crowd

IMAGE_CLIENTS = 4
SKU = "shoe"


async def purchase_p99_ms(event: str, buyers: int, connections: int) -> float:
    crowd, round_name = Crowd(stack_url("SECKILL_URL"), connections=connections), secrets.token_hex(4)
    names = (f"{round_name}-{number}" for number in range(buyers))
    tally = await crowd.rush(list(crowd.purchases(event, [SKU], names, os.environ["SECKILL_BUYER_SECRET"])))
    if tally.outcomes[ACCEPTED] != buyers:
        raise SystemExit(f"Not every purchase was accepted: {dict(tally.outcomes)}")
    return tally.percentile_ms(99)


async def p99_ms_while_rendering(
    event: str, buyers: int, connections: int, cold: Iterator[tuple[str, str]]
) -> tuple[float, int]:
    """Also returns how many renditions were finished meanwhile."""
    rendered, buying = 0, True

    async def keep_rendering(session: aiohttp.ClientSession) -> None:
        nonlocal rendered
        for path, accept in cold:
            async with session.get(path, headers={"Accept": accept}) as answer:
                await answer.read()
            if not buying:
                return
            rendered += 1
        raise SystemExit("The cold renditions ran out. Give more --photos.")

    async with aiohttp.ClientSession(stack_url("SECKILL_URL"), raise_for_status=True) as session:
        rendering = asyncio.gather(*(keep_rendering(session) for _ in range(IMAGE_CLIENTS)))
        p99_ms = await purchase_p99_ms(event, buyers, connections)
        buying = False
        await rendering
    return p99_ms, rendered


async def compare(event: str, names: list[str], buyers: int, connections: int, pairs: int) -> None:
    cold = ((f"/v1/images/{name}/large", f"image/{kind}") for name in names for kind in ("webp", "jpeg", "png"))
    await purchase_p99_ms(event, buyers, connections)  # warms the broker
    ratios = []
    for _ in range(pairs):
        quiet_ms = await purchase_p99_ms(event, buyers, connections)
        busy_ms, rendered = await p99_ms_while_rendering(event, buyers, connections, cold)
        ratios.append(busy_ms / quiet_ms)
        print(f"p99 {quiet_ms:.1f} ms quiet, {busy_ms:.1f} ms during {rendered} renders")
    print(f"Ratio: median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")


@click.command(help=__doc__)
@click.option("--buyers", default=20_000, show_default=True, help="In each round.")
@click.option("--connections", default=64, show_default=True)
@click.option("--pairs", default=5, show_default=True)
@click.option("--photos", default=100, show_default=True, help="Each gives three cold renditions.")
def main(buyers: int, connections: int, pairs: int, photos: int) -> None:
    names = upload_copies(camera_photo(), photos)
    with sold_out_sale(0, items=[{"sku": SKU, "stock": buyers * (2 * pairs + 1)}]) as event:  # nothing is sold yet
        uvloop.run(compare(event, names, buyers, connections, pairs))


if __name__ == "__main__":
    main()

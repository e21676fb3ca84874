"""Runs in a Job: sends the demo's crowd in waves until the sale ends, then prints what the buyers were told."""

import asyncio
import itertools
import json
import os
import sys

from seckill_cli.crowd import Crowd

WAVE = 40


async def main(event):
    crowd = Crowd(os.environ["SECKILL_URL"], connections=8, retry_for_s=300)
    buyers = map(str, itertools.count())
    while not (crowd.tally.outcomes["ended"] or crowd.tally.unknown):
        wave = itertools.islice(buyers, WAVE)
        await crowd.rush(crowd.purchases(event, ["shoe"], wave, os.environ["SECKILL_BUYER_SECRET"]))
        await asyncio.sleep(0.2)
    print(json.dumps(crowd.tally.summary() | {"orderIds": crowd.tally.order_ids}))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

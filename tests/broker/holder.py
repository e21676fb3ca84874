"""A subscriber that takes one delivery, says so, and never acknowledges it."""

import asyncio

from seckill.broker import open_broker
from seckill.runtime.settings import Settings


async def main():
    async with open_broker(Settings()).subscribe("drop") as subscription:
        while not await subscription.receive():
            pass
        print("holding", flush=True)
        await asyncio.sleep(120)


asyncio.run(asyncio.wait_for(main(), 180))

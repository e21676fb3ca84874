"""Finds work that Redis has lost, from storage alone: originals that are not published, and purges that are pending.

One replica sweeps whenever a key in Redis is absent, which it is after a loss and, as it expires, every few minutes.
"""

from dataclasses import dataclass

from redis.asyncio import Redis

from seckill.image.jobs.purges import PurgeQueue
from seckill.image.jobs.refreshes import RefreshQueue
from seckill.image.store.layout import Edition
from seckill.image.store.storage import Storage
from seckill.runtime.stores.redis import redis_errors
from seckill.sale.products import is_image_name

CHECK_EVERY_S = 5
SWEEP_EVERY_S = 600
RETRY_AFTER_S = 30


@dataclass(frozen=True)
class Sweeper:
    storage: Storage
    redis: Redis
    refreshes: RefreshQueue
    purges: PurgeQueue
    prefix: str

    async def run_if_due(self) -> None:
        key = f"{self.prefix}:image-sweep"
        with redis_errors():
            if await self.redis.set(key, 1, nx=True, ex=RETRY_AFTER_S):
                await self._run()
                await self.redis.expire(key, SWEEP_EVERY_S)

    async def _run(self) -> None:
        originals = await self.storage.list_etags("originals")
        published = await self._last_editions("editions")
        for image, etag in originals.items():
            if is_image_name(image) and (image not in published or published[image].etag != etag):
                await self.refreshes.request(image)
        for image in (await self._last_editions("purges")).keys() & published.keys():
            await self.purges.enqueue_pending(image, published[image])

    async def _last_editions(self, folder: str) -> dict[str, Edition]:
        paths = (path.partition("/") for path in sorted(await self.storage.list_etags(folder)))
        return {image: edition for image, _, name in paths if (edition := Edition.parse(name))}

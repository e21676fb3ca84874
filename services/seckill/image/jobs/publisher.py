"""Makes an original the published edition of its image. Uploads and refreshes both come here, under the image's lock.

Everything that a new edition needs is written before its own file, so readers see the old image or the new one whole.
The editions are listed before the original is touched: whoever ends up last in their order saw the latest original.
Each step can be repeated, which is how a publication that was killed gets finished.
"""

import logging
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from redis.asyncio import Redis

from seckill.image.jobs.purges import Purges
from seckill.image.render.renderer import Renderer
from seckill.image.store.editions import Editions
from seckill.image.store.locks import wait_for_lock
from seckill.image.store.renditions import Renditions
from seckill.image.store.storage import Storage, check_size
from seckill.image.versions import EXTENSIONS, Edition, Rendition, presets_digest, source_digest
from seckill.runtime.settings.image import Preset
from seckill.runtime.stores.lock import RedisLock
from seckill.sale.refusals import Code, Refusal, Unavailable

log = logging.getLogger(__name__)


class UnreadableOriginal(Exception):
    """The store answers, but not for this file. It is no outage, so it must not hold up the other images' jobs."""


def no_original(image: str) -> Refusal:
    return Refusal(Code.NOT_FOUND, f"The image {image} has no original. Upload one.")


@dataclass(frozen=True)
class Publisher:
    storage: Storage
    redis: Redis
    editions: Editions
    renderer: Renderer
    renditions: Renditions
    purges: Purges
    presets: Mapping[str, Preset]
    max_bytes: int

    def lock(self, image: str) -> AbstractAsyncContextManager[RedisLock]:
        return wait_for_lock(self.redis, self.editions.key(image, "publish"))

    async def upload(self, image: str, data: bytes) -> tuple[Edition, int, int]:
        """Also returns the picture's width and height."""
        check_size(len(data), self.max_bytes)
        async with self.renderer.slot():
            picture = await self.renderer.open(data)
            reduced = await self.renderer.check_and_reduce(picture)
        async with self.lock(image) as lock:
            earlier = await self.editions.stored(image)
            stamp = await self.storage.write(f"originals/{image}", data)
            source = source_digest(data)
            await self._keep_source(image, source, data, reduced)
            return await self._publish(image, lock, earlier, source, stamp), picture.width, picture.height

    async def refresh(self, image: str, lock: RedisLock) -> Edition:
        earlier = await self.editions.stored(image)
        source, stamp = await self._copy_original(image)
        return await self._publish(image, lock, earlier, source, stamp)

    async def _copy_original(self, image: str) -> tuple[str, str]:
        async with self.renderer.slot():
            try:
                original = await self.storage.read_stamped(f"originals/{image}", max_bytes=self.max_bytes)
            except Unavailable as error:
                raise UnreadableOriginal(error.detail) from error
            if not original:
                raise no_original(image)
            data, stamp = original
            source = source_digest(data)
            if not await self.storage.exists(f"sources/{image}/{source}"):
                reduced = await self.renderer.check_and_reduce(await self.renderer.open(data))
                await self._keep_source(image, source, data, reduced)
            return source, stamp

    async def _keep_source(self, image: str, source: str, data: bytes, reduced: bytes) -> None:
        await self.storage.write(f"reduced/{image}/{source}", reduced)
        await self.storage.write(f"sources/{image}/{source}", data)

    async def _publish(self, image: str, lock: RedisLock, earlier: list[Edition], source: str, stamp: str) -> Edition:
        rendered = await self.storage.stamps(f"renditions/{image}")
        # What buyers have asked for is rendered now, so that none of them waits for it after the switch.
        in_use = {name.partition("-")[2] for name in rendered}
        for name, preset in self.presets.items():
            for image_format, extension in EXTENSIONS.items():
                if f"{name}.{extension}" in in_use:
                    await self.renditions.ensure(Rendition(image, source, name, preset, image_format))

        last = earlier[-1] if earlier else None
        edition = Edition(last.number + 1 if last else 1, lock.fence, source, presets_digest(self.presets), stamp)
        if last and last.looks_like(edition) and last.stamp == stamp:
            edition = last
        else:
            if last and not last.looks_like(edition):
                await self.purges.owe(image, edition)
            await self.storage.write(f"editions/{image}/{edition}")
            log.info("Published edition %d of the image %s", edition.number, image)
        await self.editions.remember(image, edition)
        await self.purges.queue_owed(image, edition)
        await self._remove_outdated(image, edition, earlier, list(rendered))
        return edition

    async def _remove_outdated(self, image: str, edition: Edition, earlier: list[Edition], rendered: list[str]) -> None:
        """Keeps the picture before this one too, for pages that still hold its versioned URLs."""
        kept = [edition, *[other for other in earlier if other.source != edition.source][-1:]]
        outdated = [other for other in earlier if other not in kept]
        sources = {other.source for other in outdated} - {other.source for other in kept}
        for path in (
            *(f"renditions/{image}/{name}" for name in rendered if name.startswith(tuple(sources))),
            *(f"{folder}/{image}/{source}" for folder in ("sources", "reduced") for source in sources),
            *(f"editions/{image}/{other}" for other in outdated),
        ):
            await self.storage.delete(path)

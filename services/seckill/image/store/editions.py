"""Which edition of an image is published. Storage is the truth; Redis remembers the answer to spare it the listings."""

from contextlib import suppress

from redis.asyncio import Redis

from seckill.image.store.storage import Storage
from seckill.image.versions import Edition
from seckill.runtime.concurrency.breaker import Breaker
from seckill.runtime.stores.redis import redis_errors
from seckill.sale.refusals import Unavailable

# The longest that a Redis which missed a publication can name the edition before it.
REMEMBER_MS = 30_000

# Never goes back, since a reader may bring what it listed before a publication.
_REMEMBER = """
local known = redis.call('GET', KEYS[1])
if not known or known < ARGV[1] then redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2]) end
"""


class Editions:
    def __init__(self, storage: Storage, redis: Redis, prefix: str) -> None:
        self._storage, self._redis, self._prefix = storage, redis, prefix
        self.redis_breaker = Breaker("image-redis", min_calls=2)
        """Readers can do without Redis, and should not wait for one that is down."""

    def key(self, image: str, name: str) -> str:
        """An image's Redis keys share a hash tag."""
        return f"{self._prefix}:image:{{{image}}}:{name}"

    async def stored(self, image: str, folder: str = "editions") -> list[Edition]:
        """Oldest first."""
        return sorted(filter(None, map(Edition.parse, await self._storage.stamps(f"{folder}/{image}"))))

    async def published(self, image: str) -> Edition | None:
        with suppress(Unavailable), self.redis_breaker, redis_errors():
            if isinstance(name := await self._redis.get(self.key(image, "edition")), bytes):
                return Edition.parse(name.decode())
        if not (editions := await self.stored(image)):
            return None
        with suppress(Unavailable), self.redis_breaker:
            await self.remember(image, editions[-1])
        return editions[-1]

    async def remember(self, image: str, edition: Edition) -> None:
        with redis_errors():
            await self._redis.eval(_REMEMBER, 1, self.key(image, "edition"), str(edition), REMEMBER_MS)

"""A read-through cache with a level in the process and a level in Redis. It knows nothing of products."""

from seckill.cache.cache import Cache
from seckill.cache.entries import Codec, Policy
from seckill.cache.keys import Census, KeySource

__all__ = ["Cache", "Census", "Codec", "KeySource", "Policy"]

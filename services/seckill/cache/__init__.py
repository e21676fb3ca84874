"""A read-through cache with a level in the process and a level in Redis. It knows nothing of products."""

from seckill.cache.cache import Cache
from seckill.cache.entries import Codec, Policy
from seckill.cache.keys import KeySource, KeySummary

__all__ = ["Cache", "Codec", "KeySource", "KeySummary", "Policy"]

"""The cache by itself, on real Redis, in front of a dictionary whose loads can be held up or broken."""

import asyncio
import random
import signal
import time
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from seckill.cache import Cache, Codec, KeySummary, Policy
from seckill.cache.keys import MIN_CAPACITY, TRICKLE
from seckill.runtime.settings import Settings
from seckill.runtime.stores.redis import connect_redis
from seckill.sale.refusals import Unavailable
from tests.support.waiting import eventually_async

# So that a busy machine is not taken for an outage.
PATIENT = {"deadline_s": 30, "load_timeout_s": 30, "redis_timeout_s": 30, "lag_s": 0}


class Source:
    def __init__(self):
        self.rows, self.loads, self.broken = {}, [], False
        self.proceed = asyncio.Event()
        self.proceed.set()
        self.delay_s = lambda: 0

    async def load(self, keys):
        self.loads.append(list(keys))
        if self.broken:
            raise Unavailable("The source is down.")
        found = {key: self.rows[key] for key in keys if key in self.rows}
        await self.proceed.wait()
        await asyncio.sleep(self.delay_s())
        return found

    async def summary(self):
        return KeySummary(len(self.rows), sum(map(hash, self.rows)))

    async def scan(self):
        keys = list(self.rows)
        await self.proceed.wait()
        yield keys, sum(map(hash, keys))


@pytest.fixture
def source():
    return Source()


@pytest.fixture
async def replica(source, redis_url, prefix):
    async with AsyncExitStack() as stack:

        async def start(url=redis_url, filtered=False, **policy):
            cache = Cache(
                "words",
                redis=await stack.enter_async_context(connect_redis(Settings(redis_url=url))),
                prefix=prefix,
                load=source.load,
                codec=Codec(str.encode, bytes.decode),
                fallback=lambda key: "fallback",
                keys=source if filtered else None,
                policy=Policy(**PATIENT | policy),
            )
            await stack.enter_async_context(cache.running())
            if filtered:
                await eventually_async(lambda: cache.filter.is_ready)
            return cache

        yield start


async def shows(cache, key, value):
    async def check():
        assert await cache.get(key) == value
        return True

    await eventually_async(check, interval_s=0.02)


async def flood(cache):
    """Uses up the trickle of unknown keys that passes the filter."""
    await cache.get_many([f"unknown-{random.random()}" for _ in range(3 * TRICKLE)])


async def test_a_crowd_on_two_replicas_loads_a_cold_key_once(source, replica):
    source.rows["k"], source.delay_s = "v", lambda: 0.1
    caches = [await replica(), await replica()]
    assert set(await asyncio.gather(*(cache.get("k") for cache in caches * 500))) == {"v"}
    assert source.loads == [["k"]]


async def test_an_empty_value_is_a_value(source, replica):
    source.rows["k"] = ""
    assert [await (await replica()).get("k") for _ in range(2)] == ["", ""]


async def test_an_expired_value_is_served_while_one_task_refreshes_it(source, replica):
    source.rows["k"] = "old"
    cache = await replica(ttl_s=0.05)
    await cache.get("k")
    source.rows["k"] = "new"
    source.proceed.clear()
    await eventually_async(lambda: _reads_old_until_loading(cache, source))
    assert {await cache.get("k") for _ in range(20)} == {"old"}
    assert len(source.loads) == 2
    source.proceed.set()
    await shows(cache, "k", "new")


async def _reads_old_until_loading(cache, source):
    return await cache.get("k") == "old" and len(source.loads) > 1


async def test_a_value_past_the_hard_limit_gives_way_to_a_fallback_that_is_never_cached(source, replica):
    source.rows["k"] = "v"
    cache = await replica(ttl_s=0.05, max_stale_s=0.1)
    await cache.get("k")
    source.broken = True
    await asyncio.sleep(0.2)
    assert await cache.get("k") == "fallback"
    assert b"fallback" not in [data async for page in cache._shared.scan() for data in page.values()]
    assert "fallback" not in [held.value for held in cache._local.values()]


async def test_a_waiter_leaves_at_its_deadline_and_the_load_goes_on(source, replica):
    source.rows["k"] = "v"
    source.proceed.clear()
    cache = await replica(deadline_s=0.05)
    assert await cache.get("k") == "fallback"
    source.proceed.set()
    await shows(cache, "k", "v")
    assert len(source.loads) == 1


async def test_a_lock_left_by_a_dead_replica_lapses(source, replica):
    source.rows["k"] = "v"
    cache = await replica()
    await cache._shared.redis.set(cache._shared.lock, "dead", px=200)
    assert await cache.get("k") == "v"


@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.slow)])
async def test_keys_filled_at_once_expire_spread_out_on_both_levels(source, replica, count):
    source.rows = {str(number): "v" for number in range(count)}
    cache = await replica(ttl_s=36_000, local_ttl_s=6000)
    keys, shared = list(source.rows), []
    for start in range(0, count, 1000):
        await cache.get_many(keys[start : start + 1000])
        look = await cache._shared.look(keys[start : start + 1000])
        shared += [entry.fresh_until for entry in look.entries.values()]
    local = [held.fresh_until for held in cache._local.values()]
    for expiries, ttl_s in ((sorted(shared), 36_000), (sorted(local), 6000)):
        assert len(expiries) == count
        span = count // 20
        assert min(last - first for first, last in zip(expiries, expiries[span:], strict=False)) > ttl_s / 100
        assert 0.8 * ttl_s < expiries[0] - time.monotonic() < expiries[-1] - time.monotonic() < 1.15 * ttl_s


async def test_both_levels_keep_to_their_size(source, replica, prefix):
    source.rows = {str(number): "v" * 1000 for number in range(300)} | {"huge": "v" * 100_000}
    cache = await replica(local_bytes=20_000, shared_bytes=50_000)
    assert await cache.get_many(list(source.rows)) == source.rows
    await cache.get_many([str(number) for number in range(300)])
    assert 0 < cache._local.currsize <= 20_000
    assert 0 < sum([len(data) async for page in cache._shared.scan() for data in page.values()]) <= 50_000


async def test_entries_past_their_use_leave_redis(source, replica):
    source.rows["k"] = "v"
    cache = await replica(ttl_s=0.05, max_stale_s=0)
    await cache.get_many(["k", "other"])
    await cache.invalidate(["other"])
    meta, entries, *_ = cache._shared._keys

    async def is_empty():
        return not await cache._shared.redis.exists(entries)

    await eventually_async(is_empty)
    assert await cache._shared.redis.hget(meta, "bytes") == b"0"


@pytest.mark.parametrize("invalidated", [["k"], None])
async def test_a_load_that_began_before_an_invalidation_stores_nothing(source, replica, invalidated):
    source.rows["k"] = "old"
    loading, writing = await replica(), await replica()
    source.proceed.clear()
    early = asyncio.create_task(loading.get("k"))
    await eventually_async(lambda: source.loads)
    source.rows["k"] = "new"
    assert await writing.invalidate(invalidated)
    source.proceed.set()
    await early
    assert [await cache.get("k") for cache in (writing, loading, await replica())] == ["new"] * 3


@pytest.mark.parametrize("seed", range(3))
async def test_loads_racing_writes_never_show_a_value_older_than_the_last_finished_write(source, replica, seed):
    rng, keys = random.Random(seed), ["a", "b", "c"]
    source.rows, source.delay_s = dict.fromkeys(keys, "0"), lambda: rng.random() * 0.005
    caches = [await replica(loads_per_second=1000, filtered=True) for _ in range(2)]
    finished = Counter()

    async def write(key):
        for version in range(1, 40):
            source.rows[key] = str(version)
            await rng.choice(caches).invalidate([key] if rng.random() < 0.95 else None)
            finished[key] = version
            await asyncio.sleep(rng.random() * 0.01)

    async def read():
        while not writers.done():
            key = rng.choice(keys)
            at_least = finished[key]
            assert int(await rng.choice(caches).get(key)) >= at_least

    writers = asyncio.gather(*map(write, keys))
    await asyncio.gather(writers, *(read() for _ in range(6)))
    for cache in (*caches, await replica()):
        assert await cache.get_many(keys) == source.rows


async def test_a_replica_that_fell_behind_the_log_forgets_everything(source, replica):
    source.rows["k"] = "old"
    behind, writing = await replica(), await replica()
    await behind.get("k")
    cursor = behind._shared._cursor
    source.rows["k"] = "new"
    for keys in (["k"], *([f"{batch}-{n}" for n in range(4000)] for batch in range(3))):
        await writing.invalidate(keys)
    behind._shared._cursor = cursor
    assert await behind._shared.sync() is None


async def test_an_unknown_key_is_remembered_briefly(source, replica):
    assert [await (await replica(negative_ttl_s=600)).get("k") for _ in range(2)] == [None, None]
    assert len(source.loads) == 1
    cache = await replica(negative_ttl_s=0.05)
    assert await cache.get("late") is None
    source.rows["late"] = "v"
    await shows(cache, "late", "v")


async def test_a_new_key_shows_at_once_on_another_replica_despite_filter_and_negative_entry(source, replica):
    reading, writing = await replica(filtered=True, lag_s=600, negative_ttl_s=600), await replica()
    assert await reading.get("asked") is None
    await flood(reading)
    for key in ("asked", "never-asked"):
        source.rows[key] = "v"
        await writing.invalidate([key])
        assert await reading.get(key) == "v"


async def test_a_key_that_nobody_announced_is_found_when_quiet_and_after_a_comparison_in_a_flood(source, replica):
    cache = await replica(filtered=True)
    source.rows |= {"quiet": "v", "flooded": "v"}
    assert await cache.get("quiet") == "v"
    await flood(cache)
    await cache.filter.compare()
    await flood(cache)
    assert await cache.get("flooded") == "v"


async def test_a_key_created_while_the_filter_is_built_is_in_it(source, replica):
    cache = await replica(filtered=True)
    source.rows["unannounced"] = "v"
    source.proceed.clear()
    building = asyncio.create_task(cache.filter.compare())
    await eventually_async(lambda: cache.filter._next is not None)
    source.rows["new"] = "v"
    await cache.invalidate(["new"])
    source.proceed.set()
    await building
    await flood(cache)
    assert await cache.get("new") == "v"


async def test_the_filter_grows_with_the_source(source, replica):
    cache = await replica(filtered=True)
    for batch in range(12):
        keys = [f"{batch}-{number}" for number in range(4000)]
        source.rows |= dict.fromkeys(keys, "v")
        await cache.invalidate(keys)
    await eventually_async(lambda: cache.filter._capacity >= len(source.rows) > MIN_CAPACITY)
    assert sum(not cache.filter.rules_out(f"unknown-{number}") for number in range(10_000)) < 3 * TRICKLE
    assert not any(map(cache.filter.rules_out, source.rows))


async def test_one_replicas_open_breaker_spares_the_source_from_the_others(source, replica, monkeypatch):
    monkeypatch.setattr("seckill.cache.loader.REST_AFTER_FAILURE_S", 600)
    source.broken = True
    first, second = await replica(), await replica()
    assert [await first.get(key) for key in "abcd"] == ["fallback"] * 4
    assert [await second.get(key) for key in "efgh"] == ["fallback"] * 4
    assert source.loads == [["a"], ["b"]]


async def test_the_breaker_closes_when_the_source_is_back(source, replica):
    source.rows["k"], source.broken = "v", True
    cache = await replica()
    assert [await cache.get(key) for key in "abk"] == ["fallback"] * 3
    source.broken = False
    await shows(cache, "k", "v")


async def test_a_comparison_repairs_changed_and_deleted_entries_and_leaves_the_rest(source, replica):
    source.rows = {"same": "v", "changed": "v", "deleted": "v"}
    reading, comparing = await replica(), await replica()
    await reading.get_many(list(source.rows))
    source.rows = {"same": "v", "changed": "new"}
    assert await comparing.compare() == 2
    assert await reading.get_many(["same", "changed", "deleted"]) == source.rows


async def test_warming_fills_redis_for_the_other_replicas_or_says_that_it_could_not(source, replica):
    source.rows["k"] = "v"
    assert await (await replica()).warm(["k", "missing"]) == {"k": "v"}
    source.broken = True
    other = await replica()
    assert await other.get("k") == "v"
    with pytest.raises(Unavailable):
        await other.warm(["cold"])


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
async def test_without_redis_reads_go_on_and_a_write_reaches_the_others_afterwards(source, replica, servers, fault):
    redis = servers.start("redis")
    source.rows = {"hot": "old", "cold": "v"}
    policy = {"url": redis.url, "redis_timeout_s": 0.5, "unshared_ttl_s": 600, "filtered": True}
    reading, writing = await replica(**policy), await replica(**policy)
    await reading.get("hot")
    redis.send(fault)
    assert await reading.get_many(["hot", "cold"]) == source.rows
    source.rows["hot"] = "new"
    assert not await writing.invalidate(["hot"])
    assert await writing.get("hot") == "new"
    redis.send(signal.SIGCONT) if fault == signal.SIGSTOP else await asyncio.to_thread(redis.restart)
    await shows(reading, "hot", "new")


async def test_without_redis_edits_still_show_and_the_breaker_still_works(source, replica, servers):
    source.rows["k"] = "old"
    cache = await replica(url=servers.define("redis").url, unshared_ttl_s=0.05)
    assert await cache.get("k") == "old"
    source.rows["k"] = "new"
    await shows(cache, "k", "new")
    source.broken, source.loads = True, []
    assert {await cache.get(f"cold-{number}") for number in range(40)} == {"fallback"}
    assert len(source.loads) < 20
    assert await cache.get("k") == "new"


async def test_a_redis_that_was_rolled_back_does_not_bring_back_an_old_value(source, replica, servers):
    source.rows["k"] = "old"
    cache = await replica(url=servers.start("redis").url)
    await cache.get("k")
    redis = cache._shared.redis
    snapshot = {key: dump for key in cache._shared._keys if (dump := await redis.dump(key))}
    source.rows["k"] = "new"
    await cache.invalidate(["k"])
    rollback = redis.pipeline().flushall()
    for key, dump in snapshot.items():
        rollback.restore(key, 0, dump)
    await rollback.execute()
    assert await cache.get("k") == "new"


async def test_a_full_redis_is_not_filled_further_and_reads_go_on(source, replica, servers):
    source.rows["k"] = "v"
    cache = await replica(url=servers.start("redis").url)
    await cache._shared.redis.config_set("maxmemory", 1)
    assert await cache.get("k") == "v"
    assert not await cache._shared.redis.exists(cache._shared._keys[1])


async def test_it_works_on_redis_cluster(source, replica, servers):
    node = servers.define("redis", {"cluster-enabled": "yes"})
    node.config["cluster-port"] = node.other_port("bus")
    node.start()
    async with connect_redis(Settings(redis_url=node.url)) as admin:
        await admin.execute_command("CLUSTER ADDSLOTSRANGE 0 16383")

        async def is_up():
            return "cluster_state:ok" in str(await admin.execute_command("CLUSTER", "INFO"))

        await eventually_async(is_up)
    source.rows["k"] = "old"
    first, second = [await replica(url=node.url.replace("redis://", "redis+cluster://")) for _ in range(2)]
    assert [await first.get("k"), await second.get("k"), len(source.loads)] == ["old", "old", 1]
    source.rows["k"] = "new"
    assert await first.compare() == 1
    assert await second.get("k") == "new"

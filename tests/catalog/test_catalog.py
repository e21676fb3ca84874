"""Two replicas on a real database, with the queries counted by that database."""

import asyncio
import random
import time

import pytest

from seckill.sale.refusals import Refusal
from seckill.v1 import catalog_pb2 as pb
from tests.support.waiting import eventually_async


async def test_a_write_on_one_replica_shows_at_once_on_the_other(any_shop, replicas):
    writing, reading = await replicas(any_shop, catalog_capture=False)
    assert await reading.title("shoe") is None
    text = {"description": "'; DROP TABLE products; -- %s \\ 👟" + "👟" * 9900, "image": "shoe.png"}
    await writing.put("shoe", "鞋", **text)
    assert await reading.get("shoe") == {"shoe": pb.Product(id="shoe", title="鞋", **text)}
    await writing.put("shoe", "Replaced")
    assert await reading.get("shoe") == {"shoe": pb.Product(id="shoe", title="Replaced")}
    await writing.catalog.DeleteProduct(pb.DeleteProductRequest(id="shoe"), None)
    assert await reading.title("shoe") is None


async def test_ids_that_differ_in_case_accent_or_a_trailing_space_are_different(any_shop, replicas):
    ids = ["shoe", "Shoe", "shoé", "shoe ", '"\\']
    [first] = await replicas(any_shop, 1, catalog_capture=False)
    for product in ids:
        await first.put(product, f"<{product}>")
    assert [await first.title(product) for product in (*ids, "SHOE", "\0")] == [*(f"<{p}>" for p in ids), None, None]
    assert [sorted(page) async for page, _ in first.catalog.table.scan()] == [sorted(ids)]


async def test_a_write_that_breaks_the_shops_own_constraint_is_refused_with_its_name(any_shop, replicas):
    any_shop.sql("ALTER TABLE products ADD CONSTRAINT no_drafts CHECK (title <> 'draft')")
    [replica] = await replicas(any_shop, 1, catalog_capture=False)
    with pytest.raises(Refusal, match=r"refused it.*no_drafts"):
        await replica.put("shoe", "draft")


async def test_a_scan_in_pages_adds_up_to_the_summary(any_shop, replicas, monkeypatch):
    monkeypatch.setattr("seckill.catalog.table.IDS_PER_PAGE", 2)
    for product in "aBcD":
        any_shop.add(product, "t")
    [replica] = await replicas(any_shop, 1, catalog_capture=False)
    pages = [page async for page in replica.catalog.table.scan()]
    assert sorted(product for ids, _ in pages for product in ids) == sorted("aBcD")
    assert await replica.catalog.table.summary() == (4, sum(checksum for _, checksum in pages))


async def test_ten_thousand_reads_of_an_expired_product_cause_one_query(shop, replicas):
    shop.add("shoe", "old")
    both = await replicas(shop, catalog_capture=False)
    [brief] = await replicas(shop, 1, catalog_ttl_s=1, catalog_capture=False)

    async def all_hold_the_brief_entry():
        """On a slow machine it can expire first, and another replica then loads one that lasts."""
        await brief.catalog.cache.invalidate(["shoe"])
        before = shop.queries()
        for replica in (brief, *both):
            await replica.catalog.cache.warm(["shoe"])
        return shop.queries() - before == 1

    await eventually_async(all_hold_the_brief_entry)
    await asyncio.sleep(1.2)
    shop.sql("UPDATE products SET title = 'new'")
    before = shop.queries()
    titles = await asyncio.gather(*(replica.title("shoe") for replica in both * 5000))
    for replica in both:
        await replica.shows("shoe", "new")
    assert set(titles) <= {"old", "new"}
    assert shop.queries() - before == 1


async def test_ten_thousand_reads_of_a_cold_product_cause_one_query(shop, replicas):
    shop.add("shoe", "Shoe")
    both = await replicas(shop)
    before = shop.queries()
    assert set(await asyncio.gather(*(replica.title("shoe") for replica in both * 5000))) == {"Shoe"}
    assert shop.queries() - before == 1


@pytest.mark.parametrize(
    ("size", "reads"), [(10_000, 10_000), pytest.param(1_000_000, 100_000, marks=pytest.mark.slow)]
)
async def test_unknown_products_hardly_reach_the_database(shop, replicas, size, reads):
    shop.fill(size)
    both = await replicas(shop, catalog_compare_interval_s=5)
    before = shop.queries()

    async def read(first):
        for number in range(first, reads, 100):
            assert await both[number % 2].title(f"unknown-{number}") is None

    await asyncio.gather(*map(read, range(100)))
    print("queries:", queries := shop.queries() - before)
    assert queries < 100
    assert await both[0].title(f"p{size - 1:07}") == "bulk"


async def test_killing_redis_under_load_fails_no_hot_read_and_keeps_queries_under_the_cap(shop, replicas, servers):
    redis = servers.start("redis")
    shop.fill(1000)
    both = await replicas(shop, redis_url=redis.url, catalog_loads_per_second=10)
    titles, running = [], True

    async def read(replica, product):
        while running:
            titles.append(await replica.title(product()))
            await asyncio.sleep(0.005)

    hot, cold = lambda: "p0000000", lambda: f"p{random.randrange(1000):07}"
    readers = asyncio.gather(*(read(replica, product) for replica in both * 5 for product in (hot, cold)))
    await eventually_async(lambda: len(titles) > 100)
    began, before = time.monotonic(), shop.queries()
    redis.kill()
    enough = len(titles) + 2000
    await eventually_async(lambda: len(titles) > enough)
    queries = shop.queries() - before
    assert 0 < queries <= 2 * (10 * (time.monotonic() - began) + 2)
    await asyncio.to_thread(redis.start)
    await asyncio.gather(*(replica.settled() for replica in both))
    running = False
    await readers
    assert set(titles) == {"bulk"}


async def test_a_comparison_finds_sql_edits_where_there_is_no_capture(any_shop, replicas, monkeypatch):
    monkeypatch.setattr("seckill.cache.keys.TRICKLE", 0.1)
    monkeypatch.setattr("seckill.catalog.maintenance.REST_FACTOR", 0)
    for product in ("changed", "deleted"):
        any_shop.add(product, "old")
    both = await replicas(any_shop, catalog_capture=False, catalog_compare_interval_s=0.1)
    for replica in both:
        assert set(await replica.get("changed", "deleted", "new")) == {"changed", "deleted"}
    any_shop.sql("UPDATE products SET title = 'new' WHERE id = 'changed'")
    any_shop.sql("DELETE FROM products WHERE id = 'deleted'")
    any_shop.add("new", "new")
    for replica in both:
        for product, title in {"changed": "new", "deleted": None, "new": "new"}.items():
            await replica.shows(product, title)


async def test_with_both_stores_down_it_starts_and_gives_a_marked_fallback(shop, replicas, servers):
    stores = {"redis_url": servers.define("redis").url, "database_url": servers.define("mysql").url}
    [replica] = await replicas(shop, 1, settle=False, **stores)
    assert await replica.get("shoe") == {"shoe": pb.Product(id="shoe", title="shoe", fallback=True)}
    with pytest.raises(Refusal, match="SECKILL_DATABASE_URL"):
        await replica.put("shoe", "Shoe")


async def test_warming_names_the_images_and_the_missing_and_spares_later_readers_a_query(shop, replicas):
    shop.sql("INSERT INTO products VALUES ('a', 'A', NULL, 'one'), ('b', 'B', '', 'one'), ('c', 'C', '', NULL)")
    warming, reading = await replicas(shop)
    warmed = await warming.catalog.Warm(pb.WarmRequest(products=["a", "b", "c", "gone"]), None)
    assert warmed == pb.WarmResponse(images=["one"], missing=["gone"])
    before = shop.queries()
    assert len(await reading.get("a", "b", "c")) == 3
    assert shop.queries() == before
    with pytest.raises(Refusal, match="at most 1,000"):
        await reading.get(*map(str, range(1001)))


async def test_a_warmed_product_is_reloaded_with_nobody_reading_it(shop, replicas):
    shop.add("shoe", "Shoe")
    [replica] = await replicas(shop, 1, catalog_ttl_s=1, catalog_capture=False)
    await replica.catalog.Warm(pb.WarmRequest(products=["shoe"]), None)
    before = shop.queries()
    await eventually_async(lambda: shop.queries() > before)


async def test_writes_that_wait_for_a_lock_hold_up_no_read(shop, replicas):
    for product in ("locked", "free"):
        shop.add(product, "old")
    [replica] = await replicas(shop, 1, catalog_capture=False)
    with shop.engine.begin() as holder:
        holder.exec_driver_sql("SELECT * FROM products WHERE id = 'locked' FOR UPDATE")
        writes = [asyncio.create_task(replica.put("locked", "new")) for _ in range(10)]
        assert [await replica.title("free"), await replica.title("locked")] == ["old", "old"]
        for write in writes:
            write.cancel()
    await replica.shows("locked", "new")

"""Replicas of the catalog in the test's own process, on real servers."""

import asyncio
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest
from sqlalchemy import NullPool, create_engine

from seckill.catalog import service
from seckill.migrations.main import upgrade
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import database_url as parse_url
from seckill.v1 import catalog_pb2 as pb
from tests.support.waiting import eventually_async


class Shop:
    """One database, as the shop's own SQL sees it."""

    def __init__(self, url):
        self.url = url
        self.engine = create_engine(parse_url(Settings(database_url=url)), poolclass=NullPool)
        upgrade(self.engine)
        self.connection = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        if self.engine.dialect.name == "mysql":
            self.sql("SET GLOBAL binlog_row_metadata = DEFAULT")

    def sql(self, statement):
        result = self.connection.exec_driver_sql(statement.replace("%", "%%"))
        return result.all() if result.returns_rows else None

    def add(self, product, title):
        self.sql(f"INSERT INTO products (id, title) VALUES ('{product}', '{title}')")

    def fill(self, count):
        self.sql("SET cte_max_recursion_depth = 10000")
        self.sql(
            "INSERT INTO products (id, title) WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n"
            f" WHERE i < 999) SELECT CONCAT('p', LPAD(a.i * 1000 + b.i, 7, '0')), 'bulk' FROM n a, n b"
            f" WHERE a.i < {count // 1000} ORDER BY 1"
        )

    def queries(self):
        """How many SELECTs on products MySQL itself has counted."""
        [(count,)] = self.sql(
            "SELECT COALESCE(SUM(COUNT_STAR), 0) FROM performance_schema.events_statements_summary_by_digest"
            " WHERE SCHEMA_NAME = DATABASE() AND DIGEST_TEXT LIKE 'SELECT%FROM `products`%'"
        )
        return int(count)


class Replica:
    def __init__(self, catalog, settings, stop):
        self.catalog, self.settings, self.stop = catalog, settings, stop

    async def get(self, *ids):
        response = await self.catalog.GetProducts(pb.GetProductsRequest(ids=ids), None)
        return {product.id: product for product in response.products}

    async def title(self, product):
        found = await self.get(product)
        return found[product].title if found else None

    async def shows(self, product, title):
        async def check():
            assert await self.title(product) == title
            return True

        await eventually_async(check, timeout_s=30, interval_s=0.02)

    async def put(self, product, title, **fields):
        await self.catalog.PutProduct(pb.PutProductRequest(product=pb.Product(id=product, title=title, **fields)), None)

    async def settled(self):
        if self.catalog.table.is_mysql and self.settings.catalog_capture:
            await eventually_async(self.catalog._maintenance._capture.is_live)
        await self.catalog.cache._catch_up()
        await eventually_async(lambda: self.catalog.cache.filter.is_ready)


@pytest.fixture
def open_shop():
    shops = []
    yield lambda url: shops.append(Shop(url)) or shops[-1]
    for shop in shops:
        shop.connection.invalidate()


@pytest.fixture
def shop(open_shop, mysql_url):
    return open_shop(mysql_url)


@pytest.fixture
def any_shop(open_shop, database_url):
    return open_shop(database_url)


@pytest.fixture
async def replicas(redis_url, prefix, monkeypatch):
    """By default nothing expires or is compared, so only an invalidation can make an edit show."""
    policy = service._policy
    patient = {"deadline_s": 30, "load_timeout_s": 30, "redis_timeout_s": 30, "negative_ttl_s": 600, "local_ttl_s": 600}
    monkeypatch.setattr(service, "_policy", lambda settings: replace(policy(settings), **patient))
    monkeypatch.setattr("seckill.cache.cache.SHORT_WAIT_S", 30)
    started = []

    async def start(shop, count=2, settle=True, **changes):
        defaults = {"database_url": shop.url, "redis_url": redis_url, "prefix": prefix, "internal_token": "internal"}
        settings = Settings(**defaults | {"catalog_ttl_s": 600, "catalog_compare_interval_s": 600} | changes)
        for _ in range(count):
            stack = AsyncExitStack()
            started.append(
                Replica(await stack.enter_async_context(service.open_catalog(settings)), settings, stack.aclose)
            )
        if settle:
            await asyncio.gather(*(replica.settled() for replica in started[-count:]))
        return started[-count:]

    yield start
    for replica in started:
        await replica.stop()

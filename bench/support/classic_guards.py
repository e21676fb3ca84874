"""The classic ways to guard stock. Each sells one unit a call, and leaves an order in its store for each."""

import asyncio
import os
import random
import secrets
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

from redis.asyncio import BlockingConnectionPool, Redis
from sqlalchemy import Connection, create_engine, text

from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import database_url

SQL_CONNECTIONS = 16
REDIS_CONNECTIONS = 64
OPTIMISTIC_TRIES = 20


class GaveUp(Exception):
    pass


class Guard(Protocol):
    async def stock_up(self, stock: int) -> None: ...
    async def buy(self, buyer: str) -> bool: ...
    async def close(self) -> int:
        """Returns how many orders its store has."""


class Unguarded:
    """The control: it reads the stock, and writes back one less."""

    READ = "SELECT stock, version FROM guards_items"
    WRITE = "UPDATE guards_items SET stock = :stock - 1, version = :version + 1"

    def __init__(self, connections: int = SQL_CONNECTIONS) -> None:
        self._engine = create_engine(database_url(Settings()), pool_size=connections, isolation_level="READ COMMITTED")
        self._threads = ThreadPoolExecutor(connections)

    async def stock_up(self, stock: int) -> None:
        with self._engine.begin() as connection:
            connection.execute(text("CREATE TABLE guards_items (id INT PRIMARY KEY, stock INT, version INT)"))
            connection.execute(text("CREATE TABLE guards_orders (buyer VARCHAR(64) PRIMARY KEY)"))
            connection.execute(text("INSERT INTO guards_items VALUES (1, :stock, 0)"), {"stock": stock})

    def _sell(self, connection: Connection, buyer: str) -> bool:
        item = connection.execute(text(self.READ)).one()._asdict()
        if item["stock"] < 1:
            return False
        if not connection.execute(text(self.WRITE), item).rowcount:
            raise GaveUp
        connection.execute(text("INSERT INTO guards_orders VALUES (:buyer)"), {"buyer": buyer})
        return True

    async def buy(self, buyer: str) -> bool:
        def transact() -> bool:
            with self._engine.begin() as connection:
                return self._sell(connection, buyer)

        return await asyncio.get_running_loop().run_in_executor(self._threads, transact)

    async def close(self) -> int:
        self._threads.shutdown(cancel_futures=True)
        with self._engine.begin() as connection:
            orders: int = connection.execute(text("SELECT COUNT(*) FROM guards_orders")).scalar_one()
            connection.execute(text("DROP TABLE guards_items, guards_orders"))
        self._engine.dispose()
        return orders


class RowLock(Unguarded):
    READ = f"{Unguarded.READ} FOR UPDATE"


class QueuedRowLock(RowLock):
    """One consumer takes the purchases from a queue, so the lock is never contended."""

    def __init__(self) -> None:
        super().__init__(connections=1)


class Optimistic(Unguarded):
    WRITE = f"{Unguarded.WRITE} WHERE version = :version"

    async def buy(self, buyer: str) -> bool:
        for tried in range(OPTIMISTIC_TRIES):
            try:
                return await super().buy(buyer)
            except GaveUp:
                await asyncio.sleep(random.uniform(0, min(0.5, 0.002 * 2**tried)))
        raise GaveUp


class RedisLocks:
    """Each slice of the stock has its own lock. A process's writers queue for it locally instead of polling Redis."""

    def __init__(self, stripes: int) -> None:
        pool = BlockingConnectionPool.from_url(
            os.environ["SECKILL_REDIS_URL"], max_connections=REDIS_CONNECTIONS, timeout=None
        )
        self._redis, self._key = Redis.from_pool(pool), f"guards:{secrets.token_hex(4)}"
        self._turns = [asyncio.Lock() for _ in range(stripes)]
        self._stocked = list(range(stripes))

    async def stock_up(self, stock: int) -> None:
        stripes = len(self._turns)
        await self._redis.hset(self._key, mapping={str(n): len(range(n, stock, stripes)) for n in range(stripes)})

    async def buy(self, buyer: str) -> bool:
        while self._stocked:
            stripe = random.choice(self._stocked)
            async with self._turns[stripe]:
                if stripe not in self._stocked:
                    continue
                async with self._redis.lock(f"{self._key}:{stripe}", timeout=30, thread_local=False):
                    if left := int(await self._redis.hget(self._key, str(stripe))):
                        sale = self._redis.pipeline().hset(self._key, str(stripe), str(left - 1))
                        await sale.rpush(f"{self._key}:orders", buyer).execute()
                        return True
                self._stocked.remove(stripe)
        return False

    async def close(self) -> int:
        orders: int = await self._redis.llen(f"{self._key}:orders")
        await self._redis.delete(self._key, f"{self._key}:orders")
        await self._redis.aclose()
        return orders

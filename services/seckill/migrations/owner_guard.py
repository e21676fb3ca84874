"""Keeps a running process out of another release's database.

Each connection is checked as it leaves a pool, not once at the start. So a process can start while the database is
down, and it stops when the database is moved.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from sqlalchemy import Connection, Engine, event

from seckill.migrations.owner import NotOwner, check_owner
from seckill.runtime.process import Process
from seckill.runtime.stores.database import CONNECT_TIMEOUT_S, database_errors, open_engine
from seckill.sale.refusals import Unavailable

TRUSTED_S = 1


async def run_as_owner(main: Callable[[Process], Awaitable[None]], process: Process) -> None:
    loop, refusals = asyncio.get_running_loop(), list[NotOwner]()

    def check(connection: Connection) -> None:
        now = time.monotonic()
        if not refusals and now < connection.info.get("owned_until", 0):
            return
        try:
            check_owner(connection, process.settings.release_id)
        except NotOwner as refusal:
            connection.close()
            refusals[:] = [refusal]
            loop.call_soon_threadsafe(process.stopping.set)
            # As an outage, so that no order is blamed and parked.
            raise Unavailable("The database belongs to another release.") from None
        except Exception:
            connection.close()
            raise
        connection.info["owned_until"] = now + TRUSTED_S

    event.listen(Engine, "engine_connect", check)
    if process.settings.database_url:
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(asyncio.to_thread(_connect_once, open_engine(process.settings)), CONNECT_TIMEOUT_S)
    if not refusals:
        await main(process)
    if refusals:
        raise refusals[0]


def _connect_once(engine: Engine) -> None:
    try:
        with database_errors():
            engine.connect().close()
    finally:
        engine.dispose()

"""Brings the database's schema up to this release and makes that its owner, one process at a time."""

import asyncio
import logging
import time
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Engine, text

from seckill.migrations.owner import become_owner, check_owner
from seckill.runtime.process import Process
from seckill.runtime.stores.database import database_errors, open_engine
from seckill.runtime.telemetry.failure_log import FailureLog
from seckill.sale.refusals import Unavailable

log = logging.getLogger(__name__)

PATIENCE_S = 300
# Both locks end with the connection. MySQL's names are shared by all databases of a server.
_TRY_LOCK = {
    "mysql": "SELECT GET_LOCK(CONCAT('seckill-', LEFT(DATABASE(), 56)), 0)",
    "postgresql": "SELECT pg_try_advisory_lock(hashtext('seckill-migrate'))",
}


def upgrade(engine: Engine, release: str = "", move_code: str = "") -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with database_errors(), engine.connect() as connection:
        try:
            if not connection.scalar(text(_TRY_LOCK[engine.dialect.name])):
                raise Unavailable("Another process is migrating the database.")
            owner = check_owner(connection, release, move_code)
            known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
            newer = set(MigrationContext.configure(connection).get_current_heads()) - known
            connection.commit()
            if newer:
                log.info("The schema is of a later release (%s), and stays as it is", ", ".join(sorted(newer)))
            else:
                config.attributes["connection"] = connection
                command.upgrade(config, "heads")
                connection.commit()
            become_owner(connection, release, owner)
        finally:
            connection.invalidate()


async def main(process: Process) -> None:
    process.require("database_url")
    engine = open_engine(process.settings)
    deadline, failures = time.monotonic() + PATIENCE_S, FailureLog(log, "The migration waits")
    while True:
        try:
            return await asyncio.to_thread(upgrade, engine, process.settings.release_id, process.settings.take_database)
        except Unavailable as outage:
            if time.monotonic() > deadline or process.stopping.is_set():
                raise
            failures.failed(outage)
        await asyncio.sleep(0.5)

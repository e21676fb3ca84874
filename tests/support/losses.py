"""Making a stack's own stores lose data, as they do in production."""

import asyncio
import shutil
import subprocess
import uuid

from seckill.broker import open_broker
from seckill.runtime.settings import Settings
from seckill.runtime.stores.database import open_engine
from tests.support.waiting import eventually


def _copy(source, target):
    subprocess.run(["cp", "--archive", source, target], check=True)  # PostgreSQL checks the owner


def wait_for_database(stack):
    engine = open_engine(Settings(**stack.settings))
    eventually(lambda: engine.connect().close() or True, 120, retry=(Exception,))
    engine.dispose()


def back_up_database(stack):
    """Copies the data folder while the server is down, and returns the copy."""
    backup = stack.folder.data / f"backup-{uuid.uuid4().hex[:8]}"
    with stack.held("database"):
        _copy(stack.folder.data / "database/data", backup)
    wait_for_database(stack)
    return backup


def restore_database(stack, backup):
    data = stack.folder.data / "database/data"
    with stack.held("database"):
        shutil.rmtree(data)
        backup.rename(data)


def lose_queue(stack, event):
    """Kafka loses the topic's files. RabbitMQ loses the queues, which the operator then makes again."""
    if stack.names("kafka"):
        with stack.held("kafka"):
            folders = list((stack.folder.data / "kafka/data").glob(f"*.{event}.*.orders-*"))
            assert folders
            for folder in folders:
                shutil.rmtree(folder)
        return

    async def remove():
        broker = open_broker(Settings(**stack.settings))
        try:
            await broker.remove(event)
        finally:
            await broker.close()

    asyncio.run(remove())

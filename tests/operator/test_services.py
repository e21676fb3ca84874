import asyncio
from contextlib import aclosing

from seckill.runtime.settings import Settings
from seckill_cli.stack.folder import free_port
from seckill_operator import services as module
from seckill_operator.services import SLOTS, Services
from tests.support.waiting import eventually_async


async def test_hung_events_are_paced_and_hold_up_no_other(monkeypatch):
    unused = f"127.0.0.1:{free_port()}"
    settings = Settings(
        broker_url=f"kafka://{unused}", inventory_target=unused, order_target=unused, image_target=unused
    )
    monkeypatch.setattr(module, "SLOW_CALL_S", 0.2)
    started = []

    async def hang(operation):
        async with services.slot(operation):
            started.append(operation)
            await asyncio.Event().wait()

    async with aclosing(Services(settings)) as services:
        tasks = [asyncio.create_task(hang(operation)) for operation in ["create"] * 3 * SLOTS + ["edit"]]
        await asyncio.sleep(0)
        assert started == ["create"] * SLOTS + ["edit"]
        await eventually_async(lambda: len(started) == len(tasks))
        for task in tasks:
            task.cancel()

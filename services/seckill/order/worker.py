"""The worker: stores one event's queued orders."""

from seckill.broker import open_broker
from seckill.broker.consume import Consumer
from seckill.order.intake.handler import Intake
from seckill.runtime.process import Process
from seckill.runtime.stores.database import Database


async def main(process: Process) -> None:
    process.require("event", "broker_url", "database_url")
    event, database, broker = process.settings.event, Database(process.settings), open_broker(process.settings)
    consumer = Consumer(broker, event, Intake(event, database, broker, process.stopping, capped=True))
    process.spawn(process.serve_until_stopped())
    try:
        await consumer.run(process.stopping)
    finally:
        await broker.close()
        database.close()

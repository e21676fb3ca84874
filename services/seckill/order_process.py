"""The order process: the ledger's two APIs, its background work, and the catalog, which shares its database."""

from functools import partial

from prometheus_client import Gauge

from seckill.broker import open_broker
from seckill.broker.consume import DEAD_LETTERS, RETRIES
from seckill.catalog.service import start_catalog
from seckill.order.api.ledger_service import LedgerService
from seckill.order.api.order_service import CHANGES, OrderService
from seckill.order.intake.backlog import Backlog
from seckill.order.intake.handler import DELAY, STORED
from seckill.order.ledger.events import list_events
from seckill.order.payments.holds import EXPIRED, Expiry
from seckill.order.webhooks import start_webhooks
from seckill.runtime.process import Process
from seckill.runtime.rpc.server import serve_grpc
from seckill.runtime.stores.database import Database
from seckill.runtime.telemetry.event_series import forget_other_events
from seckill.v1.ledger_pb2_grpc import add_LedgerServiceServicer_to_server
from seckill.v1.order_pb2_grpc import add_OrderServiceServicer_to_server

SHOP_SERVICE = "seckill.v1.OrderService"
REFUNDS_DUE = Gauge("seckill_refunds_due", "Orders that were paid too late and are not refunded yet.", ["event"])


async def main(process: Process) -> None:
    process.require("database_url", "broker_url", "redis_url", "internal_token")
    database, broker = Database(process.settings), open_broker(process.settings)
    backlog = Backlog(database, broker, process.stopping)

    async def refresh_series() -> None:
        events = await database.transact(list_events)
        REFUNDS_DUE.clear()
        for event in events:
            REFUNDS_DUE.labels(event.name).set(event.refunds_due)
        forget_other_events({event.name for event in events}, STORED, DELAY, CHANGES, EXPIRED, RETRIES, DEAD_LETTERS)

    services = {
        SHOP_SERVICE: partial(add_OrderServiceServicer_to_server, OrderService(database, backlog)),
        "seckill.v1.LedgerService": partial(add_LedgerServiceServicer_to_server, LedgerService(database, backlog)),
    }
    process.every(0.25, Expiry(database).expire_due, "Expiring holds")
    process.every(5, refresh_series, "Refreshing the metrics")
    start_webhooks(process, database)
    try:
        async with (
            start_catalog(process, database) as catalog,
            serve_grpc(process.settings, {**services, **catalog}, open_to_shop=[SHOP_SERVICE, *catalog]),
        ):
            await process.serve_until_stopped()
    finally:
        await process.end_background_work()
        await broker.close()
        database.close()

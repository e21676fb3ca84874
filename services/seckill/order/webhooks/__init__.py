"""Signed webhooks from the change feed."""

from seckill.runtime.database import Database
from seckill.runtime.process import Process


def start_webhooks(process: Process, database: Database) -> None:
    if not process.settings.webhook_url:
        return
    process.require("webhook_secret")

"""The catalog's gRPC service."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import grpc

from seckill.runtime.database import Database
from seckill.runtime.process import Process


@asynccontextmanager
async def start_catalog(
    process: Process, database: Database
) -> AsyncIterator[dict[str, Callable[[grpc.aio.Server], None]]]:
    yield {}

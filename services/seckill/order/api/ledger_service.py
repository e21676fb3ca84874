"""The gRPC API through which inventory defines events, follows the ledger and runs the fence."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial

from seckill.order.intake.backlog import Backlog
from seckill.order.ledger import events, feed, totals
from seckill.runtime.rpc.server import Context
from seckill.runtime.stores.database import Database
from seckill.v1 import ledger_pb2 as pb
from seckill.v1.ledger_pb2_grpc import LedgerServiceServicer


class LedgerService(LedgerServiceServicer):
    def __init__(self, database: Database, backlog: Backlog) -> None:
        self._database, self._backlog = database, backlog
        # A snapshot keeps its connection from start to end.
        self._snapshots = asyncio.Semaphore(max(1, database.pool_size // 4))

    async def Define(self, request: pb.DefineRequest, context: Context) -> pb.DefineResponse:
        return await self._database.transact(events.define, request)

    async def GetDefinition(self, request: pb.GetDefinitionRequest, context: Context) -> pb.GetDefinitionResponse:
        return pb.GetDefinitionResponse(definition=await self._database.transact(events.read_definition, request.event))

    async def ListHeads(self, request: pb.ListHeadsRequest, context: Context) -> pb.ListHeadsResponse:
        if request.event:
            rows = [await self._database.transact(events.find_event, request.event)]
        else:
            rows = [*await self._database.transact(events.list_events, skip_retired=request.skip_retired)]
        return pb.ListHeadsResponse(heads=map(events.head_of, rows))

    async def GetTotals(self, request: pb.GetTotalsRequest, context: Context) -> pb.GetTotalsResponse:
        broker_empty = request.ask_broker and await self._backlog.is_empty(request.event)
        read = partial(totals.read_totals, self._database.engine, request.event, recount=request.recount)
        return pb.GetTotalsResponse(totals=await self._database.run(read), broker_empty=broker_empty)

    async def ListTransitions(self, request: pb.ListTransitionsRequest, context: Context) -> pb.ListTransitionsResponse:
        return await self._database.transact(feed.read_transitions, request.event, request.after)

    async def Drain(self, request: pb.DrainRequest, context: Context) -> pb.DrainResponse:
        await self._backlog.sweep(request.event)
        return pb.DrainResponse()

    async def BeginEpoch(self, request: pb.BeginEpochRequest, context: Context) -> pb.BeginEpochResponse:
        return pb.BeginEpochResponse(
            epoch=await self._database.transact(events.begin_epoch, request.event, request.above)
        )

    async def SealEpoch(self, request: pb.SealEpochRequest, context: Context) -> pb.SealEpochResponse:
        if request.epoch > 1:  # nothing can have been published before the first
            await self._backlog.flush(request.event)
        await self._database.transact(totals.seal_epoch, request.event, request.epoch)
        return pb.SealEpochResponse()

    async def Snapshot(self, request: pb.SnapshotRequest, context: Context) -> AsyncIterator[pb.SnapshotResponse]:
        async with self._snapshots:
            pages = totals.snapshot(self._database.engine, request.event)
            reading = None
            try:
                # Shielded, since a generator cannot be closed while a thread is inside it.
                while page := await asyncio.shield(
                    reading := asyncio.create_task(self._database.run(partial(next, pages, None)))
                ):
                    yield page
            finally:
                if reading:
                    await asyncio.wait([reading])
                await asyncio.to_thread(pages.close)

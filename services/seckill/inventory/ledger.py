"""The ledger, as inventory reaches it through the order service."""

from collections.abc import AsyncGenerator

from seckill.runtime.rpc.client import Downstream
from seckill.v1 import ledger_pb2 as pb
from seckill.v1.ledger_pb2_grpc import LedgerServiceStub
from seckill.v1.sale_pb2 import Definition

# For the calls whose work grows with the sale: draining, counting and reading all its orders.
LONG_DEADLINE_S = 1800
RECOUNT_DEADLINE_S = 60
# Buyers wait for the confirmation of an epoch.
HEAD_DEADLINE_S = 2


class Ledger:
    def __init__(self, order: Downstream) -> None:
        self._order, self._stub = order, LedgerServiceStub(order.channel)

    async def define(self, request: pb.DefineRequest) -> pb.DefineResponse:
        return await self._order.call(self._stub.Define, request)

    async def definition(self, event: str) -> Definition:
        return (await self._order.call(self._stub.GetDefinition, pb.GetDefinitionRequest(event=event))).definition

    async def head(self, event: str) -> pb.Head:
        request = pb.ListHeadsRequest(event=event)
        return (await self._order.call(self._stub.ListHeads, request, timeout_s=HEAD_DEADLINE_S)).heads[0]

    async def heads(self, *, skip_retired: bool) -> dict[str, pb.Head]:
        response = await self._order.call(self._stub.ListHeads, pb.ListHeadsRequest(skip_retired=skip_retired))
        return {head.event: head for head in response.heads}

    async def totals(self, event: str, *, recount: bool, ask_broker: bool) -> pb.GetTotalsResponse:
        request = pb.GetTotalsRequest(event=event, recount=recount, ask_broker=ask_broker)
        return await self._order.call(self._stub.GetTotals, request, timeout_s=RECOUNT_DEADLINE_S)

    async def transitions(self, event: str, after: int) -> pb.ListTransitionsResponse:
        return await self._order.call(self._stub.ListTransitions, pb.ListTransitionsRequest(event=event, after=after))

    async def drain(self, event: str) -> None:
        await self._order.call(self._stub.Drain, pb.DrainRequest(event=event), timeout_s=LONG_DEADLINE_S)

    async def begin_epoch(self, event: str, above: int) -> int:
        return (await self._order.call(self._stub.BeginEpoch, pb.BeginEpochRequest(event=event, above=above))).epoch

    async def seal_epoch(self, event: str, epoch: int) -> None:
        request = pb.SealEpochRequest(event=event, epoch=epoch)
        await self._order.call(self._stub.SealEpoch, request, timeout_s=LONG_DEADLINE_S)

    async def snapshot(self, event: str) -> AsyncGenerator[pb.SnapshotResponse]:
        request = pb.SnapshotRequest(event=event)
        with self._order.guard():
            pages = self._stub.Snapshot(request, timeout=LONG_DEADLINE_S, metadata=self._order.metadata())
            try:
                async for page in pages:
                    yield page
            finally:
                pages.cancel()

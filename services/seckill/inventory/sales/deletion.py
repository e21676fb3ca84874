"""Deleting an event: it is retired once all its orders are in the ledger, and purged once its keys are gone."""

import asyncio
from functools import partial

from seckill.inventory.gate.client import Gate
from seckill.inventory.ledger import Ledger
from seckill.inventory.recovery.fence import Fence, FenceBusy
from seckill.inventory.sales.registry import POLL_S, Registry
from seckill.runtime.concurrency.single_flight import SingleFlight
from seckill.sale.refusals import Code, Refusal
from seckill.v1.ledger_pb2 import DefineRequest
from seckill.v1.sale_pb2 import LIFECYCLE_CLOSING, LIFECYCLE_PURGED, LIFECYCLE_RETIRED, Definition


class Deletion:
    def __init__(self, gate: Gate, ledger: Ledger, fence: Fence, registry: Registry) -> None:
        self._gate, self._ledger, self._fence, self._registry = gate, ledger, fence, registry
        self._retirements: SingleFlight[str, Definition] = SingleFlight()

    async def retire(self, event: str) -> Definition:
        """The fence of a large event can outlast its caller's deadline, so it goes on, and a retry joins it."""
        return await self._retirements.share(event, partial(self._retire, event))

    async def _retire(self, event: str) -> Definition:
        definition = (await self._ledger.define(DefineRequest(name=event, lifecycle=LIFECYCLE_CLOSING))).definition
        while definition.lifecycle == LIFECYCLE_CLOSING:
            try:
                async with self._fence.lock(event):
                    if definition.event.purge_on_delete:
                        await self._fence.close_and_drain(event)
                    else:  # the gate stays, to answer repeats
                        await self._fence.rebuild(event, "It was deleted.")
                    retired = DefineRequest(name=event, lifecycle=LIFECYCLE_RETIRED)
                    definition = (await self._ledger.define(retired)).definition
                    self._registry.follow(await self._ledger.head(event))
            except FenceBusy:
                await asyncio.sleep(POLL_S)
                definition = await self._ledger.definition(event)
        return definition

    async def purge(self, event: str) -> None:
        """The keys go first as well as last: once the ledger says "purged", nobody would ask again."""
        if (await self._ledger.head(event)).lifecycle < LIFECYCLE_RETIRED:
            raise Refusal(Code.WRONG_STATE, "Only a retired event can be purged.")
        await self._gate.remove(event)
        purged = await self._ledger.define(DefineRequest(name=event, lifecycle=LIFECYCLE_PURGED))
        if purged.definition.lifecycle == LIFECYCLE_PURGED:
            self._registry.drop(event)
            await self._gate.remove(event)

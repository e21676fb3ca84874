"""Making a win final: publish it, confirm the epoch where a primary can be deposed, then settle the outbox's entry."""

from collections.abc import Mapping

from seckill.broker.interface import Broker
from seckill.inventory.gate import Gate, GateClosed
from seckill.inventory.ledger import Ledger
from seckill.inventory.replies import Winners
from seckill.runtime.breaker import Breaker
from seckill.v1.queue_pb2 import OrderRecord


class Outbox:
    def __init__(self, gate: Gate, ledger: Ledger, broker: Broker, *, always_confirm: bool) -> None:
        self._gate, self._ledger, self._broker, self.always_confirm = gate, ledger, broker, always_confirm
        # One for each event, as a missing topic must not stop the others. Buyers never carry its probes.
        self._breakers: dict[str, Breaker] = {}

    def problem(self, event: str) -> str:
        """Why the event's winners cannot be published, if they cannot."""
        breaker = self._breakers.get(event)
        return breaker.last_error if breaker and breaker.is_open else ""

    def _breaker(self, event: str) -> Breaker:
        if event not in self._breakers:
            self._breakers[event] = Breaker(f"broker/{event}", max_run=2)
        return self._breakers[event]

    async def deliver(self, event: str, winners: Winners, *, replicated: bool, span_ids: Mapping[str, str]) -> None:
        grant, batch, passengers = winners.grant, winners.batch, winners.passengers
        record = OrderRecord(
            event=event,
            epoch=grant.epoch,
            accepted_ms=grant.accepted_ms,
            expires_ms=grant.expires_ms,
            prices={sku: price for sku, price in grant.prices if price},
            span_ids=span_ids,
        )
        add = record.reservations.add
        ids, skus, quantities = batch.ids, batch.skus, batch.quantities
        buyers, trace_ids = passengers.buyers, passengers.trace_ids
        for i in grant.winners:
            add(id=ids[i], buyer=buyers[i], sku=skus[i], quantity=quantities[i], trace_id=trace_ids[i])
        with self._breaker(event):
            await self._broker.publish(event, record.SerializeToString())
        # Before settling, or a repeat could hear 202 from a deposed primary for a record that no fence will store.
        if (replicated or self.always_confirm) and (await self._ledger.head(event)).epoch != grant.epoch:
            raise GateClosed(f"The gate of {event} is closed: the ledger has begun a later epoch.")
        await self._gate.settle(event, grant.epoch, grant.batch)

    async def relay(self, event: str, epoch: int, batch: int, *, replicated: bool) -> None:
        """Delivers an entry that its own replica may have left behind. The ledger skips a second copy."""
        if winners := await self._gate.unsettled(event, epoch, batch):
            await self.deliver(event, winners, replicated=replicated, span_ids={})

    async def probe(self, event: str) -> None:
        """For an open breaker with nothing to relay."""
        with self._breaker(event):
            await self._broker.backlog(event)

    def forget(self, event: str) -> None:
        if breaker := self._breakers.pop(event, None):
            breaker.discard()

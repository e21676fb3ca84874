"""What the operator knows of the sales.

Each poll lists only those that are unfinished or have just changed. The idle ones are remembered, and are listed apart
from the poll, so that a live sale never waits for them.
"""

from time import monotonic

from seckill.sale.refusals import Refusal
from seckill.v1.inventory_pb2 import Sale
from seckill_operator.services import Services

# Inventory lists a changed sale for 5 s, so a longer gap between two polls may have hidden a change.
LONGEST_GAP_S = 4
# A restored database can differ in sales that nothing wakes.
LIST_IDLE_EVERY_S = 300


class SaleCache:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.known: dict[str, Sale] = {}
        """From the last list that had each, or from a later answer about it."""
        self.polled: set[str] = set()
        """The names that are not idle."""
        self.failure: Refusal | None = None
        """Set while the polls fail, so that the unfinished sales are stale."""
        self.is_complete = False
        """Whether the idle sales have been listed, so that an unknown name has no sale."""
        self.without_topics: set[str] = set()
        """The finished sales whose topics this process has seen to be gone."""
        self._recorded: set[str] = set()
        self._newer_than_idle_list: set[str] = set()
        self._polled_at = self._idle_due_at = float("-inf")

    def record(self, name: str, sale: Sale | None) -> None:
        """Takes an answer about one sale, which a list that is already under way must not undo."""
        self._recorded.add(name)
        self._newer_than_idle_list.add(name)
        self.polled.add(name)
        self._put(name, sale)

    async def poll(self) -> None:
        self._recorded.clear()
        asked = monotonic()
        try:
            listed = await self._list(skip_idle=True)
        except Refusal as failure:
            self.failure = failure
            return
        for name in listed.keys() - self._recorded:
            self._put(name, listed[name])
        polled = listed.keys() | self._recorded
        # A sale leaves the polls in the very step that finishes it.
        if self.polled - polled or monotonic() - self._polled_at > LONGEST_GAP_S:
            self._idle_due_at = float("-inf")
        self._newer_than_idle_list |= polled
        self.polled, self._polled_at, self.failure = polled, asked, None

    async def list_idle_if_due(self) -> set[str]:
        """Returns the names whose sale has changed, appeared or gone."""
        if self.failure or monotonic() < self._idle_due_at:
            return set()
        self._newer_than_idle_list, self._idle_due_at = set(self.polled), monotonic() + LIST_IDLE_EVERY_S
        try:
            listed = await self._list(skip_idle=False)
        except Refusal:
            self._idle_due_at = float("-inf")
            raise
        names = (listed.keys() | self.known.keys()) - self._newer_than_idle_list
        changed = {name for name in names if not _is_same(self.known.get(name), listed.get(name))}
        for name in changed:
            self._put(name, sale := listed.get(name))
            if sale and not sale.finished:
                self.polled.add(name)
        self.is_complete = True
        return changed

    async def _list(self, *, skip_idle: bool) -> dict[str, Sale]:
        return {sale.definition.event.name: sale for sale in await self._services.list_sales(skip_idle=skip_idle)}

    def _put(self, name: str, sale: Sale | None) -> None:
        if sale:
            self.known[name] = sale
        else:
            self.known.pop(name, None)
        if not (sale and sale.finished):
            self.without_topics.discard(name)


def _is_same(known: Sale | None, listed: Sale | None) -> bool:
    if known is None or listed is None:
        return known is listed
    known.now_ms = listed.now_ms
    return known == listed

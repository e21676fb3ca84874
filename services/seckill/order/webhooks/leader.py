"""Which replica sends. The turn is a row in SQL, so it needs no Redis, and its lock guards every write to the outbox.

The holder keeps changing the row. Another replica takes over when it has seen the row stand still for TURN_S by its
own clock, so clocks need not agree.
"""

import time

from sqlalchemy import Connection, select, update

from seckill.order.webhooks.tables import senders

TURN_S = 8
# A holder goes on sending for half a turn after it last saw the row, which must end before anyone can take over.
BEAT_S = TURN_S / 4
NOBODY = ""


class Turn:
    def __init__(self, name: str) -> None:
        self._name = name
        self._beat_seen, self._seen_at = -1, 0.0
        self.is_new = False
        """The last `hold` took the turn over."""
        self.is_first = False
        """No replica had ever had the turn before."""

    def hold(self, connection: Connection) -> bool:
        """Keeps or takes the turn if it can. No other replica can then take it until the transaction ends."""
        owner, beat = connection.execute(select(senders.c.owner, senders.c.beat).with_for_update()).one()
        now = time.monotonic()
        if beat != self._beat_seen:
            self._beat_seen, self._seen_at = beat, now
        still_s = now - self._seen_at
        if owner not in (self._name, NOBODY) and still_s < TURN_S:
            return False
        self.is_new, self.is_first = owner != self._name, beat == 0
        if self.is_new or still_s >= BEAT_S:
            connection.execute(update(senders).values(owner=self._name, beat=beat + 1))
        return True

    def give_up(self, connection: Connection) -> bool:
        """Whether this replica had the turn."""
        mine = update(senders).where(senders.c.owner == self._name)
        return bool(connection.execute(mine.values(owner=NOBODY)).rowcount)

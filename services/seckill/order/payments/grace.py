"""The grace after an outage: no hold expires until the shop has had time to repeat the payments that failed.

Gateways send heartbeats along the path that payments take. Holds expire only up to the last heartbeat, so none does
during an outage. When it ends, the orders that existed get a grace period.
"""

from sqlalchemy import Connection, select, update

from seckill.order.ledger.events import now_ms
from seckill.order.ledger.schema import AnyRow, uptime
from seckill.sale.limits import HEARTBEAT_S

# A gateway reports the failures that it sees, so only silence has to be inferred. A busy machine can be this late.
SILENCE_MS = 3000
MAX_GRACE_MS = 15 * 60_000

_READ = select(uptime)
_UPDATE = update(uptime)


def read_uptime(connection: Connection) -> AnyRow:
    return connection.execute(_READ).one()


def record_heartbeat(connection: Connection, *, interrupted: bool, min_grace_s: float) -> None:
    now, last = now_ms(), read_uptime(connection).heartbeat_ms
    silence_ms = now - last if last else 0
    if interrupted or silence_ms > SILENCE_MS:
        # A shop that doubles its waits tries again within the outage's own length.
        begin_grace(connection, max(min_grace_s, min(silence_ms, MAX_GRACE_MS) / 1000))
    if not last or silence_ms >= HEARTBEAT_S * 500:  # another gateway's may be recent enough
        connection.execute(_UPDATE, {"heartbeat_ms": now})


def begin_grace(connection: Connection, grace_s: float) -> None:
    now, ends_ms = now_ms(), connection.execute(_READ.with_for_update()).one().grace_ends_ms
    connection.execute(_UPDATE, {"outage_ended_ms": now, "grace_ends_ms": max(ends_ms, now + int(grace_s * 1000))})

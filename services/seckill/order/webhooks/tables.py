"""The webhooks' own tables. The ledger's are only read."""

from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary, MetaData, String, Table, UniqueConstraint

from seckill.order.ledger.schema import EXACT_TEXT

metadata = MetaData()

senders = Table(
    "webhook_sender",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False, comment="There is one row"),
    Column("owner", String(32), nullable=False),
    Column("beat", BigInteger, nullable=False),
    **EXACT_TEXT,
)

cursors = Table(
    "webhook_cursors",
    metadata,
    Column("event_id", Integer, primary_key=True, autoincrement=False),
    Column("sequence", BigInteger, nullable=False, comment="Changes up to here are delivered or in webhook_outbox"),
    Column("recovery_ms", BigInteger, nullable=False, server_default="0"),  # when the last one taken had finished
    **EXACT_TEXT,
)

FRESH = 0

deliveries = Table(
    "webhook_outbox",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("order_id", String(32), nullable=False),
    Column("payload", LargeBinary, nullable=False, comment="A seckill.v1.Change"),
    Column("changed_ms", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("due_ms", BigInteger, comment="0 if not tried yet; NULL behind an earlier change of the same order"),
    Column("event_id", Integer, nullable=False, server_default="0"),  # rows of the previous release share queue 0
    Index("webhooks_by_event", "event_id", "due_ms", "id"),
    Index("webhook_events_by_due", "due_ms", "event_id"),
    UniqueConstraint("order_id", "id", name="webhooks_by_order"),
    UniqueConstraint("due_ms", "id", name="webhooks_by_due"),
    UniqueConstraint("changed_ms", "id", name="webhooks_by_age"),
    **EXACT_TEXT,
)

# The webhooks of recoveries. The previous release would send any row of the outbox as an order's change.
notices = Table(
    "webhook_notices",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("event", String(253), nullable=False),
    Column("payload", LargeBinary, nullable=False, comment="A seckill.v1.Recovery"),
    Column("changed_ms", BigInteger, nullable=False),
    Column("failures", Integer, nullable=False),
    Column("due_ms", BigInteger, nullable=False, comment="0 if not tried yet"),
    **EXACT_TEXT,
)

"""The webhooks' own tables. The ledger's are only read."""

from sqlalchemy import BigInteger, Column, Integer, LargeBinary, MetaData, String, Table, UniqueConstraint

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
    UniqueConstraint("order_id", "id", name="webhooks_by_order"),
    UniqueConstraint("due_ms", "id", name="webhooks_by_due"),
    UniqueConstraint("changed_ms", "id", name="webhooks_by_age"),
    **EXACT_TEXT,
)

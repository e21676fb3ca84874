"""The ledger's first tables."""

from typing import Any

from alembic import op
from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Integer,
    LargeBinary,
    String,
    UniqueConstraint,
)

revision = "ledger_1"
down_revision = None

OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_0900_bin", "if_not_exists": True}


def upgrade() -> None:
    # MySQL commits each statement, so a run that was killed is finished by the next.
    op.create_table(
        "events",
        Column("id", Integer, primary_key=True),
        Column("name", String(253), nullable=False, unique=True),
        Column("definition", LargeBinary(2**24 - 1), nullable=False, comment="A seckill.v1.Event"),
        Column("revision", BigInteger, nullable=False),
        Column("halted", Boolean, nullable=False),
        Column("lifecycle", Integer, nullable=False, comment="A seckill.v1.Lifecycle"),
        Column("epoch", BigInteger, nullable=False, comment="The newest epoch that has begun"),
        Column("sealed_epoch", BigInteger, nullable=False, comment="Records of older epochs are dropped"),
        Column("limit_guard", BigInteger, nullable=False, comment="The highest limit per buyer since the last fence"),
        Column("sequence", BigInteger, nullable=False, comment="Of the feed's newest row"),
        Column("transition", BigInteger, nullable=False, comment="The sequence of the newest row in changes"),
        Column("orders", BigInteger, nullable=False),
        Column("dead_letters", BigInteger, nullable=False),
        Column("refunds_due", BigInteger, nullable=False),
        Column("writes_per_second", BigInteger, nullable=False),
        Column("write_after_us", BigInteger, nullable=False, comment="When the write cap allows more"),
        **OPTIONS,
    )
    op.create_table(
        "items",
        Column("event_id", Integer, primary_key=True),
        Column("sku", String(64), primary_key=True),
        Column("stock_guard", BigInteger, nullable=False, comment="The highest stock since the last fence"),
        Column("limit_guard", BigInteger, nullable=False, comment="The highest limit per buyer since the last fence"),
        *(Column(account, BigInteger, nullable=False) for account in ("reserved", "paid", "withheld", "released")),
        CheckConstraint("reserved + paid + withheld <= stock_guard", name="never_oversold"),
        CheckConstraint("reserved >= 0 AND paid >= 0 AND withheld >= 0", name="released_once"),
        **OPTIONS,
    )
    op.create_table(
        "orders",
        Column("event_id", Integer, primary_key=True),
        Column("sequence", BigInteger, primary_key=True),
        Column("bucket", BigInteger, nullable=False, comment="The event's id and the first 40 bits of the order's"),
        Column("id", String(32), nullable=False),
        Column("buyer", String(255), nullable=False),
        Column("sku", String(64), nullable=False),
        Column("quantity", Integer, nullable=False),
        Column("price", String(40), nullable=False),
        Column("state", String(16), nullable=False),
        Column("version", Integer, nullable=False),
        Column("released", Boolean, nullable=False),
        Column("parked", Boolean, nullable=False, comment="Its buyer, price and trace are in dead_letters"),
        Column("payment_reference", String(128), nullable=False),
        Column("flags", String(64), nullable=False),
        Column("accepted_ms", BigInteger, nullable=False),
        Column("expires_ms", BigInteger, nullable=False),
        Column("updated_ms", BigInteger, nullable=False),
        Column("trace_id", String(32), nullable=False),
        UniqueConstraint("bucket", "id", name="orders_by_id"),
        **OPTIONS,
    )
    op.create_table(
        "changes",
        Column("event_id", Integer, primary_key=True),
        Column("sequence", BigInteger, primary_key=True),
        Column("order_id", String(32), nullable=False),
        Column("kind", String(16), nullable=False),
        Column("state", String(16), nullable=False),
        Column("version", Integer, nullable=False),
        Column("released", Boolean, nullable=False),
        Column("releases", Boolean, nullable=False, comment="This change is the one that released the units"),
        Column("payment_reference", String(128), nullable=False),
        Column("flags", String(64), nullable=False),
        Column("updated_ms", BigInteger, nullable=False),
        Column("trace_id", String(32), nullable=False),
        Column("span_id", String(16), nullable=False),
        **OPTIONS,
    )
    op.create_table(
        "payments",
        Column("bucket", BigInteger, primary_key=True),
        Column("order_id", String(32), primary_key=True),
        Column("reference", String(128), primary_key=True),
        Column("amount", String(40), nullable=False),
        Column("flag", String(32), nullable=False),
        Column("received_ms", BigInteger, nullable=False),
        UniqueConstraint("reference", "bucket", "order_id", name="payments_by_reference"),
        **OPTIONS,
    )
    op.create_table(
        "holds",
        Column("due_ms", BigInteger, primary_key=True),
        Column("event_id", Integer, primary_key=True),
        Column("order_id", String(32), primary_key=True),
        **OPTIONS,
    )
    op.create_table(
        "dead_letters",
        Column("event_id", Integer, primary_key=True),
        Column("id", String(32), primary_key=True),
        Column("record", LargeBinary(2**24 - 1), nullable=False, comment="A seckill.v1.OrderRecord, if it is readable"),
        Column("reason", String(500), nullable=False),
        Column("parked", Boolean, nullable=False),
        Column("failed_ms", BigInteger, nullable=False),
        **OPTIONS,
    )

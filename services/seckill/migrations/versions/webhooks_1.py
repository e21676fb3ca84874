"""The webhooks' tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "webhooks_1"
down_revision = None

# MySQL commits each statement, so a run that was killed is finished by the next.
OPTIONS: dict[str, Any] = {"mysql_charset": "utf8mb4", "mysql_collate": "utf8mb4_0900_bin", "if_not_exists": True}


def upgrade() -> None:
    op.create_table(
        "webhook_cursors",
        sa.Column("event_id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column(
            "sequence", sa.BigInteger, nullable=False, comment="Changes up to here are delivered or in webhook_outbox"
        ),
        **OPTIONS,
    )
    op.create_table(
        "webhook_outbox",
        sa.Column("id", sa.BigInteger, primary_key=True),
        sa.Column("order_id", sa.String(32), nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False, comment="A seckill.v1.Change"),
        sa.Column("changed_ms", sa.BigInteger, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column(
            "due_ms", sa.BigInteger, comment="0 if not tried yet; NULL behind an earlier change of the same order"
        ),
        sa.UniqueConstraint("order_id", "id", name="webhooks_by_order"),
        sa.UniqueConstraint("due_ms", "id", name="webhooks_by_due"),
        sa.UniqueConstraint("changed_ms", "id", name="webhooks_by_age"),
        **OPTIONS,
    )
    sender = op.create_table(
        "webhook_sender",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False, comment="There is one row"),
        sa.Column("owner", sa.String(32), nullable=False),
        sa.Column("beat", sa.BigInteger, nullable=False),
        **OPTIONS,
    )
    if op.get_bind().scalar(sa.select(sender.c.id)) is None:
        op.bulk_insert(sender, [{"id": 1, "owner": "", "beat": 0}])

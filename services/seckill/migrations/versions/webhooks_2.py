"""A queue for each event, and the webhooks of recoveries. Every new column has a default."""

import sqlalchemy as sa
from alembic import op

revision = "webhooks_2"
down_revision = "webhooks_1"

INDEXES = {"webhooks_by_event": ["event_id", "due_ms", "id"], "webhook_events_by_due": ["due_ms", "event_id"]}


def upgrade() -> None:
    # MySQL commits each statement, so a run that was killed is finished by the next.
    schema = sa.inspect(op.get_bind())
    for table, name, kind in (
        ("webhook_outbox", "event_id", sa.Integer()),
        ("webhook_cursors", "recovery_ms", sa.BigInteger()),
    ):
        if name not in {column["name"] for column in schema.get_columns(table)}:
            op.add_column(table, sa.Column(name, kind, nullable=False, server_default="0"))
    for name in sorted(INDEXES.keys() - {index["name"] for index in schema.get_indexes("webhook_outbox")}):
        op.create_index(name, "webhook_outbox", INDEXES[name])
    op.create_table(
        "webhook_notices",
        sa.Column("id", sa.BigInteger, primary_key=True),
        sa.Column("event", sa.String(253), nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False, comment="A seckill.v1.Recovery"),
        sa.Column("changed_ms", sa.BigInteger, nullable=False),
        sa.Column("failures", sa.Integer, nullable=False),
        sa.Column("due_ms", sa.BigInteger, nullable=False, comment="0 if not tried yet"),
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_0900_bin",
        if_not_exists=True,
    )

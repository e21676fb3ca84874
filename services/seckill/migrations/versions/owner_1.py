"""The table that names the release which owns the database."""

import sqlalchemy as sa
from alembic import op

revision = "owner_1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "database_owner",
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("release_id", sa.String(255), nullable=False),
        sa.Column("move_code", sa.String(32), nullable=False),
        mysql_charset="utf8mb4",
        if_not_exists=True,
    )

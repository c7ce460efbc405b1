"""Marks the cards that were issued at signing, and their overrides."""

from alembic import op
from sqlalchemy import Boolean, Column, false

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    for table in ("cards", "overrides"):
        op.add_column(table, Column("at_signing", Boolean, nullable=False, server_default=false()))

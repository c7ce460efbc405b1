"""The fingerprint by which the watcher tells that nothing about a patient has changed."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("watched", Column("fingerprint", Text))

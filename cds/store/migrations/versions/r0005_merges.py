"""The merges of patient records that have been seen."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    key = (Column(name, Text, primary_key=True) for name in ("ehr", "patient", "retired"))
    op.create_table("merges", *key)
    op.create_index("merges_by_retired", "merges", ["ehr", "retired"])

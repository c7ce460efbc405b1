"""The proposals that clinicians have rejected.

An entry can now be an interval, and can name the document that it was confirmed from. Both are in
its JSON, so its table is unchanged.
"""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "rejections",
        Column("id", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("ehr", "server", "patient")),
        Column("made", Double, nullable=False),
        Column("undone", Double),
        Column("content", Text, nullable=False),
    )
    op.create_index("rejections_by_patient", "rejections", ["server", "patient"])

"""The names of users.

An entry can now also name its author, and say that its copy in the EHR is still to be withdrawn.
Both are in its JSON, so its table is unchanged.
"""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.create_table(
        "user_names",
        *(Column(name, Text, primary_key=True) for name in ("server", "user")),
        Column("name", Text, nullable=False),
        Column("checked", Double, nullable=False),
    )

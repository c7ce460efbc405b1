"""Rows are filed by FHIR server, and the watcher keeps what it needs to tell news from noise.

Only the settings say which server an EHR's name stood for, so each old row keeps that name as its
key here. `serve` and `watch` move it to the server's address when they start.
"""

from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text, false, true

revision = "0006"
down_revision = "0005"


def _flag(name: str, default: Any) -> Column[Any]:
    return Column(name, Boolean, nullable=False, server_default=default)


def upgrade() -> None:
    for table in ("overrides", "merges", "watches", "watched", "highs"):
        op.alter_column(table, "ehr", new_column_name="server")
    for table in ("entries", "cards", "outbox"):
        op.add_column(table, Column("server", Text, nullable=False, server_default=""))
        op.execute(f"UPDATE {table} SET server = ehr")
    op.add_column("audit", Column("server", Text))
    op.drop_index("entries_by_patient", "entries")
    op.create_index("entries_by_patient", "entries", ["server", "patient"])
    op.drop_index("outbox_undelivered", "outbox")
    op.create_index("outbox_undelivered", "outbox", ["delivered", "server", "patient"])
    op.create_table(
        "people",
        Column("server", Text, primary_key=True),
        Column("patient", Text, primary_key=True),
        Column("traits", Text, nullable=False),
    )

    for table in ("cards", "overrides"):
        for name in ("rules", "as_of", "sources"):
            op.add_column(table, Column(name, Text))

    for name in ("ehr", "latest_record", "live_day"):
        op.add_column("watches", Column(name, Text, nullable=False, server_default=""))
    op.add_column("watches", Column("exported", Double))
    op.execute("UPDATE watches SET ehr = server")
    op.add_column("watched", _flag("is_urgent", false()))
    op.add_column("watched", _flag("is_found", true()))
    op.add_column("watched", _flag("is_covered", false()))
    op.add_column("watched", Column("seen", Text, nullable=False, server_default="{}"))
    op.add_column("highs", Column("open_until", Text, nullable=False, server_default="9999-12-31"))
    op.execute("UPDATE highs SET content = '[' || content || ']'")
    op.create_table(
        "claims",
        Column("name", Text, primary_key=True),
        Column("holder", Text, nullable=False),
        Column("renewed", Double, nullable=False),
    )

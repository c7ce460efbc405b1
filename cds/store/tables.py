"""The schema as it is today. Each change needs a migration, and a test compares the two.

Times are seconds since 1970 in UTC, which SQLite and PostgreSQL treat alike.

A row about a patient is filed under `server`, which `server_keys` explains. Where there is an
`ehr` too, it is the name that the EHR had when the row was written.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    false,
)

REVISION = "0010"

LONGEST_ID = 1024
"""The limit on a patient id, in bytes. PostgreSQL cannot index a key much over twice as long."""

metadata = MetaData()
# SQLite numbers rows itself only for a key declared as plain INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")

used_tokens = Table(
    "used_tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("expires", Double, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("ehr", Text, nullable=False),
    Column("server", Text),
    Column("caller", Text),
    Column("user", Text),
    Column("patient", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("detail", Text, nullable=False),
    Index("audit_by_patient", "patient"),
)

cards = Table(
    "cards",
    metadata,
    Column("uuid", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("ehr", Text, nullable=False),
    Column("server", Text, nullable=False),
    Column("patient", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("fate", Text, nullable=False),
    Column("tier", Text),
    Column("state", Text, nullable=False),
    Column("episode", Text, nullable=False),
    Column("missing", Text, nullable=False),
    Column("suggestions", Text, nullable=False),
    Column("rules", Text),
    Column("as_of", Text),
    Column("sources", Text),
    Column("at_signing", Boolean, nullable=False, server_default=false()),
)

feedback = Table(
    "feedback",
    metadata,
    Column("card", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("item", Text, primary_key=True),
    Column("at", Double, nullable=False),
    Column("comment", Text),
)

overrides = Table(
    "overrides",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("server", Text, nullable=False),
    Column("patient", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("episode", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("for_team", Boolean, nullable=False),
    Column("ends", Double),
    Column("rules", Text),
    Column("as_of", Text),
    Column("sources", Text),
    Column("at_signing", Boolean, nullable=False, server_default=false()),
    Index("overrides_by_patient", "server", "patient"),
)

entries = Table(
    "entries",
    metadata,
    Column("id", Text, primary_key=True),
    Column("ehr", Text, nullable=False),
    Column("server", Text, nullable=False),
    Column("patient", Text, nullable=False),
    Column("made", Double, nullable=False),
    Column("withdrawn", Double),
    Column("content", Text, nullable=False),
    Index("entries_by_patient", "server", "patient"),
)

rejections = Table(
    "rejections",
    metadata,
    Column("id", Text, primary_key=True),
    Column("ehr", Text, nullable=False),
    Column("server", Text, nullable=False),
    Column("patient", Text, nullable=False),
    Column("made", Double, nullable=False),
    Column("undone", Double),
    Column("content", Text, nullable=False),
    Index("rejections_by_patient", "server", "patient"),
)

# The traits of each patient with entries or rejections, to tell them from someone with the same id.
people = Table(
    "people",
    metadata,
    Column("server", Text, primary_key=True),
    Column("patient", Text, primary_key=True),
    Column("traits", Text, nullable=False),
)

user_names = Table(
    "user_names",
    metadata,
    Column("server", Text, primary_key=True),
    Column("user", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("checked", Double, nullable=False),
)

merges = Table(
    "merges",
    metadata,
    Column("server", Text, primary_key=True),
    Column("patient", Text, primary_key=True),
    Column("retired", Text, primary_key=True),
    Index("merges_by_retired", "server", "retired"),
)


def _schedule() -> list[Column[Any]]:
    """The columns that say when work is due. `pokes` counts the notifications not yet acted on."""
    return [
        Column("tried", Double, nullable=False),
        Column("pokes", Integer, nullable=False),
        Column("quiet", Boolean, nullable=False),
        Column("error", Text),
    ]


# A row for each watched server, with the state of its search for patients.
watches = Table(
    "watches",
    metadata,
    Column("server", Text, primary_key=True),
    *_schedule(),
    Column("ehr", Text, nullable=False),
    Column("latest_record", Text, nullable=False),
    Column("live_day", Text, nullable=False),
    Column("exported", Double),
)

# A row for each watched patient, with the state of their rescoring.
watched = Table(
    "watched",
    metadata,
    Column("server", Text, primary_key=True),
    Column("patient", Text, primary_key=True),
    *_schedule(),
    Column("is_urgent", Boolean, nullable=False),
    Column("is_found", Boolean, nullable=False),
    Column("is_covered", Boolean, nullable=False),
    Column("seen", Text, nullable=False),
    Column("fingerprint", Text),
)

# Each patient's tracked alerts, as a JSON list for each model.
highs = Table(
    "highs",
    metadata,
    Column("server", Text, primary_key=True),
    Column("patient", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("content", Text, nullable=False),
    Column("open_until", Text, nullable=False),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("at", Double, nullable=False),
    Column("ehr", Text, nullable=False),
    Column("server", Text, nullable=False),
    Column("patient", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("key", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("channel", Text, nullable=False),
    Column("body", Text, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("tried", Double, nullable=False),
    Column("next_try", Double, nullable=False),
    Column("delivered", Double),
    Column("error", Text),
    Index("outbox_undelivered", "delivered", "server", "patient"),
)

claims = Table(
    "claims",
    metadata,
    Column("name", Text, primary_key=True),
    Column("holder", Text, nullable=False),
    Column("renewed", Double, nullable=False),
)

secrets = Table(
    "secrets",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("expires", Double, nullable=False),
    Column("sealed", Text, nullable=False),
)

"""Reads the audit trail out as JSON lines, a few rows at a time however long it is."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec import Raw
from msgspec.json import Decoder, Encoder
from sqlalchemy import func, select

from cds.store.database import Store
from cds.store.tables import audit

_ROWS_IN_A_BLOCK = 1000
_COLUMNS = ("at", "ehr", "server", "patient", "user", "caller", "action", "detail")
# The values are checked to be JSON, and are then copied as they are.
_decode_detail = Decoder(dict[str, Raw]).decode
_encode_lines = Encoder().encode_lines


class TrailBlock(NamedTuple):
    lines: bytes
    rows_so_far: int
    rows_in_all: int


def trail_blocks(store: Store, patient: str | None = None) -> Iterator[TrailBlock]:
    """Yields the rows, oldest first, as `cds audit` prints them."""
    whose = [audit.c.patient == patient] if patient else []
    query = select(*audit.c[_COLUMNS]).where(*whose).order_by(audit.c.id)
    with store.reading() as connection, store.without_time_limit(connection):
        done, total = 0, connection.scalar(select(func.count()).select_from(audit).where(*whose))
        with connection.execute(query.execution_options(yield_per=_ROWS_IN_A_BLOCK)) as result:
            for rows in result.partitions():
                done += len(rows)
                yield TrailBlock(_encode_lines(_objects(rows)), done, total or 0)


def _objects(rows: Sequence[Sequence[Any]]) -> Iterator[dict[str, object]]:
    for at, ehr, server, patient, user, caller, action, detail in rows:
        yield {
            "at": datetime.fromtimestamp(at, UTC).isoformat("T", "milliseconds"),
            "ehr": ehr,
            "server": server,
            "patient": patient,
            "user": user,
            "caller": caller,
            "action": action,
            **_decode_detail(detail),
        }

"""The audit trail: who asked about whom, and what was answered."""

import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from cds.assessment.result import Assessment
from cds.chart.merges import Person
from cds.store.database import Store
from cds.store.homes import Home
from cds.store.tables import audit

_INSERT = audit.insert().inline()


class Visit(NamedTuple):
    """Someone's dealings with one patient."""

    ehr: str
    home: Home
    patient: str
    user: str | None = None
    caller: str | None = None
    """The issuer that vouched for the user; None without authentication."""
    retired: tuple[str, ...] = ()
    """The ids of the records that were merged into the patient's, whose rows are theirs too."""

    @property
    def server(self) -> str:
        return self.home.key

    @property
    def patients(self) -> tuple[str, ...]:
        return self.patient, *self.retired

    def of(self, person: Person | None) -> "Visit":
        """This visit, once the record has shown who the patient is."""
        return self._replace(patient=person.id, retired=person.retired) if person else self


_WHO = ("ehr", "server", "patient", "user", "caller")


def answered(assessment: Assessment) -> dict[str, Any]:
    """Enough to tell what was said, and by which version, without copying the chart."""
    names = ("model", "model_version", "status", "tier", "stage", "score", "score_range", "missing")
    return {name: value for name in names if (value := getattr(assessment, name)) not in (None, [])}


def record(connection: Connection, visit: Visit, action: str, detail: Mapping[str, Any]) -> None:
    """Takes the caller's transaction, so that a deed and its record commit together."""
    row = {"at": time.time(), "action": action, "detail": msgspec.json.encode(detail).decode()}
    connection.execute(_INSERT, {name: getattr(visit, name) for name in _WHO} | row)


def trail(store: Store, patient: str | None = None) -> Iterator[dict[str, Any]]:
    query = select(audit).order_by(audit.c.id).execution_options(yield_per=1000)
    if patient:
        query = query.where(audit.c.patient == patient)
    with (
        store.reading() as connection,
        store.unhurried(connection),
        connection.execute(query) as rows,
    ):
        for row in rows:
            at = datetime.fromtimestamp(row.at, UTC).isoformat(timespec="milliseconds")
            fields = {name: getattr(row, name) for name in (*_WHO, "action")}
            yield {"at": at, **fields, **msgspec.json.decode(row.detail)}

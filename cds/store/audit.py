"""The audit trail: who asked about whom, and what was answered."""

import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from cds.assessment.assessment import Assessment
from cds.chart.persons import Person
from cds.models.loader import ORDER_REVIEW
from cds.store.database import Store
from cds.store.prepared import prepared_insert
from cds.store.server_keys import ServerKeys
from cds.store.tables import audit

_INSERT = prepared_insert(audit)


class Visit(NamedTuple):
    """Who is dealing with which patient: a hook call, a session of the app, or a rescoring."""

    ehr: str
    server_keys: ServerKeys
    patient: str
    user: str | None = None
    caller: str | None = None
    """The issuer that vouched for the user, or None if callers are not authenticated."""
    retired: tuple[str, ...] = ()
    """The ids of the records that were merged into the patient's, whose rows are theirs too."""

    @property
    def server(self) -> str:
        return self.server_keys.key

    @property
    def patients(self) -> tuple[str, ...]:
        return self.patient, *self.retired

    def of(self, person: Person | None) -> "Visit":
        """Returns this visit with the ids that the person's record has shown to be theirs."""
        return self._replace(patient=person.id, retired=person.retired) if person else self


_WHO = ("ehr", "server", "patient", "user", "caller")


def answered(assessment: Assessment) -> dict[str, Any]:
    """Returns enough to tell what was said, and by which version, without copying the chart."""
    names = ("model", "model_version", "status", "tier", "stage", "score", "score_range", "missing")
    return {name: value for name in names if (value := getattr(assessment, name)) not in (None, [])}


def record(connection: Connection, visit: Visit, action: str, detail: Mapping[str, Any]) -> None:
    """Adds a row in the caller's transaction, so an action and its record commit together."""
    row = {"at": time.time(), "action": action, "detail": msgspec.json.encode(detail).decode()}
    _INSERT.run(connection, {name: getattr(visit, name) for name in _WHO} | row)


class Told(NamedTuple):
    """A model's answer, as a card, a page or an alert gave it."""

    at: float
    model: str
    status: str
    tier: str | None


def told_since(store: Store, visit: Visit, since: float) -> list[Told]:
    """Returns them oldest first. One that counted unsigned orders is left out."""
    theirs = audit.c.patient.in_(visit.patients) & audit.c.server.in_(visit.server_keys.all)
    query = select(audit.c.at, audit.c.detail).where(theirs, audit.c.at >= since)
    with store.reading() as connection:
        rows = connection.execute(query.order_by(audit.c.id)).all()
    details = ((row.at, msgspec.json.decode(row.detail)) for row in rows)
    return [
        Told(at, answer["model"], answer["status"], answer.get("tier"))
        for at, detail in details
        if detail.get("service") != ORDER_REVIEW
        for answer in detail.get("assessments", ())
    ]

"""Clinicians' saved entries. None is ever deleted by a correction: the old one is withdrawn."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Text,
    bindparam,
    cast,
    null,
    select,
    union_all,
)

from cds.chart.entries import Entry
from cds.store import audit
from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import entries, merges

_decode = msgspec.json.Decoder(Entry).decode
_ehr, _patient = bindparam("ehr", type_=Text), bindparam("patient", type_=Text)
_NO_TIME = cast(null(), Double)
# One query, since every hook makes it. A row with no time is a merge's.
_OF_PATIENT = union_all(
    select(entries.c.made, entries.c.content).where(
        entries.c.ehr == _ehr, entries.c.patient == _patient
    ),
    select(_NO_TIME, merges.c.retired).where(merges.c.ehr == _ehr, merges.c.patient == _patient),
    select(_NO_TIME, merges.c.patient).where(merges.c.ehr == _ehr, merges.c.retired == _patient),
)


class Saved(NamedTuple):
    entries: list[Entry]
    linked: list[str]
    """The ids that were last seen merged into this one, or that it was merged into."""


def saved_under(store: Store, ehr: str, patient: str) -> Saved:
    with store.reading() as connection:
        rows = connection.execute(_OF_PATIENT, {"ehr": ehr, "patient": patient}).all()
        found = [_decode(content) for made, content in rows if made is not None]
    return Saved(found, [other for made, other in rows if made is None])


def saved_entries(store: Store, ehr: str, *patients: str) -> list[Entry]:
    """One person's, under any of their ids: oldest first, withdrawn ones included."""
    found = [entry for patient in patients for entry in saved_under(store, ehr, patient).entries]
    return sorted(found, key=lambda entry: (entry.made, entry.id))


def patients_with_entries(store: Store, ehr: str) -> set[str]:
    with store.reading() as connection:
        return set(connection.scalars(select(entries.c.patient).where(entries.c.ehr == ehr)))


def save_entries(
    store: Store, visit: Visit, new: Sequence[Entry], withdraw: Sequence[str] = ()
) -> list[Entry]:
    """Saves and withdraws in one transaction; a correction does both. Returns the withdrawn."""
    withdrawn, now = [], time.time()
    with store.writing(durable=True) as connection:
        for entry_id in withdraw:
            old = _find(connection, visit, entry_id)
            if old and not old.withdrawn:
                withdrawn.append(replace(old, withdrawn=now, withdrawn_by=visit.user))
                _update(connection, visit, withdrawn[-1])
        for entry in new:
            row = {"id": entry.id, "ehr": visit.ehr, "patient": visit.patient, "made": entry.made}
            connection.execute(store.insert_new(entries), row | {"content": _encode(entry)})
        detail = {"saved": [e.id for e in new], "withdrawn": [e.id for e in withdrawn]}
        audit.record(connection, visit, "entries", detail)
    return withdrawn


def note_copy(store: Store, visit: Visit, entry_id: str, address: str) -> None:
    with store.writing(durable=True) as connection:
        if entry := _find(connection, visit, entry_id):
            _update(connection, visit, replace(entry, copy=address))


def _encode(entry: Entry) -> str:
    return msgspec.json.encode(entry).decode()


def _own(visit: Visit, entry_id: str) -> ColumnElement[bool]:
    return (
        (entries.c.id == entry_id)
        & (entries.c.ehr == visit.ehr)
        & (entries.c.patient.in_(visit.patients))
    )


def _find(connection: Connection, visit: Visit, entry_id: str) -> Entry | None:
    content = connection.scalar(
        select(entries.c.content).where(_own(visit, entry_id)).with_for_update()
    )
    return _decode(content) if content else None


def _update(connection: Connection, visit: Visit, entry: Entry) -> None:
    change = entries.update().where(_own(visit, entry.id))
    connection.execute(change.values(content=_encode(entry), withdrawn=entry.withdrawn))

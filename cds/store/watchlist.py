"""The patients being watched, and when each, or the search for new ones, is next due.

A *poke* is a notification not yet acted on. Pokes are counted, and a pass takes off only those
that it saw when it began, so one that arrives meanwhile is never lost.
"""

import time
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, case, exists, or_, select

from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import highs, outbox, watched, watches

_RETRY_AFTER = 30


class Turn(NamedTuple):
    pokes: int
    is_quiet: bool
    """For a patient, that they are part of the baseline. For a search, that none has succeeded."""


class Schedule(NamedTuple):
    """What was last tried before `stale` is due; what failed is due again sooner."""

    stale: float
    ignores_back_off: bool

    def is_due(self, table: Table) -> ColumnElement[bool]:
        retry = table.c.error.is_not(None) & (table.c.tried < time.time() - _RETRY_AFTER)
        return or_(table.c.tried < self.stale, table.c.pokes > 0, retry)


def _turn(store: Store, table: Table, schedule: Schedule, **key: str) -> Turn | None:
    query = select(table.c.pokes, table.c.quiet).filter_by(**key).where(schedule.is_due(table))
    with store.reading() as connection:
        row = connection.execute(query).first()
    return Turn(*row) if row else None


def _finish(
    connection: Connection,
    table: Table,
    turn: Turn,
    error: str | None,
    *,
    stays_quiet: bool = False,
    **key: str,
) -> None:
    """A patient gets one chance at being baseline, or a record that fails would never alert."""
    left = case((table.c.pokes > turn.pokes, table.c.pokes - turn.pokes), else_=0)
    done = {"tried": time.time(), "error": error, "pokes": left, "quiet": stays_quiet}
    connection.execute(table.update().filter_by(**key).values(done))


def register(store: Store, ehr: str) -> None:
    with store.writing() as connection:
        connection.execute(
            store.insert_new(watches), {"ehr": ehr, "tried": 0, "pokes": 0, "quiet": True}
        )


def search_turn(store: Store, ehr: str, schedule: Schedule) -> Turn | None:
    return _turn(store, watches, schedule, ehr=ehr)


def search_failed(store: Store, ehr: str, turn: Turn, error: str) -> None:
    with store.writing() as connection:
        _finish(connection, watches, turn, error, stays_quiet=turn.is_quiet, ehr=ehr)


def search_found(
    store: Store, ehr: str, turn: Turn, patients: Collection[str], error: str | None, *, quiet: bool
) -> None:
    """Whom the search no longer returns stays while high, or while part of the search fails."""
    high = exists().where(highs.c.ehr == ehr, highs.c.patient == watched.c.patient)
    with store.writing(durable=True) as connection:
        known = set(connection.scalars(select(watched.c.patient).filter_by(ehr=ehr)))
        # One watcher may have found a patient high just as another was dropping them.
        patients = {*patients, *connection.scalars(select(highs.c.patient).filter_by(ehr=ehr))}
        new = {"ehr": ehr, "tried": 0, "pokes": 0, "quiet": quiet}
        if rows := [new | {"patient": patient} for patient in patients - known]:
            connection.execute(store.insert_new(watched), rows)
        for patient in () if error else known - patients:
            connection.execute(watched.delete().filter_by(ehr=ehr, patient=patient).where(~high))
        _finish(connection, watches, turn, error, ehr=ehr)


def patients_owed(store: Store, ehr: str, schedule: Schedule) -> list[str]:
    """Those with something to deliver, the longest untried first."""
    query = (
        select(outbox.c.patient)
        .filter_by(ehr=ehr, delivered=None)
        .order_by(outbox.c.tried, outbox.c.id)
    )
    if not schedule.ignores_back_off:
        query = query.where(outbox.c.next_try <= time.time())
    with store.reading() as connection:
        return list(dict.fromkeys(connection.scalars(query)))


def patients_due(store: Store, ehr: str, schedule: Schedule) -> list[str]:
    """Those to rescore. Records that failed go last, since they may hang again."""
    query = select(watched.c.patient).filter_by(ehr=ehr).where(schedule.is_due(watched))
    order = watched.c.pokes.desc(), watched.c.error.is_not(None), watched.c.tried
    with store.reading() as connection:
        return list(connection.scalars(query.order_by(*order)))


def patient_turn(store: Store, visit: Visit, schedule: Schedule) -> Turn | None:
    return _turn(store, watched, schedule, ehr=visit.ehr, patient=visit.patient)


def patient_scored(connection: Connection, visit: Visit, turn: Turn, error: str | None) -> None:
    _finish(connection, watched, turn, error, ehr=visit.ehr, patient=visit.patient)


def take_over(store: Store, connection: Connection, visit: Visit) -> None:
    """Watches the record that replaced a retired one, and locks its row against its own turn."""
    key = {"ehr": visit.ehr, "patient": visit.patient}
    row = key | {"tried": time.time(), "pokes": 0, "quiet": False}
    connection.execute(store.insert_new(watched), row)
    connection.execute(watched.update().filter_by(**key).values(pokes=watched.c.pokes))


def poke(store: Store, ehr: str, patients: Collection[str]) -> None:
    """With no patient named, everyone. Anyone not yet watched calls for a new search."""
    again = watched.update().filter_by(ehr=ehr).values(pokes=watched.c.pokes + 1)
    with store.writing() as connection:
        poked = connection.execute(
            again.where(watched.c.patient.in_(patients)) if patients else again
        )
        if not patients or poked.rowcount < len(patients):
            connection.execute(
                watches.update().filter_by(ehr=ehr).values(pokes=watches.c.pokes + 1)
            )


def troubles(store: Store) -> list[tuple[str, str | None, str]]:
    """The EHR, the patient if it is about one, and the cause, for whatever last failed."""
    searches = select(watches.c.ehr, watches.c.error).where(watches.c.error.is_not(None))
    records = select(watched.c.ehr, watched.c.patient, watched.c.error).where(
        watched.c.error.is_not(None)
    )
    with store.reading() as connection:
        failed = [(ehr, None, error) for ehr, error in connection.execute(searches)]
        return [
            *failed,
            *((ehr, patient, error) for ehr, patient, error in connection.execute(records)),
        ]

"""The patients being watched, and when each, or the search for new ones, is next due.

A *poke* is a notification not yet acted on. Pokes are counted, and a turn takes off only those
that it saw when it began, so one that arrives meanwhile is never lost.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, and_, case, exists, or_, select

from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import highs, watched, watches

_RETRY_AFTER = 30
_NEW_PATIENT = {
    "tried": 0,
    "pokes": 0,
    "quiet": False,
    "is_urgent": False,
    "is_found": True,
    "is_covered": False,
    "seen": "{}",
}


class Schedule(NamedTuple):
    """What was last tried before `stale` is due."""

    stale: float
    ignores_back_off: bool
    """For a single pass, which tries everything once. Otherwise, what failed waits its turn."""

    def is_stale(self, tried: ColumnElement[float]) -> ColumnElement[bool]:
        """A time in the future was stamped by a fast clock, and must not be waited for."""
        return or_(tried < self.stale, tried > time.time())

    def is_due(self, table: Table) -> ColumnElement[bool]:
        is_due = self.is_stale(table.c.tried) | (table.c.pokes > 0)
        if self.ignores_back_off:
            return is_due
        return is_due | (table.c.error.is_not(None) & (table.c.tried < time.time() - _RETRY_AFTER))


class Turn(NamedTuple):
    """A row as it was when work on it began."""

    tried: float
    pokes: int
    is_quiet: bool
    """For a patient, that they are part of the baseline. For a search, that none has succeeded."""


class Calendar(NamedTuple):
    """What is known of the date on a server's ward, to notice a clock that is behind."""

    latest_record: str
    """The latest date of a result or event that any rescoring has counted."""
    live_day: str
    """The day of the last rescoring that went by the clock, and not by `as_of`."""


@contextmanager
def changing(store: Store, server: str, *, durable: bool = False) -> Iterator[Connection]:
    """A transaction on one server's watch list. They take turns, so that none can deadlock."""
    with store.writing(durable=durable) as connection:
        store.lock(connection, "watch list", server)
        yield connection


def _turn(store: Store, table: Table, schedule: Schedule, **key: str) -> Turn | None:
    query = select(table.c.tried, table.c.pokes, table.c.quiet).filter_by(**key)
    with store.reading() as connection:
        row = connection.execute(query.where(schedule.is_due(table))).first()
    return Turn(*row) if row else None


def _finished(table: Table, turn: Turn, error: str | None) -> dict[str, Any]:
    left = case((table.c.pokes > turn.pokes, table.c.pokes - turn.pokes), else_=0)
    return {"tried": time.time(), "error": error, "pokes": left}


def register(store: Store, connection: Connection, server: str, ehr: str) -> None:
    new = {"tried": 0, "pokes": 0, "quiet": True, "latest_record": "", "live_day": ""}
    connection.execute(store.insert_new(watches), {"server": server, "ehr": ehr, **new})
    connection.execute(watches.update().filter_by(server=server).values(ehr=ehr))


def search_turn(store: Store, server: str, schedule: Schedule) -> Turn | None:
    return _turn(store, watches, schedule, server=server)


def search_done(
    store: Store,
    server: str,
    turn: Turn,
    patients: Collection[str],
    error: str | None,
    *,
    today: str,
    is_baseline: bool,
    is_roster: bool,
) -> None:
    """Watches these patients. Unless part of the search failed, others may be dropped.

    `turn` stays quiet if no search has worked yet, so that the baseline is still to come.
    """
    is_high = (highs.c.server == server) & (highs.c.open_until >= today)
    with changing(store, server, durable=True) as connection:
        # One watcher may have found a patient high just as another was dropping them.
        patients = {*patients, *connection.scalars(select(highs.c.patient).where(is_high))}
        rows = select(watched.c.patient, watched.c.is_found).filter_by(server=server)
        known = {row.patient: row.is_found for row in connection.execute(rows)}
        new = _NEW_PATIENT | {"server": server, "quiet": is_baseline}
        if added := [new | {"patient": patient} for patient in patients - known.keys()]:
            connection.execute(store.insert_new(watched), added)
        for patient in (patient for patient in patients if known.get(patient) is False):
            own = watched.update().filter_by(server=server, patient=patient)
            connection.execute(own.values(is_found=True))

        done = _finished(watches, turn, error) | {"quiet": turn.is_quiet}
        connection.execute(watches.update().filter_by(server=server).values(done))
        if is_roster:
            # A notification since this search began may be about a member whom it missed.
            is_unwanted = ~exists().where(watches.c.server == server, watches.c.pokes > 0)
        else:
            # A search can come back empty by mistake, so the patient's own record decides.
            is_unwanted = ~watched.c.is_covered & (watched.c.pokes == 0)
        is_low = ~exists().where(is_high, highs.c.patient == watched.c.patient)
        for patient in () if error else known.keys() - patients:
            own_row = watched.delete().filter_by(server=server, patient=patient)
            connection.execute(own_row.where(is_unwanted, is_low))


def note_export(store: Store, server: str) -> None:
    with store.writing() as connection:
        connection.execute(watches.update().filter_by(server=server).values(exported=time.time()))


def found_by_export(store: Store, server: str, since: float) -> set[str] | None:
    """Those who are being watched, if the Group has been exported since then."""
    exported = select(watches.c.exported).filter_by(server=server)
    with store.reading() as connection:
        if (connection.scalar(exported) or 0) < since:
            return None
        found = select(watched.c.patient).filter_by(server=server, is_found=True)
        return set(connection.scalars(found))


def patients_due(
    store: Store, server: str, schedule: Schedule, *, urgent: bool, only_found: bool
) -> list[str]:
    """Those to rescore. Records that failed go last, since they may hang again.

    The `urgent` were named by a notification. It may name someone whom no search has found.
    """
    wanted = [watched.c.is_urgent == urgent, schedule.is_due(watched)]
    query = select(watched.c.patient).filter_by(server=server).where(*wanted)
    if only_found:
        query = query.where(watched.c.is_found)
    order = watched.c.error.is_not(None), watched.c.tried
    with store.reading() as connection:
        return list(connection.scalars(query.order_by(*order)))


def patient_turn(store: Store, visit: Visit, schedule: Schedule) -> Turn | None:
    return _turn(store, watched, schedule, server=visit.server, patient=visit.patient)


def _own(visit: Visit) -> ColumnElement[bool]:
    return and_(watched.c.server == visit.server, watched.c.patient == visit.patient)


def seen_before(connection: Connection, visit: Visit) -> list[str]:
    """What the last rescoring saw in each of the person's records, as it was stored."""
    theirs = (watched.c.server == visit.server) & watched.c.patient.in_(visit.patients)
    return list(connection.scalars(select(watched.c.seen).where(theirs)))


def finish_turn(
    connection: Connection,
    visit: Visit,
    turn: Turn,
    error: str | None,
    *,
    is_covered: bool = False,
    seen: str | None = None,
) -> Turn | None:
    """Gives the turn as it stands now, or None if another watcher has had one since it began.

    What that one stored is then the later news, and this turn's findings must be thrown away.
    """
    unchanged = _own(visit) & (watched.c.tried == turn.tried)
    is_quiet = connection.scalar(select(watched.c.quiet).where(unchanged))
    if is_quiet is None:
        return None
    # A patient gets one chance at being baseline, or a record that fails would never alert.
    done = _finished(watched, turn, error) | {"quiet": False, "is_covered": is_covered}
    done["is_urgent"] = watched.c.is_urgent & (watched.c.pokes > turn.pokes)
    if seen is not None:
        done["seen"] = seen
    connection.execute(watched.update().where(unchanged).values(done))
    return turn._replace(is_quiet=is_quiet)


def note_trouble(connection: Connection, visit: Visit, error: str) -> None:
    connection.execute(watched.update().where(_own(visit)).values(error=error))


def pass_on(store: Store, connection: Connection, visit: Visit, *, is_baseline: bool) -> None:
    """Has the record that replaced a retired one rescored next."""
    row = _NEW_PATIENT | {"server": visit.server, "patient": visit.patient, "quiet": is_baseline}
    connection.execute(store.insert_new(watched), row)
    poked = {"pokes": watched.c.pokes + 1, "is_urgent": True, "is_found": True}
    connection.execute(watched.update().where(_own(visit)).values(poked))


def has_baseline_left(store: Store, server: str) -> bool:
    with store.reading() as connection:
        left = exists().where(watched.c.server == server, watched.c.quiet)
        return bool(connection.scalar(select(left)))


def abandon_baseline(store: Store, server: str) -> None:
    with changing(store, server) as connection:
        left = watched.update().filter_by(server=server, quiet=True)
        connection.execute(left.values(quiet=False))


def calendar(connection: Connection, server: str) -> Calendar:
    query = select(watches.c.latest_record, watches.c.live_day).filter_by(server=server)
    return Calendar(*connection.execute(query).one())


def note_days(connection: Connection, server: str, days: Calendar) -> None:
    own = watches.update().filter_by(server=server)
    is_later = watches.c.latest_record < days.latest_record
    connection.execute(own.where(is_later).values(latest_record=days.latest_record))
    connection.execute(own.values(live_day=days.live_day))


def poke(store: Store, ehr: str, servers: Collection[str], patients: Collection[str]) -> None:
    """Pokes them on each watched server of the EHR. With no patient named, it pokes everyone."""
    is_its_own = (watches.c.ehr == ehr) | watches.c.server.in_(servers)
    with store.reading() as connection:
        watched_servers = connection.scalars(select(watches.c.server).where(is_its_own)).all()
    for server in watched_servers:
        with changing(store, server) as connection:
            has_strangers = _poke_patients(store, connection, server, patients)
            if has_strangers or not patients:
                search = watches.update().filter_by(server=server)
                connection.execute(search.values(pokes=watches.c.pokes + 1))


def _poke_patients(
    store: Store, connection: Connection, server: str, patients: Collection[str]
) -> bool:
    """Whether any of them is someone whom no search has found."""
    again = watched.update().filter_by(server=server).values(pokes=watched.c.pokes + 1)
    if not patients:
        connection.execute(again)
        return False
    stranger = _NEW_PATIENT | {"server": server, "is_found": False}
    rows = [stranger | {"patient": patient} for patient in sorted(patients)]
    connection.execute(store.insert_new(watched), rows)
    is_named = watched.c.patient.in_(patients)
    # Whatever a notification brings is news, even in the middle of the baseline.
    connection.execute(again.where(is_named).values(is_urgent=True, quiet=False))
    unfound = exists().where(watched.c.server == server, is_named, ~watched.c.is_found)
    return bool(connection.scalar(select(unfound)))


class Trouble(NamedTuple):
    ehr: str
    server: str
    patient: str | None
    """None if it is the search that failed."""
    error: str


def troubles(store: Store) -> list[Trouble]:
    """Whatever last failed."""
    where = watches.c.ehr, watches.c.server
    searches = select(*where, watches.c.error).where(watches.c.error.is_not(None))
    records = select(*where, watched.c.patient, watched.c.error).where(
        watched.c.server == watches.c.server, watched.c.error.is_not(None)
    )
    with store.reading() as connection:
        return [
            *(
                Trouble(ehr, server, None, error)
                for ehr, server, error in connection.execute(searches)
            ),
            *map(Trouble._make, connection.execute(records)),
        ]

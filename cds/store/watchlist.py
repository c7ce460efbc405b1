"""The servers and patients being watched, and whose turn it is.

A patient is *found* if a search or a list has named them, and *urgent* if a notification has. The
*baseline* is the patients of a first pass with `--baseline`, whose alerts are kept but not sent.
"""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, bindparam, exists, select

from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import highs, watched, watches
from cds.store.watch_memory import KnownDates, note_dates
from cds.store.work_queue import Schedule, Turn, changing, finished, turn_of

_NEW_PATIENT = {
    "tried": 0,
    "pokes": 0,
    "quiet": False,
    "is_urgent": False,
    "is_found": True,
    "is_covered": False,
    "seen": "{}",
}


def register(store: Store, connection: Connection, server: str, ehr: str) -> None:
    new = {"tried": 0, "pokes": 0, "quiet": True, "latest_record": "", "live_day": ""}
    connection.execute(store.insert_new(watches), {"server": server, "ehr": ehr, **new})
    connection.execute(watches.update().filter_by(server=server).values(ehr=ehr))


def watched_servers(store: Store) -> set[str]:
    with store.reading() as connection:
        return set(connection.scalars(select(watches.c.server)))


def search_turn(store: Store, server: str, schedule: Schedule) -> Turn | None:
    return turn_of(store, watches, schedule, server=server)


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
    `is_roster` says that the patients are an up-to-date Group or List, and nobody else is wanted.
    """
    is_open = (highs.c.server == server) & (highs.c.open_until >= today)
    with changing(store, server, durable=True) as connection:
        # One watcher may have found a patient high just as another was dropping them.
        patients = {*patients, *connection.scalars(select(highs.c.patient).where(is_open))}
        rows = select(watched.c.patient, watched.c.is_found).filter_by(server=server)
        was_found = {row.patient: row.is_found for row in connection.execute(rows)}
        new = _NEW_PATIENT | {"server": server, "quiet": is_baseline}
        if added := [new | {"patient": patient} for patient in patients - was_found.keys()]:
            connection.execute(store.insert_new(watched), added)
        for patient in patients:
            if was_found.get(patient) is False:
                own = watched.update().filter_by(server=server, patient=patient)
                connection.execute(own.values(is_found=True))

        done = finished(watches, turn, error) | {"quiet": turn.is_quiet}
        connection.execute(watches.update().filter_by(server=server).values(done))
        if error:
            return
        has_no_alert = ~exists().where(is_open, highs.c.patient == watched.c.patient)
        may_be_dropped = _is_unwanted(server, is_roster=is_roster) & has_no_alert
        for patient in was_found.keys() - patients:
            own_row = watched.delete().filter_by(server=server, patient=patient)
            connection.execute(own_row.where(may_be_dropped))


def _is_unwanted(server: str, *, is_roster: bool) -> ColumnElement[bool]:
    """The condition for dropping a patient whom the latest search did not find."""
    if is_roster:
        # A notification since this search began may be about a member whom it missed.
        return ~exists().where(watches.c.server == server, watches.c.pokes > 0)
    # A search can come back empty by mistake, so the patient's own record decides.
    return ~watched.c.is_covered & (watched.c.pokes == 0)


def note_export(store: Store, server: str) -> None:
    with store.writing() as connection:
        connection.execute(watches.update().filter_by(server=server).values(exported=time.time()))


def found_by_export(store: Store, server: str, since: float) -> set[str] | None:
    """Returns the found patients, or None if the Group has not been exported `since` then."""
    exported = select(watches.c.exported).filter_by(server=server)
    with store.reading() as connection:
        if (connection.scalar(exported) or 0) < since:
            return None
        found = select(watched.c.patient).filter_by(server=server, is_found=True)
        return set(connection.scalars(found))


class Known(NamedTuple):
    """Whom the watcher knows on one server, and how well."""

    likely: list[str]
    """Those who were covered or had an alert when last read, and those not yet read in full."""
    others: list[str]
    searched: float
    """When it last looked for patients, or 0 if it has yet to."""
    has_failed: bool
    """Whether part of that search failed."""
    is_from_export: bool


def known_patients(store: Store, server: str) -> Known | None:
    """Returns None if the server is not watched."""
    has_alert = exists().where(highs.c.server == server, highs.c.patient == watched.c.patient)
    is_unsettled = watched.c.error.is_not(None) | (watched.c.tried == 0) | (watched.c.pokes > 0)
    is_likely = (watched.c.is_covered | has_alert | is_unsettled).label("is_likely")
    is_wanted = (watched.c.server == server) & (watched.c.is_found | watched.c.is_covered)
    query = select(watched.c.patient, is_likely).where(is_wanted).order_by(watched.c.patient)
    with store.reading() as connection:
        search = connection.execute(select(watches).filter_by(server=server)).first()
        rows = connection.execute(query).all()
    if search is None:
        return None
    likely = [row.patient for row in rows if row.is_likely]
    others = [row.patient for row in rows if not row.is_likely]
    return Known(likely, others, search.tried, bool(search.error), bool(search.exported))


class DuePatient(NamedTuple):
    id: str
    tried: float
    has_failed: bool


def patients_due(
    store: Store, server: str, schedule: Schedule, *, urgent: bool, only_found: bool
) -> list[DuePatient]:
    """Returns the patients to rescore. Records that failed go last, since they may hang again."""
    wanted = [watched.c.server == server, watched.c.is_urgent == urgent, schedule.is_due(watched)]
    has_failed = watched.c.error.is_not(None)
    query = select(watched.c.patient, watched.c.tried, has_failed).where(*wanted)
    if only_found:
        query = query.where(watched.c.is_found)
    with store.reading() as connection:
        rows = connection.execute(query.order_by(has_failed, watched.c.tried)).all()
    return list(map(DuePatient._make, rows))


def routine_turns(
    store: Store, server: str, patients: Collection[str], schedule: Schedule
) -> dict[str, Turn]:
    """Returns a turn for each of these patients who is due, and neither urgent nor failing."""
    query = select(watched.c.patient, watched.c.tried, watched.c.pokes, watched.c.quiet).where(
        watched.c.server == server,
        watched.c.patient.in_(patients),
        schedule.is_due(watched),
        ~watched.c.is_urgent,
        watched.c.error.is_(None),
    )
    with store.reading() as connection:
        return {patient: Turn(*turn) for patient, *turn in connection.execute(query)}


def patient_turn(store: Store, visit: Visit, schedule: Schedule) -> Turn | None:
    return turn_of(store, watched, schedule, server=visit.server, patient=visit.patient)


def _own(visit: Visit) -> ColumnElement[bool]:
    return and_(watched.c.server == visit.server, watched.c.patient == visit.patient)


def finish_turn(
    connection: Connection,
    visit: Visit,
    turn: Turn,
    error: str | None,
    *,
    is_covered: bool = False,
    seen: str | None = None,
) -> Turn | None:
    """Marks a patient's turn as over, and returns it with `is_quiet` as it stood just before.

    Returns None if another watcher has had a turn since this one began. What that one stored is
    then the later news, and this turn's results must be thrown away.
    """
    unchanged = _own(visit) & (watched.c.tried == turn.tried)
    is_quiet = connection.scalar(select(watched.c.quiet).where(unchanged))
    if is_quiet is None:
        return None
    # A patient gets one chance at being baseline, or a record that fails would never alert.
    done = finished(watched, turn, error) | {"quiet": False, "is_covered": is_covered}
    done["fingerprint"] = None
    done["is_urgent"] = watched.c.is_urgent & (watched.c.pokes > turn.notifications)
    if seen is not None:
        done["seen"] = seen
    connection.execute(watched.update().where(unchanged).values(done))
    return turn._replace(is_quiet=is_quiet)


class Noted(NamedTuple):
    """What a check has worked out about a patient who has no news."""

    is_covered: bool
    seen: str | None
    fingerprint: str | None


class Checked(NamedTuple):
    """A patient who was found to have no news."""

    patient: str
    turn: Turn
    noted: Noted | None = None
    """None if all is as it was, and likewise for `dates`."""
    dates: KnownDates | None = None


def finish_checks(store: Store, server: str, checked: Sequence[Checked], began: float) -> None:
    """Marks the turns as over, unless another turn or a notification has come since they began."""
    if not checked:
        return
    as_it_was = watched.update().where(
        watched.c.server == server,
        watched.c.patient == bindparam("whose"),
        watched.c.tried == bindparam("was_tried"),
        watched.c.pokes == bindparam("notifications"),
    )
    # The rows of one statement must all set the same columns.
    plain: list[dict[str, object]] = []
    with_notes: list[dict[str, object]] = []
    for patient, turn, noted, _ in checked:
        row = {"whose": patient, "was_tried": turn.tried, "notifications": turn.notifications}
        row |= {"tried": began, "pokes": 0, **(noted._asdict() if noted else {})}
        (with_notes if noted else plain).append(row)
    # It need not be durable: were it lost, the patients would only be checked again.
    with changing(store, server) as connection:
        for rows in filter(None, (plain, with_notes)):
            connection.execute(as_it_was, rows)
        if dates := [each.dates for each in checked if each.dates]:
            note_dates(connection, server, max(dates))


def note_error(connection: Connection, visit: Visit, error: str) -> None:
    connection.execute(watched.update().where(_own(visit)).values(error=error))


def rescore_next(store: Store, connection: Connection, visit: Visit, *, is_baseline: bool) -> None:
    """Makes a patient due at once, as when a retired record turns out to be theirs."""
    row = _NEW_PATIENT | {"server": visit.server, "patient": visit.patient, "quiet": is_baseline}
    connection.execute(store.insert_new(watched), row)
    due = {"pokes": watched.c.pokes + 1, "is_urgent": True, "is_found": True}
    connection.execute(watched.update().where(_own(visit)).values(due))


def has_baseline_left(store: Store, server: str) -> bool:
    with store.reading() as connection:
        left = exists().where(watched.c.server == server, watched.c.quiet)
        return bool(connection.scalar(select(left)))


def abandon_baseline(store: Store, server: str) -> None:
    with changing(store, server) as connection:
        left = watched.update().filter_by(server=server, quiet=True)
        connection.execute(left.values(quiet=False))


class Failure(NamedTuple):
    ehr: str
    server: str
    patient: str | None
    """None if it is the search that failed."""
    error: str


def failures(store: Store) -> list[Failure]:
    """Returns the searches and rescorings that failed when they were last tried."""
    where = watches.c.ehr, watches.c.server
    searches = select(*where, watches.c.error).where(watches.c.error.is_not(None))
    records = select(*where, watched.c.patient, watched.c.error).where(
        watched.c.server == watches.c.server, watched.c.error.is_not(None)
    )
    with store.reading() as connection:
        of_searches = [
            Failure(r.ehr, r.server, None, r.error) for r in connection.execute(searches)
        ]
        return [*of_searches, *map(Failure._make, connection.execute(records))]


def note_notification(
    store: Store, ehr: str, servers: Collection[str], patients: Collection[str]
) -> None:
    """Makes these patients due on the EHR's watched servers, or everyone if none is named."""
    is_its_own = (watches.c.ehr == ehr) | watches.c.server.in_(servers)
    with store.reading() as connection:
        its_servers = connection.scalars(select(watches.c.server).where(is_its_own)).all()
    for server in its_servers:
        with changing(store, server) as connection:
            has_unfound = _make_due(store, connection, server, patients)
            if has_unfound or not patients:
                search = watches.update().filter_by(server=server)
                connection.execute(search.values(pokes=watches.c.pokes + 1))


def _make_due(store: Store, connection: Connection, server: str, patients: Collection[str]) -> bool:
    """Returns whether any of them is someone whom no search has found."""
    again = watched.update().filter_by(server=server).values(pokes=watched.c.pokes + 1)
    if not patients:
        connection.execute(again)
        return False
    new = _NEW_PATIENT | {"server": server, "is_found": False}
    rows = [new | {"patient": patient} for patient in sorted(patients)]
    connection.execute(store.insert_new(watched), rows)
    is_named = watched.c.patient.in_(patients)
    # Whatever a notification brings is news, even in the middle of the baseline.
    connection.execute(again.where(is_named).values(is_urgent=True, quiet=False))
    unfound = exists().where(watched.c.server == server, is_named, ~watched.c.is_found)
    return bool(connection.scalar(select(unfound)))

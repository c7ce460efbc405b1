"""The patients being watched, and how the last rescoring of each went."""

from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, exists, select

from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.schedule import Schedule, Turn, changing, finished, turn_of
from cds.store.tables import watched, watches

NEW_PATIENT = {
    "tried": 0,
    "pokes": 0,
    "quiet": False,
    "is_urgent": False,
    "is_found": True,
    "is_covered": False,
    "seen": "{}",
}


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
    return turn_of(store, watched, schedule, server=visit.server, patient=visit.patient)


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
    done = finished(watched, turn, error) | {"quiet": False, "is_covered": is_covered}
    done["is_urgent"] = watched.c.is_urgent & (watched.c.pokes > turn.pokes)
    if seen is not None:
        done["seen"] = seen
    connection.execute(watched.update().where(unchanged).values(done))
    return turn._replace(is_quiet=is_quiet)


def note_trouble(connection: Connection, visit: Visit, error: str) -> None:
    connection.execute(watched.update().where(_own(visit)).values(error=error))


def pass_on(store: Store, connection: Connection, visit: Visit, *, is_baseline: bool) -> None:
    """Has the record that replaced a retired one rescored next."""
    row = NEW_PATIENT | {"server": visit.server, "patient": visit.patient, "quiet": is_baseline}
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

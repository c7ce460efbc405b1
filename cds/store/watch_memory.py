"""What the watcher remembers between passes: tracked alerts, resources seen, and the date."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, union

from cds.store.audit import Visit
from cds.store.tables import entries, highs, merges, overrides, rejections, watched, watches

_WITH_ANYTHING_SAVED = union(
    *(
        select(owner).where(
            owner.table.c.server.in_(bindparam("servers")), owner.in_(bindparam("patients"))
        )
        for owner in (
            *(table.c.patient for table in (entries, rejections, overrides, merges)),
            merges.c.retired,
        )
    )
)


class KnownDates(NamedTuple):
    """What is known of the date on a server's ward, to notice a clock that is behind."""

    latest_record: str
    """The latest date of a result or event that any rescoring has counted."""
    live_day: str
    """The day of the last rescoring that went by the clock, and not by `as_of`."""


def _known_dates(connection: Connection, server: str) -> KnownDates:
    query = select(watches.c.latest_record, watches.c.live_day).filter_by(server=server)
    return KnownDates(*connection.execute(query).one())


def note_dates(connection: Connection, server: str, dates: KnownDates) -> None:
    own = watches.update().filter_by(server=server)
    is_later = watches.c.latest_record < dates.latest_record
    connection.execute(own.where(is_later).values(latest_record=dates.latest_record))
    connection.execute(own.values(live_day=dates.live_day))


class AlertRow(NamedTuple):
    patient: str
    model: str
    content: str
    """The model's tracked alerts, as a JSON list."""
    open_until: str
    """The last day on which any of them may need a correction. It keeps the patient watched."""


def alert_rows(connection: Connection, visit: Visit) -> list[AlertRow]:
    """Returns the rows under any of the person's ids. Those of the record in use come first."""
    rows = _alert_rows(connection, visit.server, visit.patients)
    return sorted(rows, key=lambda row: row.patient != visit.patient)


def _alert_rows(connection: Connection, server: str, patients: Sequence[str]) -> list[AlertRow]:
    columns = (highs.c[name] for name in AlertRow._fields)
    query = select(*columns).where(highs.c.server == server, highs.c.patient.in_(patients))
    rows = connection.execute(query.order_by(highs.c.patient, highs.c.model))
    return list(map(AlertRow._make, rows))


def set_alert_rows(connection: Connection, visit: Visit, rows: Iterable[AlertRow]) -> None:
    """Replaces all the rows under any of the person's ids."""
    theirs = (highs.c.server == visit.server) & highs.c.patient.in_(visit.patients)
    connection.execute(highs.delete().where(theirs))
    for row in rows:
        connection.execute(highs.insert(), {"server": visit.server, **row._asdict()})


class Remembered(NamedTuple):
    """What a rescoring starts from."""

    alert_rows: list[AlertRow]
    seen: list[str]
    """As JSON, the resources that the last rescoring saw under each of the person's ids."""
    dates: KnownDates
    has_saved: bool = True
    """False if the patient is known to have no entry, rejection, override or merge."""
    fingerprint: str | None = None
    """That of their last check, unless they have been rescored alone since."""


def remembered(connection: Connection, visit: Visit) -> Remembered:
    theirs = (watched.c.server == visit.server) & watched.c.patient.in_(visit.patients)
    seen = list(connection.scalars(select(watched.c.seen).where(theirs)))
    return Remembered(alert_rows(connection, visit), seen, _known_dates(connection, visit.server))


def remembered_of_each(connection: Connection, visits: Sequence[Visit]) -> dict[str, Remembered]:
    """Does the same for many patients of one server, in four queries. Merges are not followed."""
    keys, ids = visits[0].server_keys, tuple(visit.patient for visit in visits)
    alerts = defaultdict(list)
    for row in _alert_rows(connection, keys.key, ids):
        alerts[row.patient].append(row)
    theirs = (watched.c.server == keys.key) & watched.c.patient.in_(ids)
    own = select(watched.c.patient, watched.c.seen, watched.c.fingerprint).where(theirs)
    rows = connection.execute(own).all()
    seen = {row.patient: [row.seen] for row in rows}
    fingerprints = {row.patient: row.fingerprint for row in rows}
    dates = _known_dates(connection, keys.key)
    given = {"servers": [*keys.all, *keys.doubtful], "patients": ids}
    with_saved = set(connection.scalars(_WITH_ANYTHING_SAVED, given))
    return {
        i: Remembered(alerts[i], seen.get(i, []), dates, i in with_saved, fingerprints.get(i))
        for i in ids
    }

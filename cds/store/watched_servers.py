"""The servers being watched: their searches for patients, and what is known of their date."""

import time
from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, exists, select

from cds.store.database import Store
from cds.store.schedule import Schedule, Turn, changing, finished, turn_of
from cds.store.tables import highs, watched, watches
from cds.store.watchlist import NEW_PATIENT


class Calendar(NamedTuple):
    """What is known of the date on a server's ward, to notice a clock that is behind."""

    latest_record: str
    """The latest date of a result or event that any rescoring has counted."""
    live_day: str
    """The day of the last rescoring that went by the clock, and not by `as_of`."""


def register(store: Store, connection: Connection, server: str, ehr: str) -> None:
    new = {"tried": 0, "pokes": 0, "quiet": True, "latest_record": "", "live_day": ""}
    connection.execute(store.insert_new(watches), {"server": server, "ehr": ehr, **new})
    connection.execute(watches.update().filter_by(server=server).values(ehr=ehr))


def keys(store: Store) -> set[str]:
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
    """
    is_high = (highs.c.server == server) & (highs.c.open_until >= today)
    with changing(store, server, durable=True) as connection:
        # One watcher may have found a patient high just as another was dropping them.
        patients = {*patients, *connection.scalars(select(highs.c.patient).where(is_high))}
        rows = select(watched.c.patient, watched.c.is_found).filter_by(server=server)
        known = {row.patient: row.is_found for row in connection.execute(rows)}
        new = NEW_PATIENT | {"server": server, "quiet": is_baseline}
        if added := [new | {"patient": patient} for patient in patients - known.keys()]:
            connection.execute(store.insert_new(watched), added)
        for patient in (patient for patient in patients if known.get(patient) is False):
            own = watched.update().filter_by(server=server, patient=patient)
            connection.execute(own.values(is_found=True))

        done = finished(watches, turn, error) | {"quiet": turn.is_quiet}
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


def calendar(connection: Connection, server: str) -> Calendar:
    query = select(watches.c.latest_record, watches.c.live_day).filter_by(server=server)
    return Calendar(*connection.execute(query).one())


def note_days(connection: Connection, server: str, days: Calendar) -> None:
    own = watches.update().filter_by(server=server)
    is_later = watches.c.latest_record < days.latest_record
    connection.execute(own.where(is_later).values(latest_record=days.latest_record))
    connection.execute(own.values(live_day=days.live_day))

"""Passes a notification on to the watchers, by making its patients due."""

from collections.abc import Collection

from sqlalchemy import Connection, exists, select

from cds.store.database import Store
from cds.store.schedule import changing
from cds.store.tables import watched, watches
from cds.store.watchlist import NEW_PATIENT


def poke(store: Store, ehr: str, servers: Collection[str], patients: Collection[str]) -> None:
    """Pokes them on each watched server of the EHR. With no patient named, it pokes everyone."""
    is_its_own = (watches.c.ehr == ehr) | watches.c.server.in_(servers)
    with store.reading() as connection:
        its_servers = connection.scalars(select(watches.c.server).where(is_its_own)).all()
    for server in its_servers:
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
    stranger = NEW_PATIENT | {"server": server, "is_found": False}
    rows = [stranger | {"patient": patient} for patient in sorted(patients)]
    connection.execute(store.insert_new(watched), rows)
    is_named = watched.c.patient.in_(patients)
    # Whatever a notification brings is news, even in the middle of the baseline.
    connection.execute(again.where(is_named).values(is_urgent=True, quiet=False))
    unfound = exists().where(watched.c.server == server, is_named, ~watched.c.is_found)
    return bool(connection.scalar(select(unfound)))

"""Finds the keys that a store's rows are filed under, and moves rows from one key to another."""

from collections.abc import Sequence

from sqlalchemy import Connection, Table, exists, select, union

from cds.store.database import Store
from cds.store.tables import (
    cards,
    entries,
    highs,
    merges,
    outbox,
    overrides,
    people,
    watched,
    watches,
)

WATCHERS_TABLES = (watches, watched, highs, outbox)
SERVICES_TABLES = (entries, overrides, cards, merges, people)


def stored_keys(store: Store) -> set[str]:
    """Those of everything that can still change a card or an alert."""
    undelivered = select(outbox.c.server).where(outbox.c.delivered.is_(None))
    others = (select(table.c.server) for table in (entries, overrides, merges, watches, highs))
    with store.reading() as connection, store.unhurried(connection):
        return set(connection.scalars(union(undelivered, *others)))


def refile(store: Store, key: str, former: Sequence[str], tables: Sequence[Table]) -> None:
    """Moves rows to a server's own key, where they are safe from any later change of name."""
    with store.writing(durable=True) as connection, store.unhurried(connection):
        store.lock(connection, "refiling")
        for old in former:
            if highs in tables:
                _join_spells(connection, old, key)
            for table in tables:
                _move(connection, table, old, key)


def _move(connection: Connection, table: Table, old: str, new: str) -> None:
    if table.c.server.primary_key:
        # Where both keys have the same row, the one under the new key is the later.
        later = table.alias()
        same = [later.c[c.name] == c for c in table.primary_key if c.name != "server"]
        is_repeated = exists().where(later.c.server == new, *same)
        connection.execute(table.delete().where(table.c.server == old, is_repeated))
    connection.execute(table.update().where(table.c.server == old).values(server=new))


def _join_spells(connection: Connection, old: str, new: str) -> None:
    """A patient who was alerted on under both keys keeps both alerts. Each row is a JSON list."""
    for row in connection.execute(select(highs).filter_by(server=old)).all():
        key = {"server": new, "patient": row.patient, "model": row.model}
        if later := connection.execute(select(highs).filter_by(**key)).first():
            both = f"{later.content.removesuffix(']')},{row.content.removeprefix('[')}"
            joined = {"content": both, "open_until": max(later.open_until, row.open_until)}
            connection.execute(highs.update().filter_by(**key).values(joined))

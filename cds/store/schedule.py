"""When a search or a rescoring is next due, and how its turn is begun and finished.

A *poke* is a notification not yet acted on. Pokes are counted, and a turn takes off only those
that it saw when it began, so one that arrives meanwhile is never lost.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, case, or_, select

from cds.store.database import Store

_RETRY_AFTER = 30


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


@contextmanager
def changing(store: Store, server: str, *, durable: bool = False) -> Iterator[Connection]:
    """A transaction on one server's watch list. They take turns, so that none can deadlock."""
    with store.writing(durable=durable) as connection:
        store.lock(connection, "watch list", server)
        yield connection


def turn_of(store: Store, table: Table, schedule: Schedule, **key: str) -> Turn | None:
    query = select(table.c.tried, table.c.pokes, table.c.quiet).filter_by(**key)
    with store.reading() as connection:
        row = connection.execute(query.where(schedule.is_due(table))).first()
    return Turn(*row) if row else None


def finished(table: Table, turn: Turn, error: str | None) -> dict[str, Any]:
    left = case((table.c.pokes > turn.pokes, table.c.pokes - turn.pokes), else_=0)
    return {"tried": time.time(), "error": error, "pokes": left}

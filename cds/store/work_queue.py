"""When the watcher's work is due, and how several watchers share it.

A piece of work is one server's search for patients, or one patient's rescoring. A *turn* is one go
at it. Work is due when it has not been tried lately, or a notification has asked for it. A turn
clears only the notifications that it saw when it began, so one that comes meanwhile is not lost.

A watcher holds a *claim* on a piece of work while it does it. The claim lapses within seconds if
the watcher is killed or frozen.
"""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from uuid import uuid4

from sqlalchemy import ColumnElement, Connection, Table, case, func, or_, select

from cds.store.database import Store, StoreError
from cds.store.tables import claims

LAPSES_AFTER = 5.0
_RENEW_EVERY = 1.0
_RETRY_AFTER = 30


class Schedule(NamedTuple):
    """The rule for what is due just now."""

    stale: float
    """Whatever was last tried before this time is due."""
    ignores_back_off: bool
    """True for a single pass, which tries everything once. Otherwise a failure waits to retry."""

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
    notifications: int
    is_quiet: bool
    """For a patient, whether they are in the baseline. For a search, whether none has worked."""


@contextmanager
def changing(store: Store, server: str, *, durable: bool = False) -> Iterator[Connection]:
    """Opens a transaction on a server's watch list. They run one at a time, so none deadlocks."""
    with store.writing(durable=durable) as connection:
        store.lock(connection, "watch list", server)
        yield connection


def turn_of(store: Store, table: Table, schedule: Schedule, **key: str) -> Turn | None:
    """Returns a turn on the row with this key, or None if it is not due."""
    query = select(table.c.tried, table.c.pokes, table.c.quiet).filter_by(**key)
    with store.reading() as connection:
        row = connection.execute(query.where(schedule.is_due(table))).first()
    return Turn(*row) if row else None


def finished(table: Table, turn: Turn, error: str | None) -> dict[str, Any]:
    """Returns the column values that mark a turn as over."""
    left = case((table.c.pokes > turn.notifications, table.c.pokes - turn.notifications), else_=0)
    return {"tried": time.time(), "error": error, "pokes": left}


class Claims:
    """One watcher's claims. They only save work: what is stored never depends on holding one."""

    def __init__(self, store: Store) -> None:
        self._store, self._holder = store, uuid4().hex
        self._held: set[str] = set()
        self._being_taken: set[str] = set()
        self._changing = threading.Lock()

    def is_held(self, name: str) -> bool:
        """Whether this watcher holds the claim."""
        return name in self._held

    def take(self, *names: str) -> set[str]:
        """Claims pieces of work, and returns those that no other thread or watcher is doing."""
        with self._changing:
            free = set(names) - self._held - self._being_taken
            self._being_taken |= free
        try:
            taken = self._insert(free) if free else set()
            self._held |= taken
            return taken
        finally:
            self._being_taken -= free

    def _insert(self, names: set[str]) -> set[str]:
        now, store = time.time(), self._store
        # A time in the future is as stale as one in the past: some clock has been stepped.
        is_left_over = or_(
            func.abs(claims.c.renewed - now) > LAPSES_AFTER, claims.c.holder == self._holder
        )
        rows = [{"name": name, "holder": self._holder, "renewed": now} for name in names]
        with self._writing(names) as connection:
            connection.execute(claims.delete().where(claims.c.name.in_(names), is_left_over))
            connection.execute(store.insert_new(claims).values(rows))
            return set(connection.scalars(select(claims.c.name).where(self._is_own(names))))

    def _is_own(self, names: Collection[str]) -> ColumnElement[bool]:
        return (claims.c.holder == self._holder) & claims.c.name.in_(names)

    @contextmanager
    def _writing(self, names: Collection[str]) -> Iterator[Connection]:
        """Changes to several claims at once take turns, since two of them could deadlock."""
        with self._store.writing() as connection:
            if len(names) > 1:
                self._store.lock(connection, "claims")
            yield connection

    def release(self, *names: str) -> None:
        """Gives up claims. If the store is down, they are left to lapse."""
        if names:
            with suppress(StoreError), self._writing(names) as connection:
                connection.execute(claims.delete().where(self._is_own(names)))
            self._held -= set(names)

    @contextmanager
    def holding(self, *names: str) -> Iterator[set[str]]:
        """Gives those of the claims that are ours for the block."""
        ours = self.take(*names)
        try:
            yield ours
        finally:
            self.release(*ours)

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """Renews the claims during the block, and releases any that are left at its end."""
        is_over = threading.Event()
        renewing = threading.Thread(target=self._renew_until, args=(is_over,), daemon=True)
        renewing.start()
        try:
            yield
        finally:
            is_over.set()
            renewing.join()
            self.release(*self._held.copy())

    def _renew_until(self, is_over: threading.Event) -> None:
        while not is_over.wait(_RENEW_EVERY):
            if held := list(self._held):
                own = self._is_own(held)
                with suppress(StoreError), self._writing(held) as connection:
                    connection.execute(claims.update().where(own).values(renewed=time.time()))

"""When the watcher's work is due, and how several watchers share it.

A piece of work is one server's search for patients, or one patient's rescoring. A *turn* is one go
at it. Work is due when it has not been tried lately, or a notification has asked for it. A turn
clears only the notifications that it saw when it began, so one that comes meanwhile is not lost.

A watcher holds a *claim* on a piece of work while it does it. The claim lapses within seconds if
the watcher is killed or frozen.
"""

import threading
import time
from collections.abc import Iterator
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

    def take(self, name: str) -> bool:
        """Claims a piece of work. Returns False if another thread or watcher is doing it."""
        with self._changing:
            if name in self._held or name in self._being_taken:
                return False
            self._being_taken.add(name)
        try:
            is_taken = self._insert(name)
            if is_taken:
                self._held.add(name)
            return is_taken
        finally:
            self._being_taken.discard(name)

    def _insert(self, name: str) -> bool:
        now = time.time()
        # A time in the future is as stale as one in the past: some clock has been stepped.
        is_left_over = or_(
            func.abs(claims.c.renewed - now) > LAPSES_AFTER, claims.c.holder == self._holder
        )
        row = {"name": name, "holder": self._holder, "renewed": now}
        with self._store.writing() as connection:
            connection.execute(claims.delete().where(claims.c.name == name, is_left_over))
            return connection.execute(self._store.insert_new(claims), row).rowcount == 1

    def release(self, name: str) -> None:
        """Gives up a claim. If the store is down, the claim is left to lapse."""
        with suppress(StoreError), self._store.writing() as connection:
            connection.execute(claims.delete().filter_by(name=name, holder=self._holder))
        self._held.discard(name)

    @contextmanager
    def holding(self, name: str) -> Iterator[bool]:
        is_ours = self.take(name)
        try:
            yield is_ours
        finally:
            if is_ours:
                self.release(name)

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
            for name in list(self._held):
                self.release(name)

    def _renew_until(self, is_over: threading.Event) -> None:
        while not is_over.wait(_RENEW_EVERY):
            if held := list(self._held):
                own = (claims.c.holder == self._holder) & claims.c.name.in_(held)
                with suppress(StoreError), self._store.writing() as connection:
                    connection.execute(claims.update().where(own).values(renewed=time.time()))

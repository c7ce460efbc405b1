"""Lets watchers share work. A claim lapses within seconds if its watcher is killed or frozen."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from sqlalchemy import func, or_

from cds.store.database import Store, StoreError
from cds.store.tables import claims

LAPSES_AFTER = 5.0
_RENEW_EVERY = 1.0


class Claims:
    """One watcher's claims. They only save work: what is stored never depends on holding one."""

    def __init__(self, store: Store) -> None:
        self._store, self._holder = store, uuid4().hex
        self._held: set[str] = set()
        self._being_taken: set[str] = set()
        self._changing = threading.Lock()

    def take(self, name: str) -> bool:
        """False if someone else is at this piece of work, here or in another watcher."""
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
        """If the store is down, the claim is left to lapse."""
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

"""Connections to PostgreSQL that give up on a server which has stopped answering."""

import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg

T = TypeVar("T")

# So that a server which is only slow cancels the statement itself, and the connection is kept.
_MARGIN = 1
_LONGEST_IDLE_MS = 10_000


class Impatient(psycopg.Connection[Any]):
    """A frozen server, or a proxy before a dead one, keeps the socket open but enforces nothing."""

    patience: float | None = None

    def limit(self, seconds: float) -> None:
        self.patience = seconds
        self.execute(f"SET statement_timeout = {round(seconds * 1000)}")
        # So that a process which freezes within a transaction does not keep its locks.
        self.execute(f"SET idle_in_transaction_session_timeout = {_LONGEST_IDLE_MS}")
        self.commit()

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        if self.patience is not None:
            gen = self._until(time.monotonic() + self.patience + _MARGIN, gen)
        return super().wait(gen, *arguments, **options)

    def _until(self, ends: float, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Psycopg resumes an exchange several times a second, even when nothing has come."""
        try:
            awaited = next(exchange)
            while (ready := (yield awaited)) or time.monotonic() < ends:
                awaited = exchange.send(ready)
        except StopIteration as done:
            result: T = done.value
            return result
        self.pgconn.finish()
        raise psycopg.OperationalError("the server did not answer in time")


def connect(patience: float, *arguments: Any, **options: Any) -> Impatient:
    connection = Impatient.connect(*arguments, **options)
    connection.limit(patience)
    return connection

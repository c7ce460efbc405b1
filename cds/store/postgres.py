"""Connections to PostgreSQL that give up on a server which has stopped answering."""

import time
from collections.abc import Generator
from typing import Any, TypeVar

import psycopg

T = TypeVar("T")

# We wait this much longer than the server's own limit. A server that is only slow then cancels the
# statement itself, and the connection can be kept.
_MARGIN = 1
_LONGEST_IDLE_MS = 10_000


class TimeLimitedConnection(psycopg.Connection[Any]):
    """Enforces the time limit on our side too.

    A frozen server, or a proxy in front of a dead one, keeps the socket open but cancels nothing.
    """

    time_limit: float | None = None

    def limit(self, seconds: float) -> None:
        self.time_limit = seconds
        self.execute(f"SET statement_timeout = {round(seconds * 1000)}")
        # A process that freezes within a transaction must not keep its locks.
        self.execute(f"SET idle_in_transaction_session_timeout = {_LONGEST_IDLE_MS}")
        self.commit()

    def wait(self, gen: Generator[Any, Any, T], *arguments: Any, **options: Any) -> T:
        if self.time_limit is not None:
            gen = self._until(time.monotonic() + self.time_limit + _MARGIN, gen)
        return super().wait(gen, *arguments, **options)

    def _until(self, ends: float, exchange: Generator[Any, Any, T]) -> Generator[Any, Any, T]:
        """Ends an exchange that is late. Psycopg resumes it often, even when nothing has come."""
        try:
            awaited = next(exchange)
            while (ready := (yield awaited)) or time.monotonic() < ends:
                awaited = exchange.send(ready)
        except StopIteration as done:
            result: T = done.value
            return result
        self.pgconn.finish()
        raise psycopg.OperationalError("the server did not answer in time")


def connect(time_limit: float, *arguments: Any, **options: Any) -> TimeLimitedConnection:
    connection = TimeLimitedConnection.connect(*arguments, **options)
    connection.limit(time_limit)
    return connection

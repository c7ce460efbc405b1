"""The few statements that every hook call runs, compiled once.

SQLAlchemy takes several times as long to run a statement as SQLite does, so on SQLite these go
straight to the driver. On PostgreSQL the round trip is the cost, and they go the usual way.
"""

import sqlite3
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from sqlalchemy import CompoundSelect, Connection, CursorResult, Insert, Table, bindparam
from sqlalchemy.dialects import sqlite


class Prepared:
    """Its parameters and columns must be plain text and numbers, since no type converts them."""

    def __init__(self, statement: Insert | CompoundSelect[*tuple[Any, ...]]) -> None:
        self._statement = statement

    @cached_property
    def _for_sqlite(self) -> str:
        return str(self._statement.compile(dialect=sqlite.dialect(paramstyle="named")))

    def run(
        self, connection: Connection, parameters: Mapping[str, object]
    ) -> sqlite3.Cursor | CursorResult[Any]:
        driver = connection.connection.driver_connection
        if isinstance(driver, sqlite3.Connection):
            return driver.execute(self._for_sqlite, parameters)
        return connection.execute(self._statement, parameters)

    def rows(
        self, connection: Connection, parameters: Mapping[str, object]
    ) -> Sequence[Sequence[Any]]:
        return self.run(connection, parameters).fetchall()


def prepared_insert(table: Table) -> Prepared:
    """Takes every column, except a row number that the database gives."""
    given = [column.name for column in table.c if column is not table.autoincrement_column]
    return Prepared(table.insert().inline().values({name: bindparam(name) for name in given}))

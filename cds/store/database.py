"""Opens the store, brings its schema up to date, and provides transactions."""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import (
    URL,
    BigInteger,
    Connection,
    Engine,
    Insert,
    NullPool,
    Table,
    cast,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from cds.core.errors import UserError
from cds.core.turns import end_turn
from cds.settings import Settings
from cds.store.default_file import default_store_file
from cds.store.tables import REVISION, claims

_TIMEOUT = 3
"""Seconds to wait for a connection, a lock or a statement, since a hook may be waiting too."""
_CONNECTIONS_KEPT = 8


class StoreError(UserError):
    """The store cannot be reached or written. The message holds no row's contents."""


class NoStore(UserError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name}: there is no such store")


def store_url(settings: Settings) -> URL:
    if settings.database is None:
        return URL.create("sqlite", database=str(default_store_file()))
    try:
        url = make_url(settings.database.get_secret_value())
    except (ArgumentError, ValueError):
        raise UserError("database: write sqlite:///PATH or postgresql://USER@HOST/NAME") from None
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise UserError("database: only SQLite and PostgreSQL are supported")
    if url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:"):
        raise UserError("database: name a file, since an in-memory store would lose everything")
    return url


def existing_store(settings: Settings) -> "Store | None":
    """Opens the store without creating it. Returns None if the default one does not exist yet."""
    try:
        return required_store(settings)
    except NoStore:
        if settings.database:
            raise
        return None


def required_store(settings: Settings) -> "Store":
    """Opens the store without creating it. Raises NoStore if it does not exist."""
    return Store(store_url(settings), create=False)


def _commit_without_waiting_for_the_disk(connection: Any, *_: object) -> None:
    connection.execute("PRAGMA synchronous = NORMAL")


def _postgres_engine(url: URL) -> Engine:
    from cds.store.postgres import connect  # Its driver is an optional install.

    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args={"connect_timeout": _TIMEOUT, "tcp_user_timeout": _TIMEOUT * 1000},
        hide_parameters=True,
        pool_pre_ping=True,
        pool_size=_CONNECTIONS_KEPT,
        pool_timeout=_TIMEOUT,
    )
    event.listen(
        engine, "do_connect", lambda _, __, given, named: connect(_TIMEOUT, *given, **named)
    )
    return engine


def _cause(error: SQLAlchemyError | sqlite3.Error) -> str:
    """A database's own message can quote a row, so only its first clause is kept."""
    from_driver = error.orig if isinstance(error, DBAPIError) else error
    message = "" if isinstance(from_driver, SQLAlchemyError) else str(from_driver)
    return message.partition("\n")[0].partition(" with text ")[0][:200] or type(error).__name__


class Store:
    def __init__(self, url: URL, *, create: bool = True) -> None:
        self.is_new = False
        """Whether opening it created it."""
        self.name = url.render_as_string(hide_password=True).partition("?")[0]
        self.is_sqlite = url.get_backend_name() == "sqlite"
        # SQLite has one writer at a time. Threads queue here, since its own waiting is slow.
        self._writing = threading.Lock()
        self._idle: list[Connection] = []
        """SQLite's connections stay open here, since a pool's loan costs more than a query."""
        try:
            if self.is_sqlite:
                self._path = Path(url.database or "").absolute()
                if create:
                    _create_private(self._path)
                self._file = self._path.stat().st_ino
                arguments = {"timeout": _TIMEOUT, "isolation_level": None}
                self.engine = create_engine(
                    url, connect_args=arguments, hide_parameters=True, poolclass=NullPool
                )
                event.listen(self.engine, "do_connect", lambda *_: self._check_file())
                event.listen(self.engine, "connect", _commit_without_waiting_for_the_disk)
            else:
                self.engine = _postgres_engine(url)
        except ImportError as error:
            raise UserError("database: PostgreSQL needs pip install '.[postgres]'") from error
        except (OSError, ArgumentError) as error:
            if isinstance(error, FileNotFoundError | NotADirectoryError) and not create:
                raise NoStore(self.name) from None
            raise UserError(f"{self.name}: {getattr(error, 'strerror', error)}") from error
        try:
            self._migrate(create)
        except UserError:
            self.close()
            raise

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self.engine.dispose()

    def ping(self) -> None:
        """Raises StoreError unless a write can be committed, as every card needs."""
        name = f"probe {os.urandom(8).hex()}"
        with self.writing() as connection:
            connection.execute(claims.insert(), {"name": name, "holder": "", "renewed": 0})
            connection.execute(claims.delete().filter_by(name=name))

    def _check_file(self) -> None:
        """SQLite would go on writing to a deleted file, and all of that would be lost."""
        try:
            is_there = self._path.stat().st_ino == self._file
        except OSError:
            is_there = False
        if not is_there:
            raise StoreError(f"{self.name}: its file has been deleted or replaced")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Lends a connection. Any failure of the database in the block becomes a StoreError."""
        try:
            connection = self._borrow()
            try:
                yield connection
            except BaseException:
                connection.close()  # This undoes whatever it had begun.
                raise
            self._give_back(connection)
        except (SQLAlchemyError, sqlite3.Error) as error:
            raise StoreError(f"{self.name}: {_cause(error)}") from None
        except msgspec.DecodeError:
            raise StoreError(f"{self.name}: a stored row is damaged") from None

    def _borrow(self) -> Connection:
        try:
            return self._idle.pop()
        except IndexError:
            if not self.is_sqlite:
                end_turn()
            return self.engine.connect()

    def _give_back(self, connection: Connection) -> None:
        if self.is_sqlite and len(self._idle) < _CONNECTIONS_KEPT:
            connection.rollback()
            self._idle.append(connection)
        else:
            connection.close()

    @contextmanager
    def without_time_limit(self, connection: Connection) -> Iterator[None]:
        """Lifts the limit on a statement's time, for work on which no hook is waiting."""
        if self.is_sqlite:
            yield
            return
        connection.exec_driver_sql("SET LOCAL statement_timeout = 0")
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        driver: Any = connection.connection.driver_connection
        driver.time_limit = None
        try:
            yield
        finally:
            driver.time_limit = _TIMEOUT

    @contextmanager
    def writing(self, *, durable: bool = False) -> Iterator[Connection]:
        """Opens a transaction. Any commit survives `kill -9`; a durable one survives power loss."""
        if not self.is_sqlite:
            with self.reading() as connection:
                yield connection
                connection.commit()
            return
        self._check_file()
        if not self._writing.acquire(timeout=_TIMEOUT):
            raise StoreError(f"{self.name}: the store is busy")
        try:
            with self.reading() as connection:
                driver: Any = connection.connection.driver_connection
                if durable:
                    driver.execute("PRAGMA synchronous = FULL")
                driver.execute("BEGIN IMMEDIATE")
                yield connection
                driver.commit()
                if durable:
                    _commit_without_waiting_for_the_disk(driver)
        finally:
            self._writing.release()

    def lock(self, connection: Connection, *name: str) -> None:
        """Makes transactions that lock the same name take turns. SQLite's writers always do."""
        if not self.is_sqlite:
            digest = hashlib.sha256(repr(name).encode()).digest()
            number = cast(int.from_bytes(digest[:8], signed=True), BigInteger)
            connection.execute(select(func.pg_advisory_xact_lock(number)))

    def insert_new(self, table: Table) -> Insert:
        """Returns an insert that does nothing if the key is taken, and then has `rowcount` 0."""
        dialect = import_module(f"sqlalchemy.dialects.{self.engine.name}")  # Each is large.
        insert: sqlite.Insert = dialect.insert(table)
        return insert.on_conflict_do_nothing().execution_options(preserve_rowcount=True)

    def _migrate(self, create: bool) -> None:
        with self.reading() as connection:
            revision = _revision(connection)
            if revision == REVISION:
                return
            self.is_new = revision is None
            if self.is_new and not create:
                raise NoStore(self.name)
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        # Alembic is slow to import, and is seldom needed.
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        with self.writing(durable=True) as connection, self.without_time_limit(connection):
            self.lock(connection, "migrating")
            if not connection.in_transaction():
                connection.begin()  # Or Alembic would commit after each step.
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "cds.store:migrations")
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise UserError(f"{self.name}: it was written by a newer riskhooks") from error


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return str(connection.scalar(text("SELECT version_num FROM alembic_version")))


def _create_private(path: Path) -> None:
    """SQLite gives its journal files the database file's permissions."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o600))

"""Empty stores: SQLite files, and databases on a real PostgreSQL that the tests start."""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cache
from itertools import count
from pathlib import Path

import pytest
from sqlalchemy import create_engine, make_url

from cds.store.database import Store

_numbers = count()


@cache
def scratch():
    folder = Path(tempfile.mkdtemp(prefix="riskhooks-tests-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def new_database(kind="sqlite", template="template1"):
    name = f"store{next(_numbers)}"
    if kind == "sqlite":
        return f"sqlite:///{scratch() / name}.db"
    engine = create_engine(postgres().url("postgres"), isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name} TEMPLATE {template}")
    engine.dispose()
    return postgres().url(name)


@cache
def _migrated(kind):
    url = make_url(new_database(kind))
    Store(url).close()
    return url.database


def migrated_database(kind="sqlite"):
    """A store with its tables already made: copying is quicker than migrating."""
    if kind == "postgresql":
        return new_database(kind, template=_migrated(kind))
    url = new_database()
    shutil.copy(_migrated(kind), make_url(url).database)
    return url


class Postgres:
    """Listens only on a socket in its own folder."""

    def __init__(self, programs):
        self._programs = programs
        self._folder = Path(tempfile.mkdtemp(prefix="riskhooks-pg-"))
        # PostgreSQL will not run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--auth=trust", "--username=tests", "--no-sync", "--encoding=UTF8")
        self.start()
        atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
        atexit.register(self.stop)

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, check=True, user=self._user, cwd="/", stdout=subprocess.DEVNULL)

    def start(self):
        options = f"-k {self._folder} -c listen_addresses='' -c fsync=off -c max_connections=300"
        self._run("pg_ctl", "start", "-w", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "-w", "-m", "fast")

    def url(self, name):
        return f"postgresql://tests@/{name}?host={self._folder}"


@cache
def postgres():
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not any(found):
        assert not os.environ.get("CI"), "CI needs PostgreSQL"
        pytest.skip("needs PostgreSQL's server programs")
    return Postgres(Path(next(filter(None, found))).resolve().parent)

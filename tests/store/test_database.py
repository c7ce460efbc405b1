"""Opening a store."""

import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import make_url

from cds.core.errors import UserError
from cds.store.database import Store
from cds.store.tables import REVISION, metadata
from tests.support import ROOT
from tests.support.databases import new_database, postgres
from tests.support.hooks import TODAY, Service, assessments, demo, is_unreadable
from tests.support.processes import cds, running
from tests.support.released import restore_released


def test_the_migrations_build_todays_schema(empty_database):
    with closing(Store(make_url(empty_database))) as store, store.reading() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == REVISION
        assert compare_metadata(context, metadata) == []


def test_processes_that_start_together_migrate_once(empty_database):
    restore_released(empty_database)
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: cds("audit", "--database", empty_database), range(3)))
    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 3


def test_a_store_from_a_newer_version_is_refused(database):
    with closing(Store(make_url(database))) as store, store.writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(UserError, match="newer riskhooks"):
        Store(make_url(database))


def test_the_default_store_is_private_and_only_serve_creates_it(tmp_path):
    home = {"XDG_DATA_HOME": str(tmp_path)}
    assert cds("score", ROOT / "tests/cases/plain/lymphoma-low.json", env=home).returncode == 0
    with running("demo", env=home):
        assert list(tmp_path.iterdir()) == []
    with running("serve", "--no-auth", env=home):
        modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    assert modes.pop("riskhooks") == 0o700
    assert set(modes.values()) == {0o600}


def test_a_store_that_cannot_be_opened_is_named_without_its_password(tmp_path):
    done = cds("audit", "--database", f"postgresql://me:hunter2@/db?host={tmp_path}")
    assert done.returncode == 1
    assert "postgresql://me" in done.stderr
    assert "hunter2" not in done.stderr


def test_the_service_recovers_when_postgresql_comes_back():
    service, story = Service(database=new_database("postgresql"), as_of=TODAY), demo("ebola-high")
    postgres().stop()
    try:
        assert all(map(is_unreadable, service.cards_for(story)))
    finally:
        postgres().start()
    assert assessments(service.cards_for(story))

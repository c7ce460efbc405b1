"""A store that hangs or is damaged gives the could-not-read card: no stall, 500 or tier."""

import os
import signal

import pytest

from cds.store import tables
from cds.store.database import StoreError
from tests.support.databases import new_database
from tests.support.hooks import TODAY, Service, assessments, call, demo, is_unreadable

STORY = demo("lymphoma-high")


@pytest.fixture
def quick_to_time_out(monkeypatch):
    """A service on PostgreSQL."""
    monkeypatch.setattr("cds.store.database._TIMEOUT", 1)
    return Service(database=new_database("postgresql"), as_of=TODAY)


def cannot_read(service):
    (card,) = service.cards_for(STORY)
    return is_unreadable(card)


@pytest.mark.parametrize("table", ["entries", "audit"])
def test_a_locked_table_is_not_waited_for(quick_to_time_out, table):
    with quick_to_time_out.runtime.store.writing() as connection:
        connection.exec_driver_sql(f"LOCK TABLE {table}")
        assert cannot_read(quick_to_time_out)
    assert assessments(quick_to_time_out.cards_for(STORY))


def test_a_frozen_server_is_not_waited_for(quick_to_time_out):
    store = quick_to_time_out.runtime.store
    with store.reading() as connection:
        backend = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
    os.kill(backend, signal.SIGSTOP)
    try:
        assert assessments(quick_to_time_out.cards_for(STORY))  # on a new connection
    finally:
        os.kill(backend, signal.SIGCONT)


def test_a_server_that_freezes_within_a_transaction_is_a_store_error(quick_to_time_out):
    def freeze_and_commit():
        with quick_to_time_out.runtime.store.writing() as connection:
            frozen.append(connection.exec_driver_sql("SELECT pg_backend_pid()").scalar())
            os.kill(frozen[0], signal.SIGSTOP)

    frozen = []
    try:
        with pytest.raises(StoreError, match="in time"):
            freeze_and_commit()
    finally:
        os.kill(frozen[0], signal.SIGCONT)


def test_long_work_may_take_its_time(quick_to_time_out):
    store = quick_to_time_out.runtime.store
    with store.reading() as connection, store.without_time_limit(connection):
        connection.exec_driver_sql("SELECT pg_sleep(2.3)")
    with store.reading() as connection:
        assert connection.exec_driver_sql("SHOW statement_timeout").scalar() == "1s"


def test_a_damaged_entry_gives_no_tier(database):
    service = Service(database=database, as_of=TODAY)
    row = {"id": "e", "ehr": "default", "patient": STORY.id, "made": 0, "content": "{"}
    row["server"] = "default"
    with service.runtime.store.writing() as connection:
        connection.execute(tables.entries.insert(), row)
    assert cannot_read(service)


def test_a_row_that_is_no_longer_text_is_not_quoted_in_the_log(caplog):
    service = Service(as_of=TODAY)
    with service.runtime.store.writing() as connection:
        connection.exec_driver_sql(
            "INSERT INTO entries VALUES ('e', '', ?, 0, NULL, 'private' || x'ff', 'default')",
            (STORY.id,),
        )
    assert cannot_read(service)
    assert "private" not in caplog.text


@pytest.mark.parametrize(
    "context",
    [{"userId": "Practitioner/a\0b"}, {"patientId": "\u4e00" * 1000}],
    ids=["NUL", "long"],
)
def test_an_id_that_cannot_be_stored_is_a_malformed_request(service, context):
    body = call("p")
    body["context"] |= context
    assert service.post(body).status_code == 400

"""The store keeps a rejected proposal for one person and episode, and an entry's document."""

import time

import pytest
from msgspec.structs import replace
from sqlalchemy import event

from cds.chart.entries import Entry, Episode, SourceDocument
from cds.chart.rejected_proposals import RejectedProposal, proposal_key
from cds.chart.stated_values import Stated
from cds.store.clinician_entries import EntryConflict, save_entries, saved_decisions
from cds.store.rejections import save_rejection, undo_rejection
from cds.store.retention import purge
from tests.support.audit_trail import trail
from tests.support.hooks import TODAY, Service, assessments, demo
from tests.support.stories import DAY_ZERO, MCL, lymphoma

NORTH, SOUTH = "https://north.example/fhir", "https://south.example/fhir"
USER = "Practitioner/u1"
EPISODE = Episode("diagnosis-date", DAY_ZERO.toordinal(), ())
REPORT = SourceDocument("DiagnosticReport/r", "2026-03-02", "pathology report", "key")
REJECTION = RejectedProposal("r1", "ki67", Stated(45.0, "%"), (REPORT,), EPISODE, USER, 1.0)


@pytest.fixture
def service(database):
    return Service(database=database, as_of=DAY_ZERO.replace(day=20), fhir_server=[NORTH])


def rejections(service, server=NORTH):
    return saved_decisions(service.runtime.store, [server], "p").rejections


def test_a_rejection_is_saved_once_undone_once_and_audited(service):
    store, visit = service.runtime.store, service.visit("p", USER)
    save_rejection(store, visit, REJECTION, "p")
    save_rejection(store, visit, replace(REJECTION, id="r2"), "p")
    assert rejections(service) == [REJECTION]
    assert not undo_rejection(store, service.visit("someone-else", USER), "r1")
    assert [undo_rejection(store, visit, "r1") for _ in range(2)] == [True, False]
    assert rejections(service)[0].undone_by == USER
    assert [(row["action"], row["user"], row["documents"]) for row in trail(store)] == [
        (action, USER, [REPORT.address]) for action in ("reject-proposal", "undo-rejection")
    ]


def test_retention_deletes_only_a_rejection_that_was_undone(service):
    store, visit = service.runtime.store, service.visit("p", USER)
    save_rejection(store, visit, REJECTION, "p")
    purge(store, days=0)
    assert rejections(service) == [REJECTION]
    undo_rejection(store, visit, "r1")
    purge(store, days=0)
    assert rejections(service) == []


def test_a_rejection_follows_its_server_to_a_new_address(service, database):
    save_rejection(service.runtime.store, service.visit("p", USER), REJECTION, "p")
    moved = Service(database=database, fhir_server=[SOUTH], also_known_as=[NORTH])
    assert (rejections(moved, NORTH), rejections(moved, SOUTH)) == ([], [REJECTION])


@pytest.mark.parametrize(("patient", "cards"), [("not-covered", 0), ("ebola-high", 1)])
def test_one_query_reads_all_that_is_saved(database, patient, cards):
    service = Service(database=database, as_of=TODAY)
    sent = []
    store = service.runtime.store
    if store.is_sqlite:
        with store.reading() as connection:
            connection.connection.driver_connection.set_trace_callback(sent.append)
    else:
        event.listen(store.engine, "before_cursor_execute", lambda *a: sent.append(a[2]))
    assert len(service.cards_for(demo(patient))) == cards
    (query,) = (statement for statement in sent if statement.startswith("SELECT"))
    assert all(f"FROM {table}" in query for table in ("entries", "rejections", "overrides"))


def test_a_key_tells_values_bounds_and_documents_apart():
    values = [Stated(25), Stated(26), Stated(25, comparator=">"), Stated(25, up_to=40)]
    keys = {proposal_key("ki67", source, value) for source in "ab" for value in values}
    assert len(keys) == 8
    assert proposal_key("ki67", "a", Stated(25.0, "%")) in keys


@pytest.mark.parametrize(("low", "high", "tier"), [(30, 40, "high"), (25, 40, None)])
def test_an_entry_can_be_an_interval(service, low, high, tier):
    entry = Entry("e", "ki67", low, str(DAY_ZERO), EPISODE, USER, time.time(), "%", up_to=high)
    save_entries(service.runtime.store, service.visit("p", USER), [entry])
    found = assessments(service.cards_for(lymphoma(ki67=None), MCL))[MCL]
    value = found["inputs" if tier else "narrowed"]["ki67"]
    assert (found.get("tier"), value["text"]) == (tier, f"{low} to {high}%")


def test_a_conflicting_entry_stops_a_save(service):
    store, visit = service.runtime.store, service.visit("p", USER)
    entry = Entry("e", "ki67", 45.0, str(DAY_ZERO), EPISODE, USER, 1.0, "%", document=REPORT)
    save_entries(store, visit, [entry])
    with pytest.raises(EntryConflict):
        save_entries(store, visit, [replace(entry, id="f")], expected=[])
    assert saved_decisions(store, [NORTH], "p").entries == [entry]
    assert [row["confirmed_from"] for row in trail(store)] == [[REPORT.address]]

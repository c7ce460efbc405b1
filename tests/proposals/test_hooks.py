"""Proposals on a hook's card: what is fetched for them, and that no failure costs the card."""

import json
import logging
from unittest.mock import patch

import pytest

from cds.fhir.client import Client
from cds.fhir.http import Budget
from cds.fhir.searches import Plan
from cds.store.tables import metadata
from cds.text import attachments
from tests.support import shared
from tests.support.documents import (
    FINAL_DIAGNOSIS,
    PATHOLOGY,
    SENTENCE,
    drawn,
    pdf,
    values,
    without_ki67,
)
from tests.support.ehr import Ehr, outcome
from tests.support.hooks import TODAY, Service, assessments, demo
from tests.support.processes import cds

FOUND = [("ki67", 45)]
TEXT_TYPES = {"DiagnosticReport", "DocumentReference", "Binary"}


@pytest.fixture(scope="module")
def offline():
    return Service(as_of=TODAY)


def fetched(service, ehr, story):
    ehr.resources = story.resources
    (card,) = service.cards(story.id, fhirServer=ehr.url)
    return assessments([card])["mcl-emipi"]


def with_attached_report():
    story = without_ki67()
    story.report(PATHOLOGY, 0, None, presentedForm=[story.attachment(SENTENCE.encode())])
    return story


@pytest.mark.parametrize("is_bare", [False, True])
def test_a_hook_reads_reports_once_for_all_models_and_no_notes(connected, ehr, is_bare):
    story = with_attached_report()
    story.note(None, 0, "Ki-67 5%.")
    story.report(PATHOLOGY, -90, None, presentedForm=[story.attachment(b"Ki-67 6%.")])
    bare = 200, SENTENCE.encode(), {"Content-Type": "text/plain"}
    ehr.intercept = lambda seen: bare if is_bare and seen.kind == "Binary" else None
    assert values(fetched(connected, ehr, story)) == FOUND
    assert [s.kind for s in ehr.seen if s.kind in TEXT_TYPES] == ["DiagnosticReport", "Binary"]


def test_half_a_character_in_a_report_costs_nothing(connected, offline, ehr):
    story = without_ki67()
    story.report(PATHOLOGY, 0, f"{SENTENCE} \ud83d")
    assert values(fetched(connected, ehr, story)) == FOUND
    cards = offline.cards(story.id, prefetch=offline.prefetch(story))
    assert values(assessments(cards)["mcl-emipi"]) == FOUND


def test_narrative_results_are_found_by_code_and_through_their_report(connected, ehr):
    story = without_ki67()
    story.result(FINAL_DIAGNOSIS, 0, None, valueString=SENTENCE)
    result = story.result(("urn:local", "7"), None, None, valueString="Ki-67 stains 50% of cells.")
    story.report(PATHOLOGY, 1, None, result=[{"reference": f"Observation/{result['id']}"}])
    assert values(fetched(connected, ehr, story)) == [("ki67", 45), ("ki67", 50)]


def test_the_app_reads_notes_too_where_a_category_is_demanded(connected, ehr):
    story = without_ki67()
    story.note(None, 0, f"Seen today. {SENTENCE} Plan to follow.")
    ehr.resources, runtime = story.resources, connected.runtime
    ehr.intercept = lambda seen: (
        seen.kind == "DocumentReference" and "category" not in seen.query and (400, outcome())
    )
    model = connected.site.models["mcl-emipi"]
    client = Client(runtime.ehrs.owner_of(ehr.url).server(ehr.url), lambda _: None, Budget(60))
    results = runtime.assess(Plan([model]), connected.visit(story.id), client, {}, reads="notes")
    (offer,) = results.offers[model]
    assert (offer.entry.value, offer.entry.refers_to) == (45, story.date(0).isoformat())
    assert "Seen today" in offer.before
    assert "Plan to follow" in offer.after
    assert not results.chart.results("ki67")


@pytest.mark.parametrize("name", ["not-covered", "lymphoma-high", "ebola-incomplete"])
def test_no_text_is_asked_for_unless_it_could_give_a_missing_input(connected, ehr, name):
    ehr.resources = demo(name).resources
    connected.cards(name, fhirServer=ehr.url)
    assert not [s for s in ehr.seen if s.kind in TEXT_TYPES or FINAL_DIAGNOSIS[1] in s.target]


@pytest.mark.parametrize("kind", ["DiagnosticReport", "Binary"])
@pytest.mark.parametrize("failure", [(403, outcome()), (404, outcome()), (200, b'{"a": 1}'), None])
def test_a_failure_to_read_text_is_only_a_note(ehr, kind, failure):
    service = Service(as_of=TODAY, fhir_server=[ehr.url], deadline=60 if failure else 1)
    story = with_attached_report()
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (failure or ehr.hang) if seen.kind == kind else None
    prefetch = service.prefetch(story)
    found = assessments(service.cards(story.id, fhirServer=ehr.url, prefetch=prefetch))["mcl-emipi"]
    assert "could not be read" in found["notes"].pop()
    assert found == {"notes": []} | assessments(service.cards_for(story))["mcl-emipi"]


def test_a_bug_in_reading_text_is_only_a_note_and_logs_no_text(connected, ehr, caplog):
    with patch("cds.proposer.find_mentions", side_effect=KeyError(SENTENCE)):
        found = fetched(connected, ehr, with_attached_report())
    assert "could not be searched" in found["notes"][-1]
    assert "KeyError" in caplog.text
    assert "zebra" not in caplog.text


def test_only_a_binary_on_the_listed_server_is_followed(connected, ehr):
    with Ehr() as other:
        story = without_ki67()
        urls = (f"{other.url}/Binary/1", "Patient/$export", "../Binary/1", "Binary/moved")
        for url in urls:
            story.report(PATHOLOGY, 0, None, presentedForm=[{"url": url}])
        moved = 302, b"", {"Location": urls[0]}
        ehr.intercept = lambda seen: moved if seen.target.endswith("/moved") else None
        assert fetched(connected, ehr, story)["notes"][-1].startswith("4 reports or notes could")
        assert other.seen == []
    assert [s.target for s in ehr.seen if "Binary" in s.target or "export" in s.target] == [
        "/fhir/Binary/moved"
    ]


def test_reports_are_prefetched_only_where_no_server_is_listed(offline, connected):
    assert "diagnosticReports" in offline.templates()
    assert "diagnosticReports" not in offline.templates("ebola-mortality")
    assert "diagnosticReports" not in connected.templates()


def test_the_prefetch_of_reports_is_optional(offline):
    story = without_ki67()
    story.report(PATHOLOGY, 0, SENTENCE)
    prefetch = offline.prefetch(story)

    def answered():
        return assessments(offline.cards(story.id, prefetch=prefetch))["mcl-emipi"]

    with_reports = answered()
    assert values(with_reports) == FOUND
    del prefetch["diagnosticReports"], with_reports["proposed"]
    assert answered() == with_reports
    prefetch["diagnosticReports"] = outcome()
    assert answered()["notes"][-1].startswith("Reports could not be read")


def test_prefetched_reports_are_not_decoded_for_an_uncovered_patient(offline):
    with patch("cds.runtime.ServerLibrary", side_effect=AssertionError):
        assert offline.cards_for(demo("not-covered")) == []


def test_no_quote_is_stored_logged_or_screened(offline, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    story = without_ki67()
    story.report(PATHOLOGY, 0, SENTENCE)
    (card,) = offline.cards_for(story)
    assert "zebra" in card["detail"]
    offline.dismiss(card)
    with offline.runtime.store.reading() as connection:
        rows = [connection.execute(table.select()).all() for table in metadata.tables.values()]
    assert card["uuid"] in str(rows)
    assert "zebra" not in str(rows) + caplog.text

    (tmp_path / "in").mkdir()
    (tmp_path / "in/all.ndjson").write_text("\n".join(map(json.dumps, story.resources)))
    out = tmp_path / "out.ndjson"
    assert cds("screen", tmp_path / "in", "--as-of", TODAY, "--out", out).returncode == 0
    assert "ki67" in out.read_text()
    assert "zebra" not in out.read_text()


def test_the_watcher_reads_no_text(ehr, tmp_path):
    story = demo("lymphoma-high")
    story.resources = [r for r in story.resources if "b-symptoms" not in str(r)]
    story.report(PATHOLOGY, 0, "No B symptoms in the zebra.")
    ehr.resources = story.resources
    ehr.intercept = lambda seen: (200, {}) if seen.method == "POST" else None
    options = "--fhir-server", ehr.url, "--webhook", f"{ehr.origin}/alerts", "--as-of", TODAY
    cds("watch", *options, "--once", "--database", f"sqlite:///{tmp_path}/store.db")
    (alert,) = [seen.body for seen in ehr.seen if seen.method == "POST"]
    assert b"zebra" not in alert
    assert not [seen for seen in ehr.seen if seen.kind in TEXT_TYPES]


def test_a_converter_is_stopped_when_time_runs_out():
    slow = attachments.AttachedFile("application/pdf", pdf(drawn("x") * 200_000, pages=50))
    plain = attachments.AttachedFile("text/plain", b"kept")
    assert attachments.texts_of([slow, plain], seconds=0.5) == [None, "kept"]


def test_a_sign_that_the_assessment_did_not_need_is_fetched_for_its_date(ehr):
    bundle = json.loads(shared("records", "aml-infusion-only.json").read_text())
    ehr.resources = [entry["resource"] for entry in bundle["entry"]]
    service = Service(as_of="2027-01-04", fhir_server=[ehr.url], deadline=60)
    found = assessments(service.cards("e3-aml-infusion", fhirServer=ehr.url))["aml-relapse"]
    assert values(found) == [("transplant-date", "2026-12-10")]

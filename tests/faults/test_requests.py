"""Huge, strange and mutated requests: an answer or a clear refusal, never a fault."""

import json
import random
import sys

import pytest

from cds.demo.patients import PATIENTS
from cds.fhir.stories import LOINC
from tests.support import shared
from tests.support.hooks import TODAY, assessments, call, demo, is_unreadable
from tests.support.stories import MCL, lymphoma, record


def post(service, data, name="all-models"):
    return service.http.post(f"/cds-services/{name}", data=data, content_type="application/json")


def test_a_body_past_the_limit(service):
    assert post(service, b" " * (64 * 2**20 + 1)).status_code == 413


@pytest.mark.parametrize("field", ["context", "prefetch", "extension"])
def test_nesting_past_the_limit(service, field):
    reply = post(service, f'{{"{field}": ' + '{"a":' * 100_000 + "1" + "}" * 100_001)
    assert reply.status_code == 400
    assert "nested" in reply.json["error"]


def test_more_entries_than_the_limit(service):
    prefetch = service.prefetch(lymphoma(), MCL)
    prefetch["conditions"] = {"resourceType": "Bundle", "entry": [{}] * 200_001}
    (card,) = service.cards("p", MCL, prefetch=prefetch)
    assert is_unreadable(card)
    assert "200,000" in card["detail"]


def test_twenty_thousand_results_are_well_within_the_limits(service):
    story = lymphoma(albumin=2.5)
    for n in range(20_000):
        record(story, "albumin", 1 + n % 90, 4.2)
    assert assessments(service.cards_for(story, MCL))[MCL]["tier"] == "high"


def percentages(story, n):
    story.result((LOINC, "736-9"), 0, 20 + n / 1000, "%")
    story.result((LOINC, "6690-2"), 0, 8, "10*9/L")


PATHOLOGIES = {
    "damaged": lambda story, n: record(story, "albumin", 0, 4.0, issued=n),
    "tied": lambda story, n: record(story, "albumin", 0, 4 + n / 1e4),
    "tied limits": lambda story, n: record(
        story, "ldh", 0, 99, referenceRange=[{"text": f"<{200 + n}"}]
    ),
    "tied percentages": percentages,
    "partial dates": lambda story, n: record(story, "albumin", "2026-03", 4 + n / 1e4),
    "rejected": lambda story, n: record(story, "albumin", 0, 1e300 + n),
}


@pytest.mark.parametrize("pathology", PATHOLOGIES)
def test_work_grows_in_step_with_the_record(service, pathology):
    """Counts function calls, which unlike time are the same on every run."""

    def work(size):
        story, calls = lymphoma(lymphocytes=None), 0
        for n in range(size):
            PATHOLOGIES[pathology](story, n)
        body = json.dumps(call("p", prefetch=service.prefetch(story, MCL)))

        def count(*_):
            nonlocal calls
            calls += 1

        sys.setprofile(count)
        try:
            reply = post(service, body, MCL)
        finally:
            sys.setprofile(None)
        assert MCL in assessments(reply.json["cards"])
        return calls

    assert work(400) < 5 * work(100)


@pytest.mark.parametrize("field", ["valueString", "effectiveDateTime", "status", "id"])
def test_a_huge_string(service, field):
    story = lymphoma(albumin=2.5)
    story.result((LOINC, "1751-7"), 5, None)[field] = "2026-03-15 " + " " * 10**6 + "\n1"
    assert assessments(service.cards_for(story, MCL))[MCL]["tier"] == "high"


@pytest.mark.parametrize("junk", [b"1e999", b"9" * 5000, b'"\xff"', b'[{"text": "\xff"}]'])
@pytest.mark.parametrize("field", ["valueInteger", "referenceRange", "dataAbsentReason", "issued"])
def test_one_undecodable_value_sinks_nothing(service, field, junk):
    story = lymphoma(albumin=2.5, ldh=None)
    record(story, "ldh", 0, 200)[field] = "JUNK"
    body = json.dumps(call("p", prefetch=service.prefetch(story, MCL))).encode()
    reply = post(service, body.replace(b'"JUNK"', junk), MCL)
    assert assessments(reply.json["cards"])[MCL]["tier"] == "high"


ODD = [
    None, True, 0, -1, 0.5, 1e308, 5e-324, 10**30, "", " ", "#", "/", "<0", "NaN", "\x00", "\u0663",
    "1850", "2026", "2026-05", "2026-02-30", "2199-12-31T23:59:59-23:59", "0001-01-01T00:00:00Z",
    "Patient/", "urn:uuid:", "entered-in-error", "Bundle", "Patient", "Medication", "Observation",
    "OperationOutcome", [], {}, [None], [[]], [{}], {"reference": "#"}, {"text": ">1"},
]  # fmt: skip
FIELDS = [
    "focus", "component", "contained", "valueString", "valueRange", "valueInteger", "comparator",
    "valueDateTime", "medicationReference", "effectiveTiming", "deceasedDateTime", "end", "link",
]  # fmt: skip


def places(node):
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key])


def mutants(body, seed, count):
    chance, text = random.Random(seed), json.dumps(body)
    for _ in range(count):
        mutant = json.loads(text)
        found = list(places(mutant))
        for node, key in chance.sample(found, min(chance.randint(1, 6), len(found))):
            other, other_key = chance.choice(found)
            value = chance.choice(ODD) if chance.random() < 0.7 else other[other_key]
            is_new = isinstance(node, dict) and chance.random() < 0.25
            node[chance.choice(FIELDS) if is_new else key] = json.loads(json.dumps(value))
        yield json.dumps(mutant)


def assert_no_fault(service, body):
    reply = post(service, body)
    assert reply.status_code in (200, 400), body
    assert "service failed" not in reply.text, body


@pytest.mark.parametrize("name", PATIENTS)
def test_mutated_demo_patients(service, name):
    for body in mutants(call(name, prefetch=service.prefetch(demo(name))), f"{name}{TODAY}", 25):
        assert_no_fault(service, body)


def test_other_projects_requests_and_their_mutants(service):
    for path in sorted(shared("data", "vendors", "cds-hooks").rglob("*.json")):
        assert_no_fault(service, path.read_bytes())
        if "rec-01" in path.name:  # Not valid JSON.
            continue
        body = json.loads(path.read_text()) | {"hook": "patient-view"}
        theirs = list((body.get("prefetch") or {}).values()) or [None]
        keys = ["patient", "conditions", "procedures"]
        body["prefetch"] = {key: theirs[n % len(theirs)] for n, key in enumerate(keys)}
        for mutant in mutants(body, path.name, 5):
            assert_no_fault(service, mutant)

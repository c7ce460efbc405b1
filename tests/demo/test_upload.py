"""Uploaded Bundles give the same assessments as they do anywhere else, or a plain refusal."""

import gzip
import json

import pytest
import requests

from tests.support import ROOT
from tests.support.hooks import demo

CASES = ROOT / "tests" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
MODELS = {expected["model"] for listed in EXPECTED.values() for expected in listed}
PATIENT = {"resourceType": "Patient", "id": "p"}
RESULT = {"resourceType": "Observation", "id": "o", "subject": {"reference": "Patient/p"}}


def bundle(*resources, **fields):
    return {"resourceType": "Bundle", "entry": [{"resource": r} for r in resources], **fields}


def tier(doctor):
    return doctor.assessments()["mcl-emipi"]["tier"]


def uploaded(doctor):
    return [a["href"] for a in doctor.open().page.select(".people a") if "/upload" in a["href"]]


@pytest.mark.parametrize("case", EXPECTED)
def test_a_reference_case_gets_its_expected_assessments(doctor, case):
    found = doctor.upload((CASES / case).read_bytes()).assessments()
    assert found.keys() & MODELS == {expected["model"] for expected in EXPECTED[case]}
    for expected in EXPECTED[case]:
        for name, want in expected.items():
            near = pytest.approx(want, abs=2e-4) if name.startswith("score") else want
            assert found[expected["model"]].get(name) == near


@pytest.mark.parametrize(
    "subject",
    [
        {"reference": "urn:uuid:0c3151bd-1cbf-4d64-b04d-cd9187a4c6e0"},
        {"reference": "Patient?identifier=urn:example:mrn|7"},
        {"identifier": {"system": "urn:example:mrn", "value": "7"}},
        {"reference": "https://ehr.example/fhir/Patient/a_b/_history/2"},
    ],
)
def test_every_way_of_naming_the_patient_works(doctor, subject):
    patient, *others = demo("lymphoma-high").resources
    patient |= {"id": "a_b", "identifier": [{"system": "urn:example:mrn", "value": "7"}]}
    file = bundle(patient, *(r | {"subject": subject, "id": None} for r in others))
    file["entry"][0]["fullUrl"] = "urn:uuid:0c3151bd-1cbf-4d64-b04d-cd9187a4c6e0"
    assert tier(doctor.upload(file)) == "high"


def test_a_drug_named_by_reference_is_read_from_the_mocks_server(doctor):
    story = demo("radiotherapy-high")
    (dose,) = (r for r in story.resources if r["resourceType"] == "MedicationAdministration")
    drug = {"resourceType": "Medication", "code": dose.pop("medicationCodeableConcept")}
    dose["medicationReference"] = {"reference": "urn:uuid:5d0c1f0e-6f0b-4f5e-9a55-0c7e8a1d2b3c"}
    file = story.bundle()
    file["entry"].append({"fullUrl": dose["medicationReference"]["reference"], "resource": drug})
    inputs = doctor.upload(file).assessments()["rt-lymphopenia"]["inputs"]
    sources = inputs["concurrent-chemotherapy"]["sources"]
    assert [source.endswith(dose["id"]) for source in sources] == [True]


def test_several_patients_stay_apart(doctor):
    doctor.upload(bundle(demo("lymphoma-high").bundle(), *demo("lymphoma-low").resources))
    assert [tier(doctor.open(link)) for link in uploaded(doctor)] == ["high", "low"]


def test_an_id_in_use_touches_neither_the_demo_patient_nor_an_earlier_upload(doctor):
    for story in ("lymphoma-low", "lymphoma-intermediate"):
        doctor.upload(json.dumps(demo(story).bundle()).replace(story, "lymphoma-high").encode())
    assert [tier(doctor.open(link)) for link in uploaded(doctor)] == ["low", "intermediate"]
    assert tier(doctor.chart("lymphoma-high")) == "high"


def test_a_result_about_somebody_else_is_left_out_and_said_to_be(doctor):
    doctor.upload(bundle(PATIENT, RESULT | {"subject": {"reference": "Patient/not-covered"}}))
    assert "not in the file: 1" in doctor.alert
    assert requests.get(f"{doctor.url}/fhir/Observation?patient=not-covered").json()["total"] == 1


def test_a_byte_order_mark_is_ignored(doctor):
    content = json.dumps(demo("lymphoma-high").bundle()).encode("utf-8-sig")
    assert tier(doctor.upload(content)) == "high"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b'{"resourceType": "Bundle", "entry": [', "not valid JSON"),
        (b"[1]", "not a FHIR resource"),
        (b"<Bundle/>", "XML"),
        ("{}".encode("utf-16"), "UTF-8"),
        (gzip.compress(b"{}"), "no resourceType"),
        (gzip.compress(b"{}")[:-9], "cut short"),
        (gzip.compress(b" " * 21 * 2**20), "limit of 20 MB"),
        (bundle(RESULT), "no Patient"),
        ({"resourceType": "OperationOutcome"}, "server's error"),
        (bundle(PATIENT, link=[{"relation": "next", "url": "?page=2"}]), "one page"),
        (bundle(PATIENT, PATIENT | {"gender": "male"}), "two different versions of Patient/p"),
        (bundle(PATIENT, RESULT | {"code": 7}), "entry 2 (id o) cannot be read: its code"),
        (bundle(PATIENT, RESULT, {}), "entry 3 cannot be read: it has no resourceType"),
        (bundle(PATIENT, RESULT | {"subject": None}), "subject of Observation/o"),
        (bundle(PATIENT, RESULT | {"subject": {"reference": "urn:uuid:1"}}), "names no Patient"),
        (bundle(PATIENT | {"contact": json.loads("[" * 99 + "]" * 99)}), "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_fault_and_nothing_is_loaded(doctor, content, cause):
    doctor.upload(content, "ward 3.json")
    assert doctor.reply.status_code == 400
    assert doctor.alert.startswith("ward 3.json")
    assert cause in doctor.alert
    assert uploaded(doctor) == []


def test_the_stated_limit_is_the_real_one(doctor):
    assert "up to 20 MB" in doctor.page.text
    content = json.dumps(PATIENT).encode().ljust(20 * 2**20)
    assert not doctor.upload(content).alert
    assert "limit of 20 MB" in doctor.upload(content + b" ").alert


def test_chart_text_stays_text(doctor):
    text = "<b id=x>*a* [l](/x)</b>"
    story = demo("lymphoma-incomplete")
    story.patient["name"] = [{"text": text}]
    story.state("ki67", 0, None, valueString=text)
    doctor.upload(story.bundle())
    assert doctor.texts("h1") == [text]
    assert text in doctor.texts(".record td")
    for page in (doctor.reply.url, doctor.link("Request and response"), "/"):
        assert not doctor.open(page).page.select("#x, a[href='/x']")

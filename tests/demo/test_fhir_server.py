"""The mock EHR's FHIR server, and the demo patients as a Bundle for any other."""

import json

import pytest
import requests
from fhir.resources.R4B.bundle import Bundle

from cds.demo.patients import PATIENTS
from cds.fhir.stories import LOINC
from tests.support.hooks import TODAY, Service, assessments, call, demo
from tests.support.processes import cds, medplum
from tests.support.stories import AML, EBOLA, EBV, MANTLE_CELL, MCL, MEASURED, RT

KI67 = MEASURED["ki67"][0]


@pytest.fixture
def fhir(doctor):
    return f"{doctor.url}/fhir"


# For a patient with no code of ours: a model, its tier, and the inputs that reports propose.
AS_CHARTED = {
    "transplant-as-charted": (AML, "high", {"mrd-flow"}),
    "lymphoma-as-charted": (MCL, None, {"ki67", "marrow-involvement"}),
}


def found(url, **query):
    return [entry["resource"] for entry in requests.get(url, query).json().get("entry", ())]


def test_searches_across_patients(fhir):
    conditions = found(f"{fhir}/Condition", code="|".join(MANTLE_CELL))
    expected = [f"Patient/{name}" for name in PATIENTS if name.startswith(("lymphoma", "mipi"))]
    assert [condition["subject"]["reference"] for condition in conditions] == expected
    for code in (f"{LOINC}|{KI67}", KI67, f"urn:example|x,{LOINC}|{KI67}"):
        values = [r["valueQuantity"]["value"] for r in found(f"{fhir}/Observation", code=code)]
        assert values == [45, 15, 12, 60]
    assert found(f"{fhir}/Observation", code=f"urn:example|{KI67}") == []
    patients = found(f"{fhir}/Patient", _id="ebola-high,ebola-low,nobody")
    assert [patient["id"] for patient in patients] == ["ebola-high", "ebola-low"]


def test_create_and_update_are_versioned_and_can_be_polled_for(fhir):
    result = demo("not-covered").resources[1]
    reply = requests.post(f"{fhir}/Observation", json=result)
    created, url = reply.json(), reply.headers["Location"].removesuffix("/_history/1")
    assert reply.status_code == 201
    assert created["id"] != result["id"]
    assert requests.get(url).json() == created
    since = f"gt{created['meta']['lastUpdated']}"
    assert found(f"{fhir}/Observation", _lastUpdated=since) == []
    reply = requests.put(url, json=created | {"status": "entered-in-error"})
    assert (reply.status_code, reply.headers["ETag"]) == (200, 'W/"2"')
    assert found(f"{fhir}/Observation", _lastUpdated=since) == [reply.json()]
    assert requests.put(f"{fhir}/Observation/new", json=result | {"id": "new"}).status_code == 201


@pytest.mark.parametrize(
    ("method", "path", "options", "status"),
    [
        ("GET", "Patient/nobody", {}, 404),
        ("GET", "Patient?_lastUpdated=yesterday", {}, 400),
        ("GET", "Patient/ebola-low", {"headers": {"Authorization": "Bearer old"}}, 401),
        ("POST", "Observation", {"json": {"resourceType": "Patient"}}, 400),
        ("POST", "Observation", {"json": []}, 400),
        ("POST", "Patient", {"data": '{"resourceType": "Patient"}'}, 415),
        ("PUT", "Patient/a", {"json": {"resourceType": "Patient", "id": "b"}}, 400),
    ],
)
def test_a_refusal_is_an_operation_outcome(fhir, method, path, options, status):
    reply = requests.request(method, f"{fhir}/{path}", **options)
    assert (reply.status_code, reply.json()["resourceType"]) == (status, "OperationOutcome")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "demo.json"
    done = cds("demo-bundle", "--out", path, "--as-of", TODAY)
    assert done.returncode == 0, done.stderr
    return path.read_text()


def test_the_bundle_is_a_valid_transaction_in_a_file_or_printed(exported):
    assert Bundle.model_validate_json(exported).type == "transaction"
    assert cds("demo-bundle", "--as-of", TODAY).stdout == exported


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    done = cds("demo-bundle", "--out", tmp_path / "absent" / "demo.json")
    assert done.returncode == 1
    assert "demo.json: No such file" in done.stderr


def test_the_mock_ehr_takes_the_bundle_too(doctor, exported):
    assert f"Loaded {len(PATIENTS)} patients" in doctor.upload(exported.encode()).page.text


def test_loaded_into_medplum_each_patient_is_what_the_name_says(exported):
    statuses = {"settled": "bounded", "incomplete": "incomplete"}
    with medplum() as url:
        reply = requests.post(f"{url}/", json=json.loads(exported))
        assert {entry["response"]["status"][:3] for entry in reply.json()["entry"]} == {"201"}
        service = Service(as_of=TODAY, fhir_server=[url], deadline=60)
        patients = {p["name"][0]["given"][0]: p["id"] for p in found(f"{url}/Patient", _count=99)}
        assert patients.keys() == PATIENTS.keys()
        for name, patient_id in patients.items():
            cards = service.post(call(patient_id, fhirServer=url)).json["cards"]
            if name in AS_CHARTED:
                model, tier, proposed = AS_CHARTED[name]
                answer = assessments(cards)[model]
                assert answer.get("tier") == tier
                assert {each["input"] for each in answer["proposed"]} == proposed
                continue
            if name == "transplant-planned":
                both = assessments(cards).values()
                answers = {(a["status"], a.get("tier"), a["provisional"]) for a in both}
                assert answers == {("bounded", "high", True), ("incomplete", None, True)}
                continue
            word = name.partition("-")[2].replace("pending", "incomplete")
            tier = {"settled": "high", "incomplete": None}.get(word, word)
            expected = set() if name == "not-covered" else {(statuses.get(word, "scored"), tier)}
            models = ["mcl-mipi"] if name.startswith("mipi") else [EBV, AML, EBOLA, MCL, RT]
            meant = (a for model, a in assessments(cards).items() if model in models)
            assert {(a["status"], a.get("tier")) for a in meant} == expected, name

"""The acceptance cases, through every way in: the command, prefetch, and a FHIR server."""

import json

import pytest
import requests

from tests.support import ROOT
from tests.support.hooks import TODAY, assessments, call, fill, has_one_card_for_each_question
from tests.support.processes import cds, medplum, running

CASES = ROOT / "tests" / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text())
MODELS = ("ebv-reactivation", "aml-relapse", "ebola-mortality", "mcl-emipi", "rt-lymphopenia")

each_case = pytest.mark.parametrize("case", EXPECTED)


def resources_of(case):
    return [entry["resource"] for entry in json.loads((CASES / case).read_text())["entry"]]


def patient_of(case):
    return next(r["id"] for r in resources_of(case) if r["resourceType"] == "Patient")


def check(case, found, models=MODELS):
    expected = {e["model"]: e for e in EXPECTED[case] if e["model"] in models}
    assert found.keys() & set(MODELS) == expected.keys()
    for model, fields in expected.items():
        for name in fields.keys() | {"tier", "borderline"}:
            want = fields.get(name)
            near = pytest.approx(want, abs=2e-4) if name.startswith("score") else want
            assert found[model].get(name) == near, (model, name)


@pytest.fixture(scope="module")
def scored():
    done = cds("score", *(CASES / case for case in EXPECTED), "--as-of", TODAY, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def fhir_server():
    with medplum() as url:
        yield url


@pytest.fixture(scope="module")
def templates(offline):
    services = requests.get(f"{offline}/cds-services").json()["services"]
    return {service["id"]: service["prefetch"] for service in services}


@pytest.fixture(scope="module")
def offline():
    with running("serve", "--no-auth", "--as-of", TODAY) as service:
        yield service.url


@pytest.fixture(scope="module")
def online(fhir_server):
    arguments = "serve", "--no-auth", "--as-of", TODAY, "--fhir-server", fhir_server
    with running(*arguments, env={"CDS_DEADLINE": "60"}) as service:
        yield service.url


def answers(url, service, body):
    cards = requests.post(f"{url}/cds-services/{service}", json=body).json()["cards"]
    assert has_one_card_for_each_question(cards)
    return assessments(cards)


@each_case
def test_score(case, scored):
    own = [found for found in scored if found["patient"] == patient_of(case)]
    assert {found["model"] for found in own} >= set(MODELS)
    assert all(found["reason"] for found in own if found["status"] == "not-applicable")
    check(case, {found["model"]: found for found in own if found["status"] != "not-applicable"})


@each_case
def test_prefetch_alone_suffices(case, offline, templates):
    patient = patient_of(case)
    for name in (*MODELS, "all-models"):
        body = call(patient, prefetch=fill(templates[name], resources_of(case), patient))
        check(case, answers(offline, name, body), [name] if name in MODELS else MODELS)


@each_case
def test_fetched_from_medplum_and_prefetched_by_it(case, online, offline, templates, fhir_server):
    requests.post(f"{fhir_server}/reset")
    for resource in resources_of(case):
        address = f"{fhir_server}/{resource['resourceType']}/{resource['id']}"
        requests.put(address, json=resource).raise_for_status()
    patient = patient_of(case)
    check(case, answers(online, "all-models", call(patient, fhirServer=fhir_server)))

    prefetch = {
        key: requests.get(f"{fhir_server}/{t.replace('{{context.patientId}}', patient)}").json()
        for key, t in templates["all-models"].items()
    }
    check(case, answers(offline, "all-models", call(patient, prefetch=prefetch)))

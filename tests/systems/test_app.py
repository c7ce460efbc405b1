"""The SMART app, launched from each system."""

import time

import pytest

from tests.app.smart import tier, words
from tests.support.documents import inline
from tests.support.hooks import assessments
from tests.systems.hospital import case, on

# Only the Ki-67 is missing, and the platelets are normal: 30% or more is then high risk.
PATIENT, MODEL, ENTRY = "lymphoma-gaps-tier-open", "mcl-emipi", {"ki67": "45"}


@pytest.fixture(autouse=True)
def patient(system, hospital):
    hospital.admit(PATIENT)
    if system.name == "openmrs":
        system.oauth.scopes = system.oauth.scopes | {"fhirUser"}  # As the manual says to add.


@on("epic", "oracle", "openmrs")
def test_a_saved_entry_settles_the_tier_in_the_app_and_on_the_card(hospital):
    tab = hospital.open_app(PATIENT, MODEL)
    assert tier(tab.reply) == "incomplete"
    tab.save(ENTRY)
    assert tier(tab.reply) == "high"
    assert assessments(hospital.cards(PATIENT))[MODEL]["tier"] == "high"


@on("oracle")
def test_an_entry_can_be_saved_after_the_first_token_has_expired(hospital, monkeypatch):
    tab, now = hospital.open_app(PATIENT, MODEL), time.time
    monkeypatch.setattr(time, "time", lambda: now() + 600)
    tab.save(ENTRY)
    assert tier(tab.reply) == "high"


@on("oracle", "openmrs")
def test_without_app_issuer_the_page_says_what_to_set(system, hospital):
    hospital.set(app_issuer=None)
    reply = hospital.launch(PATIENT)
    assert reply.status_code == 403
    assert "app_issuer" in words(reply)
    assert system.oauth.issuer in words(reply)


@on("openmrs")
def test_scopes_that_the_realm_lacks_get_a_plain_refusal(hospital):
    hospital.set(app_scope=None)
    reply = hospital.launch(PATIENT)
    assert reply.status_code == 403
    assert "app_scope" in words(reply)


@on("hapi", "openmrs")
def test_a_server_without_smart_gets_a_plain_refusal(system, hospital):
    system.has_smart_module = False
    hospital.set(app_client_id="riskhooks-app")
    reply = hospital.launch(PATIENT)
    assert reply.status_code == 502
    assert "SMART settings could not be read" in words(reply)


@on("epic", "oracle", "openmrs")
def test_an_entry_that_the_system_refuses_is_kept_and_the_page_says_so(system, hospital):
    hospital.set(write_entries=True)
    tab = hospital.open_app(PATIENT, MODEL)
    assert "The EHR could not be updated" in words(tab.save(ENTRY))
    assert tier(tab.reply) == "high"
    assert len(system.all("Observation")) == 6


@on("epic", "oracle", "hapi")
def test_a_report_in_a_binary_gives_a_proposal(system, hospital):
    day = next(r for r in case(PATIENT) if r["resourceType"] == "Condition")["onsetDateTime"]
    attachment = {"contentType": "text/html", "url": f"{system.url}/Binary/{system.id_of('file')}"}
    report = {"resourceType": "DiagnosticReport", "id": "report", "status": "final"}
    report |= {"subject": {"reference": f"Patient/{PATIENT}"}, "effectiveDateTime": day}
    binary = {"resourceType": "Binary", "id": "file"} | inline(b"<p>Ki-67: 45%</p>", "text/html")
    system.chart([report | {"presentedForm": [attachment]}, binary])
    (proposal,) = assessments(hospital.cards(PATIENT))[MODEL]["proposed"]
    assert (proposal["value"], proposal["if_confirmed"]) == (45, "high")


@on("epic")
def test_a_server_that_refuses_the_scopes_for_text_still_signs_everyone_in(system, hospital):
    system.oauth.granted = lambda scopes: None if "Binary" in " ".join(scopes) else scopes
    assert tier(hospital.open_app(PATIENT, MODEL).reply) == "incomplete"
    found = assessments(hospital.cards(PATIENT, fhirAuthorization=None))
    assert found[MODEL]["status"] == "incomplete"

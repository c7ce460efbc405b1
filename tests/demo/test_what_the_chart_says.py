"""Why a chart has no cards, and whom and which day it names."""

import re
from datetime import timedelta

import pytest
import requests

from cds.demo.patients import PATIENTS
from tests.demo.clinician import Clinician
from tests.support.hooks import TODAY, demo
from tests.support.processes import running

BROWSER = {"Accept": "text/html,*/*;q=0.8"}


def why(doctor):
    return " ".join(doctor.texts(".absent"))


def days_later(name, days):
    return PATIENTS[name].story(name, TODAY - timedelta(days))


def test_an_uncovered_patient_is_said_to_be_and_the_service_still_says_nothing(doctor):
    assert "no model covers this patient" in why(doctor.chart("not-covered"))
    assert doctor.message("response") == {"cards": []}


@pytest.mark.parametrize(
    ("death", "banner"),
    [({"deceasedDateTime": "2026-06-14"}, "Died 14 Jun 2026"), ({"deceasedBoolean": True}, "Died")],
)
def test_a_death_is_the_reason_and_is_in_the_banner(doctor, death, banner):
    story = demo("lymphoma-high")
    story.patient |= death
    assert "the patient has died" in why(doctor.upload(story.bundle()))
    assert doctor.texts(".death") == [banner]


def test_a_card_that_has_stopped_asking_is_not_put_down_to_the_diagnosis(doctor):
    said = why(doctor.upload(days_later("lymphoma-incomplete", 100).bundle()))
    assert "stopped asking" in said
    assert "none of the diagnoses" not in said


def test_a_diagnosis_without_the_treatment_names_whom_the_model_is_for(doctor):
    said = why(doctor.chart("radiotherapy-high").withdraw("radiotherapy").withdraw("Cisplatin"))
    assert "having definitive pelvic external beam radiotherapy" in said
    assert not re.search("stopped asking|withheld|overridden|none of the", said)


def test_one_models_silence_is_not_said_of_them_all(doctor):
    doctor.chart("ebola-high").press("Override this", reason="snooze")
    said = why(doctor.press("Call again", service="aml-relapse"))
    assert "this model does not cover" in said
    assert "overridden" not in said


def test_an_override_is_named_beside_other_cards_and_only_to_those_it_concerns(doctor, colleague):
    doctor.chart("transplant-high").press("Override this", reason="snooze", comment="After PCR")
    assert len(doctor.cards) == 1
    assert re.search("Remind me tomorrow.*After PCR.*Attending physician", why(doctor))
    assert why(colleague.chart("transplant-high")) == ""
    colleague.press("Override this", reason="acknowledged")
    assert "whole team" in why(doctor.chart("transplant-high"))


@pytest.fixture(scope="module")
def pharmacist(tmp_path_factory):
    """At a site that has set its time zone, and limits one model's cards to doctors."""
    config = tmp_path_factory.mktemp("site") / "cds.toml"
    config.write_text('timezone = "Asia/Tokyo"\n[show.ebola-mortality]\nroles = ["doctor"]\n')
    with running("demo", "--config", config, env={"CDS_AS_OF": str(TODAY)}) as service:
        yield Clinician(service.url).open().press("Clinical pharmacist")


def test_a_withheld_card_is_named_as_a_cause(pharmacist):
    assert re.search("withheld.*only to these roles: doctor", why(pharmacist.chart("ebola-high")))
    assert "withheld" not in why(pharmacist.chart("not-covered"))


def test_the_record_and_the_card_count_days_in_the_sites_zone(pharmacist):
    story = demo("radiotherapy-settled")
    story.resources[-1]["effectiveDateTime"] = "2026-06-01T20:00:00Z"
    assert "0.6 x10^9/L, 2 Jun" in pharmacist.upload(story.bundle()).texts(".card")[0]
    assert "2 Jun 2026 Lymphocytes" in pharmacist.texts(".sections")[0]


@pytest.mark.parametrize("former", [{"use": "old"}, {"use": "official", "period": {"end": "2019"}}])
def test_the_current_name_is_shown(doctor, former):
    story = demo("not-covered")
    story.patient["name"] = [former | {"text": "Ada Before"}, {"given": ["Ada"], "family": "Now"}]
    assert doctor.upload(story.bundle()).texts("h1") == ["Ada Now"]
    assert "Before" not in doctor.open().page.text


@pytest.mark.parametrize(
    ("day_zero", "collected", "day"),
    [
        ("2026-06-06T09:00:00-07:00", "2026-06-02T03:00:00Z", "1 Jun"),
        ("2026-06-06T09:00:00+12:00", "2026-06-01T20:00:00Z", "2 Jun"),
        ("2026-06-06", "2026-06-01T23:30:00-07:00", "1 Jun"),
    ],
)
def test_the_record_dates_a_result_as_its_card_does(doctor, day_zero, collected, day):
    story = demo("radiotherapy-settled")
    story.resources[2]["performedDateTime"] = day_zero
    story.resources[-1]["effectiveDateTime"] = collected
    doctor.upload(story.bundle())
    assert f"0.6 x10^9/L, {day}" in doctor.texts(".card")[0]
    assert f"{day} 2026 Lymphocytes 0.6 x10^9/L" in doctor.texts(".sections")[0]


def test_a_result_about_someone_else_is_never_listed_as_the_patients(doctor):
    story = demo("not-covered")
    story.resources[-1]["focus"] = [{"display": "The donor"}]
    headings = doctor.upload(story.bundle()).texts(".sections summary")
    assert headings == ["The donor (not the patient) 1"]


@pytest.mark.parametrize("path", ["/nowhere", "/ehr/reset", "/ehr/patients/x/results"])
def test_an_error_is_a_page_for_a_browser_and_json_for_a_program(sandbox, path):
    page, plain = (requests.get(sandbox.url + path, headers=h) for h in (BROWSER, {}))
    assert page.status_code == plain.status_code >= 400
    assert "Back to the patients" in page.text
    assert page.headers["Content-Type"].startswith("text/html")
    assert "error" in plain.json()


@pytest.mark.parametrize("path", ["/fhir/Patient/nobody", "/auth/token"])
def test_fhir_and_oauth_errors_stay_json(sandbox, path):
    assert "json" in requests.get(sandbox.url + path, headers=BROWSER).headers["Content-Type"]

"""The chart page: cards, and what a clinician does with them."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
import requests
from bs4 import BeautifulSoup
from fhir.resources.R4B.observation import Observation
from fhir.resources.R4B.servicerequest import ServiceRequest

from cds.demo.ehr_pages import card_markdown
from cds.demo.patients import PATIENTS
from cds.demo.sandbox import sandbox
from cds.runtime import Runtime
from cds.settings import Settings
from tests.support import default_site
from tests.support.databases import new_database
from tests.support.hooks import TODAY, assessments, call, has_one_card_for_each_question


def test_the_address_is_printed_first_and_lists_every_patient(sandbox, doctor):
    assert f"{sandbox.url}/ " in sandbox.output().splitlines()[0]
    links = [a["href"].rpartition("/")[2] for a in doctor.open().page.select(".people a")]
    assert links == list(PATIENTS)


@pytest.mark.parametrize("name", [name for name in PATIENTS if not PATIENTS[name].late_result])
def test_a_chart_shows_the_cards_that_any_client_gets(doctor, name):
    body = call(name, fhirServer=f"{doctor.url}/fhir")
    cards = requests.post(f"{doctor.url}/cds-services/all-models", json=body).json()["cards"]
    assert doctor.chart(name).cards == [f"{c['indicator']} {c['summary']}" for c in cards]
    assert has_one_card_for_each_question(cards)


def test_no_record_has_codes_ids_or_catalogue_names(doctor):
    shown = " ".join(doctor.chart(name).texts(".sections")[0] for name in PATIENTS)
    assert not re.search(r"\d{4}-\d\d|\d{6}|\((disorder|finding|procedure|person|qual)", shown)
    assert not re.search(r"\[[A-Z]\w+\]|in-progress|Unnamed|No name|Relative \d|\bcr1\b", shown)


def test_every_template_is_filled_and_the_rest_can_be_fetched(doctor):
    sent = doctor.chart("lymphoma-high").message("request")
    services = requests.get(f"{doctor.url}/cds-services").json()["services"]
    (listed,) = (service for service in services if service["id"] == "all-models")
    assert sent["prefetch"].keys() == listed["prefetch"].keys()
    del sent["fhirAuthorization"]
    cards = requests.post(f"{doctor.url}/cds-services/all-models", json=sent).json()["cards"]
    assert assessments(cards)["mcl-emipi"]["tier"] == "high"


def test_one_service_can_be_called_without_prefetch(doctor):
    doctor.chart("transplant-high").press("Call again", service="aml-relapse", prefetch=None)
    assert "prefetch" not in doctor.message("request")
    assert {model: a["tier"] for model, a in doctor.assessments().items()} == {
        "aml-relapse": "high"
    }


def test_an_accepted_order_is_signed_once_reported_and_not_suggested_again(doctor):
    (card,) = doctor.chart("radiotherapy-high").message("response")["cards"]
    suggestion, before = card["suggestions"][0], (doctor.page, doctor.reply)
    doctor.press("Accept")
    assert suggestion["label"] not in doctor.texts(".suggestions strong")
    doctor.page, doctor.reply = before
    doctor.press("Accept")
    (order,) = doctor.stored("ServiceRequest?patient=radiotherapy-high")
    ServiceRequest.model_validate(order)
    assert (order["status"], order["intent"]) == ("active", "order")
    assert order["requester"]["reference"] == "Practitioner/physician"
    assert order["code"] == suggestion["actions"][0]["resource"]["code"]
    sent = doctor.feedback()[0]
    assert datetime.fromisoformat(sent.pop("outcomeTimestamp")).utcoffset().seconds == 0
    accepted = [{"id": suggestion["uuid"]}]
    assert sent == {"card": card["uuid"], "outcome": "accepted", "acceptedSuggestions": accepted}


@pytest.mark.parametrize(("reason", "colleague_sees"), [("snooze", 1), ("acknowledged", 0)])
def test_an_override_reaches_the_colleague_only_if_its_reason_does(doctor, reason, colleague_sees):
    doctor.chart("radiotherapy-high").press("Override this", reason=reason, comment="Seen")
    assert doctor.cards == []
    doctor.press("Clinical pharmacist")
    assert doctor.message("request")["context"]["userId"] == "Practitioner/pharmacist"
    assert len(doctor.cards) == colleague_sees
    given = doctor.feedback()[0]["overrideReason"]
    assert (given["reason"]["code"], given["userComment"]) == (reason, "Seen")


def test_a_card_left_open_cannot_be_answered_as_the_other_user(doctor):
    left_open = doctor.chart("radiotherapy-high").page, doctor.reply
    doctor.press("Clinical pharmacist")
    doctor.page, doctor.reply = left_open
    assert "other user" in doctor.press("Accept").alert
    assert doctor.stored("ServiceRequest?patient=radiotherapy-high") == []


def test_a_new_result_completes_an_assessment(doctor):
    assert doctor.chart("lymphoma-incomplete").assessments()["mcl-emipi"]["missing"] == ["ki67"]
    found = doctor.press("Add result", test="ki67", value="45").assessments()["mcl-emipi"]
    assert (found["status"], found["inputs"]["ki67"]["value"]) == ("scored", 45)


def test_every_offered_test_makes_a_valid_observation(doctor):
    tests = [o["value"] for o in doctor.chart("not-covered").page.select("[name=test] option")][1:]
    tops = [default_site().terminology.concepts[test].entry.plausible[1] for test in tests]
    for test, top in zip(tests, tops, strict=True):
        value = f"< {min(top, 10**6):.0f}"
        fields = {"value": value, "upper_limit": value[2:], "sure": f"{test} {value}"}
        doctor.press("Add result", test=test, day="2026-06-01", **fields)
    added = doctor.stored("Observation?patient=not-covered")[1:]
    assert len(added) == len(tests) > 10
    for result, top in zip(map(Observation.model_validate, added), tops, strict=True):
        assert (result.valueQuantity.comparator, result.valueQuantity.value) == (
            "<",
            min(top, 10**6),
        )
        assert result.referenceRange[0].high.value == min(top, 10**6)


def test_a_value_that_is_usual_only_in_another_unit_is_filed_once_it_is_confirmed(doctor):
    doctor.chart("not-covered").press("Add result", test="lymphocytes", value="800")
    assert "800 x10^9/L is unusual. If yours is in /\u00b5L, it is 0.8 x10^9/L" in doctor.alert
    sure = doctor.page.select_one("[name=sure]")["value"]
    assert "unusual" in doctor.press("Add result", test="lymphocytes", value="900", sure=sure).alert
    assert "added" in doctor.press("Add result", test="lymphocytes", value="800", sure=sure).news


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"value": "1,200"}, "no commas"),
        ({"value": "nan"}, "as a number"),
        ({"upper_limit": "high"}, "the upper limit"),
        ({"value": "500"}, "Ki-67 cannot be 500%. Possible values are 0 to 100%"),
        ({"value": ">101"}, "cannot be >101%"),
        ({"value": "-1"}, "cannot be -1%"),
        ({"test": "hemoglobin", "value": "9.8"}, "250 g/L. If yours is in g/dL, it is 98 g/L"),
        ({"test": "ldh", "value": "300", "upper_limit": "0"}, "upper limit cannot be 0 U/L"),
        ({"day": "1900-01-01"}, "before the patient was born"),
        ({"day": "2026-06-16"}, "future"),
        ({"day": "15/06/2026"}, "YYYY-MM-DD"),
        ({"test": ""}, "choose a test"),
    ],
)
def test_a_mistaken_result_is_not_filed(doctor, mistake, cause):
    doctor.chart("not-covered").press("Add result", **{"test": "ki67", "value": "4"} | mistake)
    assert cause in doctor.alert
    assert len(doctor.stored("Observation?patient=not-covered")) == 1


def test_reset_undoes_everything(doctor):
    uploaded = doctor.upload({"resourceType": "Patient", "id": "p"}).patient_id
    doctor.chart("radiotherapy-high").press("Accept").press("Override this", reason="acknowledged")
    doctor.open().press("Reset")
    assert doctor.feedback() == doctor.stored("ServiceRequest") == []
    assert len(doctor.chart("radiotherapy-high").cards) == 1
    assert doctor.chart(uploaded).reply.status_code == 404


def test_more_charts_at_once_than_the_server_has_threads_all_get_an_answer(doctor):
    doctor.chart("ebola-high").press("Call again", service="all-models", prefetch=None)

    def open_chart(_):
        return requests.get(doctor.reply.url, cookies=doctor.http.cookies, timeout=120).text

    with ThreadPoolExecutor(150) as pool:
        pages = list(pool.map(open_chart, range(150)))
    told = ('class="card warning"', "could not be read", "too many calls")
    assert all(any(words in page for words in told) for page in pages)
    assert doctor.chart("ebola-high").assessments()["ebola-mortality"]["tier"] == "high"


@pytest.mark.parametrize(
    "answer", [(500, {}), (412, {}), (200, b"<html>"), (200, {}), lambda wire: None]
)
def test_a_failed_call_never_looks_like_no_cards(ehr, answer):
    discovery = 200, {"services": [{"hook": "patient-view", "id": "all-models"}]}
    ehr.intercept = lambda seen: discovery if seen.method == "GET" else answer
    settings = Settings(no_auth=True, public_url=ehr.origin, database=new_database(), as_of=TODAY)
    app, _ = sandbox(Runtime(settings), reset_service=print)
    reply = app.test_client().get("/ehr/patients/ebola-high", base_url=ehr.origin)
    assert reply.status_code == 502
    assert "Risk was not assessed" in reply.text
    assert "no cards" not in reply.text.lower()


def test_markdown_has_tables_but_no_raw_html_images_or_script_links():
    text = "|a|\n|---|\n|**b**|\n\n<script>x</script> ![i](/i.png) [l](javascript:x) &lt;0.01"
    page = BeautifulSoup(card_markdown(text), "html.parser")
    assert page.select_one("td strong").text == "b"
    assert not page.select("script, img, a[href^=javascript]")
    assert "<script>x</script>" in page.text
    assert "<0.01" in page.text

"""Hook calls, with the record fetched from each system or prefetched by it."""

import requests

from tests.support.hooks import assessments, is_unreadable
from tests.systems.hospital import EXPECTED, case, check, on
from tests.systems.openmrs import MODULE_SOURCES
from tests.systems.server import LOINC, SNOMED, coded

EBOLA = [name for name in EXPECTED if name.startswith("ebola")]
OTHERS = [
    *("transplant-high", "transplant-low", "transplant-no-atg", "transplant-gaps-tier-open"),
    *("lymphoma-high", "lymphoma-low", "lymphoma-refuted"),
    *("radiotherapy-high", "radiotherapy-planned"),
]


@on("epic", "oracle", "hapi")
def test_the_cases_get_their_tiers(system, hospital):
    names = ["ebola-day-5-high", "ebola-transfer", "ebola-discharged", *OTHERS]
    hospital.admit(*names)
    system.largest_page = 7
    for name in names:
        cards = hospital.cards(name)
        assert not any(map(is_unreadable, cards)), cards
        check(name, assessments(cards))


@on("openmrs")
def test_an_ebola_centre_needs_no_mapping(hospital):
    hospital.admit(*EBOLA)
    for name in EBOLA:
        cards = hospital.cards(name)
        assert not any(map(is_unreadable, cards)), cards
        check(name, assessments(cards))


@on("openmrs")
def test_a_positive_pcr_qualifies_where_the_diagnosis_has_no_code_that_we_know(system, hospital):
    system.sources = MODULE_SOURCES
    resources = case("ebola-day-5-high")
    pcr = {key: value for key, value in resources[3].items() if key != "valueQuantity"}
    pcr |= {"id": "pcr", "code": coded(LOINC, "41636-2")}
    system.chart([*resources, pcr | {"valueCodeableConcept": coded(SNOMED, "10828004")}])
    check("ebola-day-5-high", assessments(hospital.cards("ebola-day-5-high")))


@on("openmrs")
def test_a_card_says_that_the_server_keeps_no_procedures(hospital):
    hospital.admit("lymphoma-high")
    (card,) = hospital.cards("lymphoma-high")
    found = assessments([card])["mcl-emipi"]
    # Earlier chemotherapy, which would be a Procedure, would put the patient outside the model.
    assert (found["tier"], found.get("firm")) == ("high", None)
    assert "Procedure" in card["detail"]


def test_a_retracted_result_is_not_scored_and_a_corrected_one_is(system, hospital):
    hospital.admit("lymphoma-high", "lymphoma-low")
    assert assessments(hospital.cards("lymphoma-high"))["mcl-emipi"]["tier"] == "high"
    system.retract("lymphoma-high-4")  # The Ki-67, which alone made the tier high.
    assert assessments(hospital.cards("lymphoma-high"))["mcl-emipi"]["missing"] == ["ki67"]
    system.correct("lymphoma-low-3", 2.9)  # An albumin under 3.4 g/dL is always high risk.
    assert assessments(hospital.cards("lymphoma-low"))["mcl-emipi"]["tier"] == "high"


@on("epic")
def test_the_prefetch_that_analysts_enter_is_enough(system, hospital):
    hospital.admit("transplant-high")
    services = hospital.service.http.get("/cds-services", headers=_discovery(system)).json
    (templates,) = (s["prefetch"] for s in services["services"] if s["id"] == "all-models")
    token = system.hook_call("transplant-high")["fhirAuthorization"]["access_token"]
    prefetch = {}
    for key, template in templates.items():
        query = template.replace("{{context.patientId}}", system.id_of("transplant-high"))
        reply = requests.get(f"{system.url}/{query}", headers={"Authorization": f"Bearer {token}"})
        prefetch |= {key: reply.json()} if reply.ok else {}
    system.seen.clear()
    check("transplant-high", assessments(hospital.cards("transplant-high", prefetch=prefetch)))
    searched = {r.path.rpartition("/")[2] for r in system.seen if "patient" in r.args}
    # Epic refuses the search for relatives, so it cannot be prefetched and is tried again.
    assert searched <= (set() if "relatedPersons" in prefetch else {"RelatedPerson"})


def _discovery(system):
    token = system.hook_keys.token("", aud="https://risk.example.org/cds-services")
    return {"Authorization": f"Bearer {token}"}


@on("epic")
def test_an_override_is_taken_under_the_services_own_audience(system, hospital):
    hospital.admit("lymphoma-high")
    (card,) = hospital.cards("lymphoma-high")
    assert card["indicator"] == "warning"
    assert hospital.post(system.override(card), "/feedback").status_code == 200
    assert "warning" not in [card["indicator"] for card in hospital.cards("lymphoma-high")]


@on("epic")
def test_a_sub_type_that_could_hide_a_diagnosis_is_named(system, hospital):
    system.unauthorized = {"Condition": ["Outside Record Problems"]}
    system.chart(case("lymphoma-high")[:1])
    (card,) = hospital.cards("lymphoma-high")
    assert is_unreadable(card)
    assert "Outside Record Problems" in card["detail"]


@on("hapi")
def test_a_subscriptions_notification_is_acknowledged_as_hapi_needs(system, hospital):
    hospital.admit("lymphoma-high")
    below, request = system.notification("lymphoma-high-4", "a-long-random-secret")
    reply = hospital.service.http.open(f"/notifications/hapi{below}", **request)
    # HAPI parses any JSON answer as FHIR (hapi-fhir-jpaserver-starter, issue 677).
    assert (reply.status_code // 100, reply.data) == (2, b"")

"""The `show` setting: which users, encounters and cards a model is limited to."""

import pytest

from cds.core.errors import UserError
from cds.demo.patients import CODES, ROLE_SYSTEM
from cds.fhir.stories import SNOMED, Story, coded
from cds.settings import load_settings
from cds.store.card_usage import usage
from tests.signing.drafting import RADIOTHERAPY, SERVICE, cards_of, cervical, draft, signing
from tests.support import ROOT
from tests.support.ehr import outcome
from tests.support.hooks import TODAY, Service, assessments, call, demo, is_unreadable

EBV, AML, RT, EBOLA = "ebv-reactivation", "aml-relapse", "rt-lymphopenia", "ebola-mortality"
EMIPI, MIPI = "mcl-emipi", "mcl-mipi"
DOCTOR, NURSE = (ROLE_SYSTEM, "doctor"), (ROLE_SYSTEM, "nurse")
HEMATOLOGY, GENETICS = (SNOMED, "394803006"), (SNOMED, "394580004")
LOCAL = "urn:oid:1.2.3"
ACT = "http://terminology.hl7.org/CodeSystem/v3-ActCode"
DOCTORS, WARNINGS = {"roles": ["doctor"]}, {"warnings_only": True}


def role(code=None, specialty=None, **changes):
    usual = {"resourceType": "PractitionerRole", "id": "r1"}
    usual["practitioner"] = {"reference": "Practitioner/u1"}
    usual |= {"code": [coded(code)]} if code else {}
    return usual | ({"specialty": [coded(specialty)]} if specialty else {}) | changes


def found(*resources, **changes):
    return {"resourceType": "Bundle", "entry": [{"resource": r} for r in resources]} | changes


def encounter(system, code):
    return {"resourceType": "Encounter", "id": "e1", "class": {"system": system, "code": code}}


def limited(show, **settings):
    return Service(as_of=TODAY, show=show, **settings)


def view(service, story, user="Practitioner/u1", server=None, **viewer):
    body = call(story.id, prefetch=service.prefetch(story) | viewer, fhirServer=server)
    body["context"] |= {"userId": user, "encounterId": "e1"}
    return cards_of(service.post(body))


def models_shown(service, name="transplant-high", **options):
    return set(assessments(view(service, demo(name), **options)))


@pytest.fixture(scope="module")
def by_post():
    return limited({EBV: DOCTORS, AML: DOCTORS | {"specialties": ["snomed|394803006"]}})


@pytest.mark.parametrize(
    ("roles", "expected"),
    [
        (found(role(DOCTOR, GENETICS)), {EBV, AML}),
        (found(role(NURSE, GENETICS)), set()),
        (found(role(NURSE, HEMATOLOGY)), {AML}),
        (found(role(NURSE)), {AML}),
        (found(role(("http://hl7.org/fhir/practitioner-role", "nurse"), GENETICS)), set()),
        (found(role(NURSE, GENETICS), role(DOCTOR, id="r2")), {EBV, AML}),
        (found(role(NURSE, GENETICS), role(DOCTOR, active=False)), set()),
        (found(role(NURSE, GENETICS), role(DOCTOR, period={"end": "2025"})), set()),
        (found(role(NURSE, GENETICS), role(DOCTOR, period={"end": "2026"})), {EBV, AML}),
    ],
)
def test_a_listed_role_or_specialty_is_enough(by_post, roles, expected):
    assert models_shown(by_post, userRoles=roles) == expected


@pytest.mark.parametrize(
    "roles",
    [
        None,
        7,
        outcome(),
        found(),
        found(role()),
        found(role((LOCAL, "3"), (LOCAL, "4"))),
        found(role(code=None) | {"code": "nurse"}),
        found(role(NURSE, GENETICS, practitioner={"reference": "Practitioner/other"})),
        found(role(NURSE, GENETICS), link=[{"relation": "next", "url": "x"}]),
        found(role(NURSE, GENETICS), total=2),
        found(role(NURSE, GENETICS), outcome("warning")),
    ],
)
def test_an_unknown_role_is_shown_the_card(by_post, roles):
    assert models_shown(by_post, userRoles=roles) == {EBV, AML}


def test_the_user_may_be_a_practitioner_role(by_post):
    nurse = role(NURSE, GENETICS)
    assert models_shown(by_post, user="https://e.example/PractitionerRole/r1") == {EBV, AML}
    for user, expected in (("r1", set()), ("someone-else", {EBV, AML})):
        body = call("p", prefetch=by_post.prefetch(story := demo("transplant-high")))
        body["prefetch"]["user"] = nurse
        body["context"] = {"userId": f"PractitionerRole/{user}", "patientId": story.id}
        assert set(assessments(cards_of(by_post.post(body)))) == expected


def test_the_class_of_the_encounter():
    service = limited({EBV: {"encounter-classes": ["IMP", f"{LOCAL}|5"]}})
    for given, is_shown in [
        (encounter(ACT, "IMP"), True),
        (encounter(ACT, "ACUTE"), True),
        (encounter(LOCAL, "5"), True),
        (encounter("urn:oid:9", "6"), True),
        (encounter(ACT, "AMB") | {"id": "another"}, True),
        (None, True),
        (encounter(ACT, "AMB"), False),
        (encounter("http://hl7.org/fhir/v3/ActCode", "EMER"), False),
        (encounter(LOCAL, "6"), False),
    ]:
        assert (EBV in models_shown(service, encounter=given)) == is_shown, given


def test_discovery_asks_for_the_viewer_only_where_it_is_needed_and_cannot_be_fetched(by_post, ehr):
    assert {"user", "userRoles"} <= by_post.templates(EBV).keys() & by_post.templates(SERVICE)
    assert "encounter" not in by_post.templates()
    assert "user" not in by_post.templates(RT)
    assert "user" not in limited({EBV: DOCTORS}, fhir_server=[ehr.url]).templates()


def viewer_reads(ehr):
    reads = (seen.target.removeprefix("/fhir/") for seen in ehr.seen)
    return sorted(read for read in reads if read.startswith(("Practitioner", "Encounter/")))


def test_the_viewer_is_fetched_once_and_only_for_a_card_that_it_could_limit(ehr):
    show = {EBV: DOCTORS | {"encounter_classes": ["IMP"]}, AML: DOCTORS, RT: DOCTORS | WARNINGS}
    service = limited(show, fhir_server=[ehr.url])
    ehr.resources = [role(NURSE), encounter(ACT, "IMP")]
    for name in ("not-covered", "lymphoma-high", "radiotherapy-low"):
        view(service, demo(name), server=ehr.url)
    assert viewer_reads(ehr) == []
    assert models_shown(service, server=ehr.url) == set()
    assert viewer_reads(ehr) == ["Encounter/e1", "PractitionerRole?practitioner=u1"]
    assert models_shown(service, server=ehr.url, user="PractitionerRole/r1") == set()


@pytest.mark.parametrize("answer", [(403, outcome()), (500, b""), (200, b"<html>"), "hang"])
def test_a_read_that_fails_shows_the_card(ehr, answer):
    service = limited({EBV: DOCTORS}, fhir_server=[ehr.url])
    reply = ehr.hang if answer == "hang" else answer
    ehr.intercept = lambda seen: seen.kind == "PractitionerRole" and reply
    cards = view(service, demo("transplant-high"), server=ehr.url)
    assert (len(cards), set(assessments(cards))) == (2, {EBV, AML})


@pytest.fixture(scope="module")
def warnings_only():
    return limited(dict.fromkeys([EBV, AML, RT, EBOLA, EMIPI, MIPI], WARNINGS))


def test_warnings_only(warnings_only):
    assert models_shown(warnings_only) == {EBV, AML}
    assert models_shown(warnings_only, "lymphoma-high") == {EMIPI, MIPI}
    for name in ("transplant-low", "transplant-incomplete", "lymphoma-low", "radiotherapy-high"):
        assert models_shown(warnings_only, name) == set()


def test_it_never_hides_a_lead(warnings_only):
    story = demo("radiotherapy-low")
    story.result(CODES["lymphocytes"], TODAY.isoformat(), 0.4, "10*9/L")
    (card,) = view(warnings_only, story)
    assert card["indicator"] == "info"
    assert card["summary"].startswith("Lymphocytes")


def test_it_never_hides_what_could_not_be_read(warnings_only):
    (card,) = warnings_only.cards("p")
    assert is_unreadable(card)
    story = demo("radiotherapy-low")
    story.result(CODES["lymphocytes"], TODAY.isoformat(), None, valueQuantity="0.1")
    assert assessments(view(warnings_only, story))[RT]["gaps"]


@pytest.mark.parametrize("is_released_copy", [False, True])
def test_it_never_hides_the_offer_of_antibodies(is_released_copy):
    models = [ROOT / "tests/released/models"] if is_released_copy else []
    service, story = limited({EBOLA: WARNINGS}, models=models), demo("ebola-low")
    (card,) = view(service, story)
    assert card["indicator"] == "info"
    (offer, *_) = (s for s in card["suggestions"] if s["label"].startswith("Antibody"))
    drug = offer["actions"][0]["resource"]["medicationCodeableConcept"]["coding"][0]
    story.given((drug["system"], drug["code"]), 0)
    if not is_released_copy:
        assert view(service, story) == []


def test_a_shared_card_loses_only_the_limited_model():
    service, nurse = limited({EMIPI: DOCTORS}), found(role(NURSE))
    (card,) = view(service, demo("lymphoma-low"), userRoles=nurse)
    assert list(assessments([card])) == [MIPI]
    assert "eMIPI" not in card["summary"]
    report = usage(service.runtime.store)
    assert [(report[m].shown, report[m].withheld) for m in (EMIPI, MIPI)] == [(0, 1), (1, 0)]


def test_withholding_one_model_does_not_turn_the_other_into_a_warning():
    story = Story("p", TODAY, age=40)
    story.condition(CODES["mantle-cell-lymphoma"], -10)
    story.result(CODES["albumin"], -9, 3.0, "g/dL")
    story.result(CODES["ecog"], -9, 0)
    story.result(CODES["ki67"], -9, 10, "%")
    story.result(CODES["leukocytes"], -9, 5, "10*9/L")
    story.result(CODES["ldh"], -9, 150, "U/L", referenceRange=[{"high": {"value": 250}}])
    (card,) = view(limited({MIPI: WARNINGS}), story)
    assert (card["indicator"], assessments([card])[EMIPI]["firm"]) == ("info", True)


def test_the_limits_hold_at_signing():
    service = limited({RT: DOCTORS})
    for code, count in ((DOCTOR, 1), (NURSE, 0)):
        prefetch = service.prefetch(cervical(), SERVICE) | {"userRoles": found(role(code))}
        reply = service.post(signing(draft(RADIOTHERAPY), prefetch=prefetch), SERVICE)
        assert len(cards_of(reply)) == count


def test_a_withheld_card_is_counted_apart(database):
    service = limited({EBV: DOCTORS}, database=database)
    models_shown(service, userRoles=found(role(NURSE)))
    figures = usage(service.runtime.store)[EBV]
    assert (figures.shown, figures.hidden, figures.silent, figures.withheld) == (0, 0, 0, 1)
    assert figures.tiers == {"high": 1}


@pytest.mark.parametrize(
    ("table", "named"),
    [
        ("[show.ebv]\nwarnings-only = true", "no model 'ebv'"),
        (f"[show.{EBV}]\nrole = ['doctor']", f"show.{EBV}.role"),
        (f"[show.{EBV}]\nroles = ['docter']", "roles: 'docter'"),
        (f"[show.{EBV}]\nroles = ['{ROLE_SYSTEM}|docter']", "docter"),
        (f"[show.{EBV}]\nroles = []", f"show.{EBV}.roles"),
        (f"[show.{EBV}]\nspecialties = ['hematology']", "specialties: write 'hematology'"),
        (f"[show.{EBV}]\nspecialties = ['snowmed|1']", "snowmed"),
        (f"[show.{EBV}]\nencounter-classes = ['inpatient']", "encounter_classes: 'inpatient'"),
        (f"[show.{EBV}]\nwarnings_only = 'often'", "warnings_only"),
        ("show = ['ebv']", "show"),
    ],
)
def test_a_mistake_is_refused_at_start_up_by_name(tmp_path, table, named):
    (path := tmp_path / "settings.toml").write_text(table)
    with pytest.raises(UserError, match=named):
        limited(load_settings(path, {}).show)

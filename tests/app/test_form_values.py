"""What the forms make of units, bounds, negative tests, dates and answers that cannot be."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cds.advice.plain_words import kinds_of
from cds.store.clinician_entries import saved_entries
from tests.app.smart import Clinic, asked_for, tier, words
from tests.app.test_calculator import LYMPHOMA, RELAPSE, calculate
from tests.support import ROOT
from tests.support.hooks import Service, assessments
from tests.support.stories import (
    AML,
    EBOLA,
    EBV,
    MCL,
    MILD,
    RT,
    SEVERE,
    ebola,
    lymphoma,
    record,
    transplant,
)

RADIOTHERAPY = {"age": "50", "ecog": "1", "hemoglobin": "118", "concurrent-chemotherapy": "yes"}
BUN_PER_MMOL = 2.801


def entries(clinic):
    return saved_entries(clinic.store, [clinic.ehr.url], "p")


def control(reply, name):
    """What a browser would send for a control that nobody has touched."""
    if select := re.search(rf'<select[^>]* name="{name}".*?</select>', reply.text, re.DOTALL):
        options = re.findall(r'<option value="(.*?)"( selected)?', select[0])
        return next((value for value, is_selected in options if is_selected), options[0][0])
    return re.search(rf'<input[^>]* name="{name}"[^>]* value="(.*?)"', reply.text)[1]


@pytest.mark.parametrize(
    ("model", "form", "message"),
    [
        (
            RT,
            {"hemoglobin": "105", "hemoglobin.unit": "g/dL"},
            "105 g/dL is outside the plausible range, 2 to 25 g/dL. Is it in g/L?",
        ),
        (RT, {"hemoglobin": "10.5"}, "20 to 250 g/L. Is it in g/dL?"),
        (RT, {"lymphocytes": "800"}, "800 x10^9/L is unusual. Is it in /µL?"),
        (RT, {"lymphocytes": "1.2", "lymphocytes.unit": "/uL"}, "Is it in x10^9/L?"),
        (MCL, {"lymphocytes": ">800"}, "800 x10^9/L is unusual"),
        (EBOLA, {"alt@days-1-2": "1.5"}, "1.5 U/L is unusual. Is it in µkat/L?"),
        (
            MCL,
            {"ldh": "400", "ldh.limit": "4.2"},
            "An upper limit of 4.2 U/L is outside the plausible range, 10 to 50,000 U/L.",
        ),
        (MCL, {"ldh": "7", "ldh.unit": "ukat/L"}, "upper limit too, as a plain number in µkat/L"),
        (MCL, {"ldh": "400", "ldh.limit": "25"}, "An upper limit of 25 U/L is unusual"),
        (MCL, {"ki67": "<30", "ki67.sign": ">"}, "The sign that is chosen"),
        (MCL, {"platelets": "1,500"}, "no commas"),
        ("mcl-mipi", {"ecog": "5"}, "ECOG 5 means that the patient has died"),
        (RT, {"ecog": "5.0"}, "ECOG 5 means that the patient has died"),
        (EBV, {"donor-relation": "mother", "donor-sex": "male"}, "cannot both be right"),
        (EBV, {"donor-relation": "father", "donor-sex": "female"}, "cannot both be right"),
        (EBOLA, {"ebola-ct@admission": "0"}, "0 cycles is outside the plausible range"),
        (EBOLA, {"ebola-ct@admission": "20", "ebola-rna@admission": "no"}, "Remove one"),
    ],
)
def test_a_slip_gives_a_message_and_no_tier(service, model, form, message):
    reply = calculate(service, model, form)
    assert (reply.status_code, tier(reply)) == (422, None)
    assert message in words(reply)


@pytest.mark.parametrize(
    ("model", "form"),
    [
        (MCL, {"platelets": "20", "lymphocytes": "0.1", "ldh": "4000", "ldh.limit": "250"}),
        (EBOLA, {"alt@days-1-2": "3500", "creatine-kinase@days-1-2": "40000", "crp@days-3-4": "1"}),
        (RT, {"hemoglobin": "45", "lymphocytes": "800", "lymphocytes.unit": "/uL", "ecog": "4"}),
    ],
)
def test_the_values_of_someone_very_ill_are_not_questioned(service, model, form):
    assert calculate(service, model, form).status_code == 200


def test_an_extreme_value_can_be_confirmed_but_only_as_it_was_asked(service):
    form = LYMPHOMA | {"lymphocytes": "300"}
    form["lymphocytes.sure"] = control(calculate(service, MCL, form), "lymphocytes.sure")
    assert tier(calculate(service, MCL, form)) == "intermediate"
    assert tier(calculate(service, MCL, form | {"lymphocytes": "800"})) is None


def test_a_sites_own_concept_is_questioned_by_the_numbers_in_its_definition(tmp_path):
    mappings, models = tmp_path / "mappings", tmp_path / "models"
    mappings.mkdir(), models.mkdir()
    (mappings / "ours.toml").write_text(
        '[concepts.glucose]\nkind = "quantity"\ntitle = "Glucose"\nunit = "mg/dL"\n'
        'units = { "mmol/L" = 18 }\nplausible = [1, 2000]\n'
    )
    definition = (ROOT / "cds/models/definitions/mcl-emipi.toml").read_text()
    glucose = '[inputs.glucose]\npick = "latest"\nrange = [70, 200]\n\n[inputs.albumin]'
    definition = definition.replace('id = "mcl-emipi"', 'id = "ours"')
    (models / "ours.toml").write_text(definition.replace("[inputs.albumin]", glucose))
    service = Service(models=[models], mappings=[mappings])
    assert "Is it in mmol/L?" in words(calculate(service, "ours", {"glucose": "5.5"}))
    assert calculate(service, "ours", {"glucose": "40"}).status_code == 200


@given(st.integers(0, 99), st.integers(0, 99))
def test_a_decimal_comma_means_what_a_point_does(service, whole, part):
    by_comma, by_point = (
        calculate(service, MCL, LYMPHOMA | {"ki67": f"{whole}{mark}{part}"}) for mark in ",."
    )
    assert words(by_comma) == words(by_point)


def test_a_bound_can_be_chosen_in_place_of_typed(service):
    chosen = calculate(service, AML, RELAPSE | {"mrd-flow": "0,010", "mrd-flow.sign": "<"})
    assert words(chosen) == words(calculate(service, AML, RELAPSE))


def test_a_unit_carries_to_later_stages_without_the_script(service):
    later = control(service.http.get(f"/app/calculator/{EBOLA}"), "bun@days-3-4.unit")
    form = {"age": "40", "bun@days-1-2.unit": "mmol/L", "bun@days-3-4.unit": later}
    reply = calculate(service, EBOLA, form | {"bun@days-3-4": "30"})
    assert f"BUN, days 3-4 {30 * BUN_PER_MMOL:.2f} mg/dL" in words(reply)
    assert words(reply).count(f"Accepts {1 / BUN_PER_MMOL:.3f} to 142.8 mmol/L") == 3


def test_a_unit_carries_from_a_saved_entry_and_from_the_record(authority):
    story = ebola(ebola_ct=20)
    record(story, "albumin", 1, 22, "g/L")
    tab = Clinic(authority, story, as_of=story.date(3)).open(EBOLA)
    assert control(tab.reply, "albumin@days-1-2.unit") == "g/L"
    tab.save({"bun@days-1-2": "20", "bun@days-1-2.unit": "mmol/L"})
    assert control(tab.reply, "bun@days-3-4.unit") == "mmol/L"


def test_a_typed_answer_cannot_contradict_the_record(authority):
    tab = Clinic(authority, transplant(donor_relation="sibling", donor_sex="male")).open(EBV)
    assert "cannot both be right" in words(tab.post({"donor-relation": "mother"}))
    assert tier(tab.post({"donor-relation": "mother", "donor-sex": "female"}))


def test_an_answer_that_was_only_implied_follows_the_typed_one(authority):
    tab = Clinic(authority, transplant(donor_relation="father", donor_sex=None)).open(EBV)
    assert "Donor sex Female" in words(tab.post({"donor-relation": "mother"}))
    assert "cannot both be right" in words(tab.post({"donor-sex": "female"}))


def test_not_detected_is_saved_as_a_negative_test_and_never_as_a_number(authority):
    story = ebola()
    clinic = Clinic(authority, story, as_of=story.date(1))
    saved = clinic.open(EBOLA).save({"ebola-rna@admission": "no"})
    assert [(each.input, each.value) for each in entries(clinic)] == [("ebola-rna", "no")]
    assert "Ebola virus RNA: Not detected" in words(saved)
    found = assessments(clinic.service.cards_for(story))[EBOLA]
    assert (found["status"], found["missing"]) == ("incomplete", ["ebola-ct@admission"])
    assert found["lead"].startswith("Repeat the Ebola PCR")


def test_not_detected_in_the_calculator_ends_the_illness_only_if_the_stages_are_apart(service):
    form = {"age": "40", "ebola-rna@admission": "no"}
    assert "It counts as a negative test" in words(calculate(service, EBOLA, form))
    assert tier(calculate(service, EBOLA, form | {"ebola-rna@days-3-4": "no"})) == "incomplete"
    assert tier(calculate(service, EBOLA, form | {"ebola-rna@days-5-6": "no"})) == "not-applicable"


def test_sources_are_named_by_their_kind():
    sources = ["Condition/1", "Encounter/2", "Condition/3", "an entry", "an entry"]
    assert kinds_of(sources) == "2 diagnoses, a visit, 2 entries"


def test_todays_stage_comes_first_and_its_results_share_one_date(authority):
    story = ebola(**MILD)
    clinic = Clinic(authority, story, as_of=story.date(4))
    tab = clinic.open(EBOLA)
    assert asked_for(tab.reply)[0] == "ebola-ct@days-3-4"
    assert control(tab.reply, "dated.days-3-4") == str(story.date(4))
    tab.save({"dated.days-3-4": story.date(3), "bun@days-3-4": "30", "crp@days-3-4": "90"})
    assert [each.refers_to for each in entries(clinic)] == [str(story.date(3))] * 2


def test_today_is_offered_only_where_the_model_would_use_a_result_of_today(authority):
    story = lymphoma(ki67=None)
    page = Clinic(authority, story, as_of=story.date(10)).open(MCL).reply
    assert control(page, "ki67.date") == str(story.date(10))
    assert control(page, "albumin.date") == str(story.date(0))  # The record has a closer one.
    page = Clinic(authority, as_of=story.date(61)).open(MCL).reply
    assert control(page, "ki67.date") == str(story.date(0))


@pytest.mark.parametrize(
    ("patient", "banner"),
    [
        ({"name": [{"text": "Ann Lee"}]}, "Ann Lee"),
        ({"identifier": [{"type": {"text": "MRN"}, "value": "7"}]}, "No name recorded, MRN 7"),
        ({}, "No name recorded, EHR id p"),
    ],
)
def test_a_patient_is_named_by_an_id_only_if_there_is_nothing_else(authority, patient, banner):
    story = ebola(**SEVERE)
    story.resources[0].pop("name", None)
    story.resources[0].update(patient)
    page = Clinic(authority, story).open(EBOLA).reply.text
    assert f"<title>{banner}: " in page
    outside_the_ids = re.sub(r'<details id="ids".*?</details>', "", page, flags=re.DOTALL)
    assert not re.search(r"(Patient|Observation|Encounter|Condition)/", outside_the_ids)

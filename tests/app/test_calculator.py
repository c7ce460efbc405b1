"""The calculator. Expected scores are worked out here from the published coefficients."""

import logging
import math
import random
import re

import pytest
from sqlalchemy import func, select

from cds.store.tables import metadata
from cds.web.smart_app import calculator
from tests.app.smart import asked_for, tier, words
from tests.support import ROOT
from tests.support.hooks import Service
from tests.support.stories import AML, EBOLA, EBV, MCL, RT, logistic

RELAPSE = {
    "donor-type": "haploidentical", "leukemia-type": "aml", "age": "40", "eln-risk": "adverse",
    "induction-courses": "2", "remission-status": "cr1", "mrd-flow": "<0.01",
    "recipient-abo": "a", "donor-abo": "o",
}  # fmt: skip
LYMPHOMA = {
    "age": "60", "albumin": "42", "albumin.unit": "g/L", "ki67": "10", "ldh": "180",
    "ldh.limit": "250", "lymphocytes": "2", "platelets": "220", "b-symptoms": "no",
}  # fmt: skip


def calculate(service, model, form):
    return service.http.post(f"/app/calculator/{model}", data=form)


def test_every_model_has_a_page_and_a_form_and_guesses_nothing(service):
    for name, model in service.site.models.items():
        assert name in service.http.get("/app/calculator").text
        assert "<table>" in service.http.get(f"/app/models/{name}").text
        blank = service.http.get(f"/app/calculator/{name}")
        assert set(asked_for(blank)) >= set(model.slots)
        assert tier(blank) in (None, "incomplete")


def test_aml(service):
    score = logistic(-2.9641 + 0.5677 * 2 + 0.0690 * 2 + 0.4583 - 0.1623)
    assert f"Score {score:.4f}" in words(calculate(service, AML, RELAPSE))
    assert tier(calculate(service, AML, RELAPSE | {"donor-type": "unrelated"})) == "not-applicable"


def test_the_leukemia_is_asked_for_and_never_assumed(service):
    assert "Choose the leukemia" in words(calculate(service, EBV, {"age": "40"}))
    assert tier(calculate(service, EBV, {"leukemia-type": "all"})) == "incomplete"


def test_ebola_is_staged_shows_no_date_and_offers_treatment(service):
    spline = 3e-5 * 35**3 - 6e-5 * 10**3
    score = logistic(0.86215 - 0.05343 * 40 + spline - 0.8694 * (18 - 21.747231) / 6.643112)
    text = words(calculate(service, EBOLA, {"age": "40", "ebola-ct@admission": "18"}))
    assert f"Score {score:.4f}" in text
    assert "Jan 2000" not in text
    assert "Zaire" in text.partition("To consider")[2]


def test_radiotherapy(service):
    form = {"age": "50", "ecog": "1", "lymphocytes": "1", "hemoglobin": "118"}
    reply = calculate(service, RT, form | {"concurrent-chemotherapy": "yes"})
    assert f"Score {3.01e-4 ** math.log10(2 / 2.74):.2f}" in words(reply)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, "low"),
        ({"albumin": "33"}, "high"),
        ({"ldh": "250"}, "intermediate"),
        ({"age": "17"}, "not-applicable"),
        ({"age": "60.5"}, None),
    ],
)
def test_emipi(service, change, expected):
    assert tier(calculate(service, MCL, LYMPHOMA | change)) == expected


def test_a_sites_own_model_works_and_nothing_is_kept(tmp_path, caplog):
    definition = (ROOT / "cds/models/definitions/mcl-emipi.toml").read_text()
    (tmp_path / "ours.toml").write_text(definition.replace('id = "mcl-emipi"', 'id = "ours"'))
    service = Service(models=[tmp_path])
    caplog.set_level(logging.DEBUG)
    caplog.clear()
    reply = calculate(service, "ours", LYMPHOMA | {"platelets": "223.4567891"})
    assert (tier(reply), reply.headers.get("Set-Cookie")) == ("low", None)
    logged = str(list(map(vars, caplog.records)))
    assert "223.4567891" not in logged
    assert "'low'" not in logged
    with service.runtime.store.reading() as connection:
        for table in metadata.tables.values():
            assert connection.scalar(select(func.count()).select_from(table)) == 0


def typed_at_random(fields, chance):
    """Fills in some of the fields, each with a value that it accepts."""
    form, share = {}, chance.choice([0.3, 0.7, 1])
    for field in fields:
        entry = field.concept.entry
        if chance.random() > (share / 5 if field.in_place_of else share):
            continue
        if entry.plausible:
            number = chance.uniform(*(entry.usual or entry.plausible))
            form[field.name] = str(int(number) if entry.kind == "count" else round(number, 1))
            form[f"{field.name}.limit"] = "250"
        else:
            answers = ["no"] if field.in_place_of else list(field.concept.answers)
            covered = field.source and field.source.covers
            form[field.name] = chance.choice(covered or answers)
    return form


def test_no_answer_shows_a_made_up_date_or_a_records_id(service):
    chance = random.Random(1)
    for name, model in service.site.models.items():
        fields = calculator.calculate(model, {}).fields
        for _ in range(40):
            form = typed_at_random(fields, chance)
            text = words(calculate(service, name, form))
            assert not re.findall(r".{0,60}(?:(?:Jan|Dec) (?:1999|2000)|calculator-\d)", text), form


def test_results_of_a_stage_that_has_no_tier_are_told_without_a_date(service):
    form = {"age": "44", "ebola-ct@admission": "18", "bun@days-3-4": "84"}
    text = words(calculate(service, EBOLA, form))
    assert "Unscored results. High risk" in text
    assert "BUN 84 mg/dL." in text


def test_an_input_that_the_assumed_diagnosis_implies_cites_no_record(service):
    text = words(calculate(service, AML, RELAPSE | {"leukemia-type": ""}))
    assert "AML (assumed)" in text
    assert "condition record" not in text


def test_no_range_offers_the_ecog_that_means_death(service):
    def page(**values):
        form = {"age": "60", "ldh": "300", "ldh.limit": "250", "wbc": "8", "ki67": "30"}
        return words(calculate(service, "mcl-mipi", form | values))

    assert "Accepts 0 to 4." in page()
    assert "High if 2 to 4" in page(ecog="1")
    assert "ECOG performance status (0 to 4)" in page(ldh="3000")
    assert "outside the plausible range, 0 to 4." in page(ecog="6")
    assert "means that the patient has died" in page(ecog="5")


def test_a_reason_gives_a_converted_value_as_it_was_typed_too(service):
    form = {"age": "50", "ecog": "1", "hemoglobin": "118", "concurrent-chemotherapy": "yes"}
    text = words(calculate(service, RT, form | {"lymphocytes": "800", "lymphocytes.unit": "/uL"}))
    assert "lymphocytes (0.8 x10^9/L, from 800 /\u00b5L; low if" in text
    assert "(recorded as 800 /\u00b5L)" in text

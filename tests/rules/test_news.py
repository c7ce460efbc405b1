"""What leads a summary, what ends a prediction, and how long a tier warns."""

import pytest

from cds.fhir.stories import LOINC, RXNORM, SNOMED, coded
from tests.support import answer
from tests.support.stories import (
    AML,
    AUTOLOGOUS,
    CHEMOTHERAPY,
    CISPLATIN,
    EBV,
    EBV_LOAD,
    EXTERNAL_BEAM,
    HIGH_RISK,
    MANTLE_CELL,
    MCL,
    NEGATIVE,
    OPEN,
    OUT,
    POSITIVE,
    RT,
    lymphoma,
    outcome,
    radiotherapy,
    record,
    says,
    status_code,
    transplant,
    used,
)

TP53, RITUXIMAB = (LOINC, "21739-8"), (RXNORM, "121191")


@pytest.mark.parametrize(("model", "last"), [(EBV, 180), (MCL, 180), (AML, 730)])
def test_a_high_tier_is_firm_only_while_it_can_change_a_decision(model, last):
    for day, is_firm in ((last, True), (last + 1, False)):
        found = answer(HIGH_RISK[model](), model, day)
        assert (found["tier"], "firm" in found) == ("high", is_firm)
        assert says(found, "applied at day 0") != is_firm


@pytest.mark.parametrize(
    ("fields", "lead"),
    [
        ({"valueCodeableConcept": coded(POSITIVE)}, "TP53 mutation"),
        ({"valueString": "Detected: TP53 p.R248Q"}, "TP53 mutation"),
        ({"valueString": "c.743G>A"}, "Check the TP53 result"),
        ({"valueString": "Wild type"}, None),
        ({"valueCodeableConcept": coded(NEGATIVE)}, None),
    ],
)
def test_a_tp53_mutation_leads(fields, lead):
    story = lymphoma()
    story.result(TP53, 5, None, **fields)
    assert (outcome(story, MCL), answer(story, MCL, 10).get("lead")) == ("low", lead)


@pytest.mark.parametrize(
    ("gene", "value", "leads"),
    [("TP53", POSITIVE, True), ("TP53", NEGATIVE, False), ("ATM", POSITIVE, False)],
)
def test_a_variant_leads_only_if_it_is_present_and_in_tp53(gene, value, leads):
    story = lymphoma()
    part = {"code": coded((LOINC, "48018-6")), "valueCodeableConcept": {"text": gene}}
    story.result((LOINC, "69548-6"), 5, value, component=[part])
    assert ("lead" in answer(story, MCL, 10)) == leads


def test_a_relapse_of_the_lymphoma_leads():
    story = lymphoma()
    story.condition(MANTLE_CELL, 400, clinicalStatus=status_code("clinical", "relapse"))
    assert answer(story, MCL, 410)["lead"] == "Relapse recorded 14 Apr 2027"


@pytest.mark.parametrize(("count", "lead"), [(0.5, None), (0.4, "Lymphocytes 0.4 x10^9/L on")])
def test_falling_lymphocytes_lead(count, lead):
    story = radiotherapy(lymphocytes=3)
    record(story, "lymphocytes", 8, count)
    found = answer(story, RT, 10)
    assert (found["tier"], found.get("lead")) == ("low", lead and f"{lead} 18 Mar 2026")


def test_the_outcome_is_the_latest_result_that_shows_the_event():
    story = transplant()
    story.result(EBV_LOAD, 20, 9000, "{copies}/mL")
    last = story.result(EBV_LOAD, 27, 2000, "[IU]/mL")
    story.result(EBV_LOAD, 34, 300, "{copies}/mL")
    story.condition((SNOMED, "254290004"), 30)
    for day, is_recent in ((41, True), (42, False)):
        found = answer(story, EBV, day)
        event = found["outcome"]
        assert (found["status"], event["value"], event["is_recent"]) == (OUT, 2000, is_recent)
        assert event["sources"] == [f"Observation/{last['id']}"]


def test_a_patient_whom_the_model_never_covered_has_no_outcome():
    story = transplant(donor_type="unrelated")
    story.result(EBV_LOAD, 5, 9000, "{copies}/mL")
    assert "outcome" not in answer(story, EBV, 10)


def test_a_baseline_can_show_the_outcome():
    assert answer(radiotherapy(lymphocytes=0.15), RT, 0)["outcome"]["value"] == 0.15


def only_recorded():
    story = lymphoma(diagnosed=False)
    story.condition(MANTLE_CELL, None, recordedDate=story.time(0))
    return story


@pytest.mark.parametrize(
    ("how", "code"),
    [("given", RITUXIMAB), ("procedure", CHEMOTHERAPY), ("procedure", AUTOLOGOUS)],
)
def test_treatment_long_before_a_recorded_date_asks_for_the_diagnosis_date(how, code):
    assumed, known = only_recorded(), lymphoma()
    for story in (assumed, known):
        getattr(story, how)(code, -426)
    assert (outcome(assumed, MCL), outcome(known, MCL)) == (OPEN, "low")
    assert answer(assumed, MCL, 10)["deciding"] == ["diagnosis-date"]
    assumed.state("diagnosis-date", 1, assumed.date(0))
    assert outcome(assumed, MCL) == "low"


@pytest.mark.parametrize(
    ("intent", "expected"), [("373846009", OUT), ("363676003", OUT), ("373808002", "high")]
)
@pytest.mark.parametrize(
    "record_of_it", ["first fraction", "later fraction", "order", "plan", "basis"]
)
def test_adjuvant_or_palliative_intent_excludes(intent, expected, record_of_it):
    story = radiotherapy(fractions=[0] * (record_of_it == "later fraction"))
    url = "http://hl7.org/fhir/us/mcode/StructureDefinition/mcode-procedure-intent"
    fields = {"extension": [{"url": url, "valueCodeableConcept": coded((SNOMED, intent))}]}
    if record_of_it == "order":
        story.order(EXTERNAL_BEAM, 0, **fields)
    elif record_of_it == "basis":
        order = story.order(EXTERNAL_BEAM, -9, **fields)
        story.procedure(EXTERNAL_BEAM, 0, basedOn=[{"reference": f"ServiceRequest/{order['id']}"}])
    else:
        status = "preparation" if record_of_it == "plan" else "completed"
        story.procedure(EXTERNAL_BEAM, 1, status=status, **fields)
    found = answer(story, RT, 2)
    assert found.get("tier", found["status"]) == expected
    assert says(found, "Definitive treatment is assumed") == (expected == "high")


def dosing(story, *periods):
    bounds = ({"start": story.time(first), "end": story.time(last)} for first, last in periods)
    return {"dosageInstruction": [{"timing": {"repeat": {"boundsPeriod": b}}} for b in bounds]}


@pytest.mark.parametrize(
    ("placed", "periods", "status", "counts"),
    [
        (-20, [(7, 40)], "active", True),
        (-20, [(7, 40)], "stopped", False),
        (-20, [], "active", False),
        (0, [], "active", True),
        (0, [(60, 90)], "active", False),
        (-40, [(-30, -20), (60, 90)], "active", False),
        (-40, [(-30, -20), (10, 20)], "active", True),
        (3, [(7, 40)], "active", False),
    ],
)
def test_an_order_counts_on_its_dosing_dates(placed, periods, status, counts):
    story = radiotherapy(concurrent_chemotherapy=None)
    story.prescribed(CISPLATIN, placed, status=status, **dosing(story, *periods))
    assert used(story, RT, "concurrent-chemotherapy", 2) == (True if counts else None)


def test_an_order_ends_the_baseline_on_its_first_dosing_date():
    story = lymphoma(albumin=None)
    story.prescribed(RITUXIMAB, 1, **dosing(story, (5, 90)))
    record(story, "albumin", 4, 4.0)
    assert used(story, MCL, "albumin") == 4.0


@pytest.mark.parametrize(
    ("day", "today", "is_told"), [(85, 99, True), (85, 105, False), (91, 92, False)]
)
def test_an_event_in_the_periods_last_days_is_told_as_long_as_any(day, today, is_told):
    story = radiotherapy()
    record(story, "lymphocytes", day, 0.1)
    found = answer(story, RT, today)
    assert (found["status"], "outcome" in found) == (OUT, is_told)

"""A transplant that is still to come: what makes a plan, what ends one, and its tier."""

from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds.assessment.assess import assess
from cds.fhir.stories import RXNORM, SNOMED, coded
from tests.support import answer, chart_of, default_site
from tests.support.stories import (
    ALLOGENEIC,
    AML,
    AUTOLOGOUS,
    CYCLOPHOSPHAMIDE,
    EBV,
    EBV_LOAD,
    ICD10CM,
    OPEN,
    OUT,
    TRANSPLANT_STATUS,
    UNTYPED,
    logistic,
    record,
    says,
    site_with,
    transplant,
)

UNRELATED = SNOMED, "234335003"
DONOR_SEARCH = "http://www.ama-assn.org/go/cpt", "38204"
RELAPSE = ICD10CM, "C92.02"
BOTH = pytest.mark.parametrize("model", [EBV, AML])


def worked_up(**inputs):
    """Everything that is known beforehand is dated day -10. The transplant is meant for day 0."""
    unknown = {"mnc_dose": None, "cd34_dose": None, "atg": None}
    return transplant(procedure=None, **unknown | inputs)


def ordered(code=ALLOGENEIC, written=-8, due=0, **changes):
    story = worked_up()
    story.order(code, written, occurrenceDateTime=story.time(due), **changes)
    return story


def is_planned(found):
    return found.get("anchor", {}).get("planned", False)


PLANS = {
    "an order": lambda s: s.order(ALLOGENEIC, -8, occurrenceDateTime=str(s.date(0))),
    "an order that does not say when it was written": lambda s: s.order(
        ALLOGENEIC, None, occurrencePeriod={"start": s.time(0), "end": s.time(0)}
    ),
    "an order of unstated type": lambda s: s.order(UNTYPED, -8, occurrenceDateTime=s.time(0)),
    "a Procedure in preparation": lambda s: s.procedure(ALLOGENEIC, 0, status="preparation"),
    "a future date": lambda s: s.state("transplant-date", -8, s.date(0)),
}


@BOTH
@pytest.mark.parametrize("plan", PLANS)
def test_a_plan_gives_a_provisional_tier_that_is_never_firm(model, plan):
    story = worked_up()
    PLANS[plan](story)
    found = answer(story, model, -5)
    assert (found["tier"], found["provisional"], found.get("firm")) == ("high", True, None)
    anchor = found["anchor"]
    assert (anchor["planned"], anchor["day"], anchor["date"]) == (True, 0, str(story.date(-5)))
    assert anchor["planned_for"] == str(story.date(0))


@BOTH
@pytest.mark.parametrize("plan", PLANS)
def test_the_transplant_fulfils_the_plan_and_the_tier_becomes_firm(model, plan):
    story = transplant()
    PLANS[plan](story)
    for day in (0, 3, 40):
        found = answer(story, model, day)
        assert (found["status"], found["firm"], is_planned(found)) == ("scored", True, False)
        assert not found.get("notes")


def test_the_cell_doses_range_over_what_the_study_saw_and_are_not_asked_for():
    found = answer(ordered(), EBV, -5)
    # Fan 2023: a man of 50 with AML in CR1, three mismatches, and an EBV-positive brother.
    known = -2.4510 + 0.0250 * 50 - 0.0726 + 1.2037 + 0.5347 + 0.1605
    lowest, highest = -0.0170 * 27.52 + 0.0395 * 0.67, -0.0170 * 4.15 + 0.0395 * 29.35
    expected = [logistic(known + lowest), logistic(known + highest)]
    assert found["score_range"] == pytest.approx(expected, abs=1e-6)
    assert found["missing"] == ["cd34-dose", "mnc-dose"] == sorted(found["not_yet_known"])


def test_a_tier_that_only_the_cell_doses_could_settle_asks_for_nothing():
    story = worked_up(hla_mismatches=1)
    story.order(ALLOGENEIC, -8)
    found = answer(story, EBV, -5)
    assert (found["status"], found.get("deciding")) == (OPEN, None)
    assert set(found["not_yet_known"]) == {"cd34-dose", "mnc-dose"}


def test_atg_is_assumed_only_until_the_record_or_the_transplant_says_otherwise():
    story = ordered()
    assert says(answer(story, EBV, -5), "Antithymocyte globulin is assumed")
    story.given((RXNORM, "107047"), -4)
    assert not says(answer(story, EBV, -3), "assumed")

    story = ordered()
    story.procedure(ALLOGENEIC, 0)
    assert answer(story, EBV, 0)["deciding"][0] == "atg"
    story.state("atg", -6, False)
    assert answer(story, EBV, -5)["status"] == OUT


@pytest.mark.parametrize(
    "changes",
    [
        {"status": "draft"},
        {"status": "revoked"},
        {"status": "on-hold"},
        {"status": "entered-in-error"},
        {"intent": "proposal"},
        {"doNotPerform": True},
        {"code": AUTOLOGOUS},
        {"code": UNRELATED},
        {"written": -2},
    ],
    ids=str,
)
@BOTH
def test_what_is_no_plan_for_a_covered_transplant(model, changes):
    assert answer(ordered(**changes), model, -5)["status"] == OUT


def test_an_order_that_is_also_coded_as_autologous_is_no_plan():
    story = ordered(UNTYPED)
    story.resources[-1]["code"]["coding"] += coded(AUTOLOGOUS)["coding"]
    assert answer(story, AML, -5)["status"] == OUT


def test_the_latest_order_says_what_is_planned_and_for_when():
    story = ordered(UNRELATED, written=-60, due=-20)
    story.order(ALLOGENEIC, -8, occurrenceDateTime=story.time(12))
    found = answer(story, AML, -5)
    assert (found["tier"], found["anchor"]["planned_for"]) == ("high", str(story.date(12)))


@pytest.mark.parametrize(("written", "planned"), [(-185, True), (-186, False)])
def test_an_order_with_no_date_lapses(written, planned):
    assert is_planned(answer(ordered(written=written, due=None), AML, -5)) == planned


def test_a_procedure_that_is_still_in_preparation_has_not_taken_place():
    story = worked_up()
    story.procedure(ALLOGENEIC, 0, status="preparation")
    found = answer(story, AML, 30)
    assert (is_planned(found), found.get("firm")) == (True, None)
    assert says(found, "is not recorded as done")


@pytest.mark.parametrize("plan", [plan for plan in PLANS if "preparation" not in plan])
def test_a_transplant_that_is_overdue_may_have_taken_place_so_its_date_is_asked(plan):
    story = worked_up()
    PLANS[plan](story)
    late = answer(story, AML, 7)
    assert is_planned(late)
    assert says(late, "is not recorded as done")
    later = answer(story, AML, 8)
    assert (later["status"], later["missing"]) == (OPEN, ["transplant-date"])
    story.state("transplant-date", 8, story.date(1))
    found = answer(story, AML, 8)
    assert (found["anchor"]["day"], found["firm"]) == (7, True)


def test_a_completed_order_with_no_procedure_asks_for_the_date():
    found = answer(ordered(status="completed"), AML, 2)
    assert (found["missing"], is_planned(found)) == (["transplant-date"], False)


def test_a_postponed_date_is_not_taken_for_the_transplant():
    story = worked_up()
    story.state("transplant-date", -9, story.date(-7))
    story.state("transplant-date", -8, story.date(20))
    assert answer(story, AML, 5)["anchor"]["planned_for"] == str(story.date(20))


def test_a_transplant_that_was_brought_forward_is_not_followed_by_a_phantom():
    story = transplant()
    story.state("transplant-date", -20, story.date(25))
    for day in (10, 30):
        found = answer(story, AML, day)
        assert (found["firm"], found.get("notes")) == (True, None)


def test_a_donor_search_gives_way_to_the_order():
    story = ordered()
    story.procedure(DONOR_SEARCH, -50)
    assert is_planned(answer(story, AML, -5))


def test_an_infusion_or_a_status_code_since_the_order_means_that_it_may_be_done():
    story = ordered()
    story.condition(TRANSPLANT_STATUS, 1)
    found = answer(story, AML, 2)
    assert (found["missing"], is_planned(found)) == (["transplant-date"], False)


@BOTH
def test_a_second_plan_never_displaces_the_first_transplants_card(model):
    story = transplant()
    story.order(ALLOGENEIC, 30, occurrenceDateTime=story.time(60))
    found = answer(story, model, 40)
    assert (found["anchor"]["day"], found["firm"]) == (40, True)
    assert says(found, "Another transplant is planned")


def test_after_a_relapse_the_second_plan_is_assessed_without_the_first_transplants_facts():
    story = transplant()
    story.condition(RELAPSE, 200)
    assert answer(story, AML, 290)["status"] == OUT
    story.order(ALLOGENEIC, 280)
    found = answer(story, AML, 290)
    assert (found["status"], is_planned(found)) == (OPEN, True)
    assert found["anchor"]["previous"] == str(story.day_zero)
    assert "donor-abo" in found["missing"]
    assert says(found, "not the first transplant")


def test_an_order_left_active_does_not_come_back_once_the_model_has_ended():
    story = transplant()
    story.order(ALLOGENEIC, -8)
    story.condition(RELAPSE, 60)
    assert answer(story, AML, 70)["ended"]


def test_an_autograft_does_not_fulfil_an_allogeneic_order():
    story = ordered(written=-90)
    story.procedure(AUTOLOGOUS, -80)
    assert is_planned(answer(story, AML, -5))


def test_today_is_not_a_day_after_the_transplant():
    story = ordered(due=12)
    story.result(EBV_LOAD, -5, 5000, "{copies}/mL")
    conditioning = {"event": [story.time(-2), story.time(-1)]}
    story.prescribed(CYCLOPHOSPHAMIDE, -6, dosageInstruction=[{"timing": conditioning}])
    found = answer(story, EBV, -5)
    assert (found["tier"], found["lead"]) == ("high", "EBV DNA detected 5 Mar 2026")
    assert [due["action"] for due in found["actions"]] == ["prophylaxis-review"]
    assert "actions" not in answer(story, AML, -5)


def test_a_patient_who_has_died_has_no_plan():
    story = ordered()
    story.patient["deceasedDateTime"] = story.time(-6)
    assert answer(story, AML, -5)["status"] == OUT


def test_a_study_leaves_out_a_transplant_that_never_took_place():
    story, site = ordered(), default_site()
    chart = chart_of(story.bundle(), story.id)
    found = assess(site.models[AML], chart, story.day_zero - timedelta(5), looking_back=True)
    assert found.status == OUT


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    plans=st.lists(
        st.tuples(
            st.sampled_from(["order", "preparation", "date"]),
            st.integers(-200, 200),
            st.integers(1, 90),
        ),
        min_size=1,
        max_size=3,
    ),
    today=st.integers(-9, 180),
)
def test_no_plan_changes_a_done_transplant_or_is_firm_before_it(plans, today):
    story = transplant()
    for kind, written, wait in plans:
        if kind == "order":
            story.order(ALLOGENEIC, written, occurrenceDateTime=story.time(written + wait))
        elif kind == "preparation":
            story.procedure(ALLOGENEIC, written + wait, status="preparation")
        else:
            story.state("transplant-date", written, story.date(written + wait))
    found = answer(story, AML, today)
    if today >= 0:
        assert (found["anchor"]["day"], found["tier"], is_planned(found)) == (today, "high", False)
    else:
        assert not found.get("firm")


def test_a_sites_file_may_drop_an_input_that_the_plan_names(tmp_path):
    (tmp_path / "ebv.toml").write_text(f'extend = "{EBV}"\nremove = ["inputs.atg", "examples"]\n')
    found = answer(ordered(), EBV, -5, site_with(models=[tmp_path]))
    assert (found["tier"], says(found, "assumed")) == ("high", False)


@BOTH
@pytest.mark.parametrize(("due", "planned"), [(None, False), (0, False), (45, True)])
def test_a_charted_cell_dose_means_that_the_graft_was_given_unless_it_is_still_to_come(
    model, due, planned
):
    story = ordered(due=due)
    record(story, "cd34-dose", 0, 4)
    found = answer(story, model, 5)
    assert (is_planned(found), "transplant-date" in found.get("missing", ())) == (
        planned,
        not planned,
    )


def test_a_procedure_left_in_preparation_after_its_graft_asks_for_the_date():
    story = worked_up()
    story.procedure(ALLOGENEIC, 0, status="preparation")
    record(story, "mnc-dose", 0, 9)
    assert answer(story, EBV, 41)["missing"] == ["transplant-date"]


@pytest.mark.parametrize("second", ["2026-03-03T09:00:00Z", "2026-03-02T15:00:00Z"])
def test_an_unrelated_donor_can_be_given_up_on_the_same_day(second):
    story = ordered(UNRELATED, written="2026-03-02T09:00:00Z")
    story.order(ALLOGENEIC, second)
    assert answer(story, AML, -5)["tier"] == "high"


@pytest.mark.parametrize(("today", "planned"), [(25, True), (37, True), (38, False)])
def test_an_order_for_a_period_is_overdue_only_after_its_end(today, planned):
    story = worked_up()
    story.order(ALLOGENEIC, -8, occurrencePeriod={"start": story.time(0), "end": story.time(30)})
    assert is_planned(answer(story, AML, today)) == planned


@BOTH
@pytest.mark.parametrize(("doses", "noted"), [((15, 16), True), ((9, 10), False)])
def test_cyclophosphamide_that_is_ordered_for_after_the_planned_day_is_noted(model, doses, noted):
    story = ordered(due=12)
    timing = {"event": [story.time(day) for day in doses]}
    story.prescribed(CYCLOPHOSPHAMIDE, -6, dosageInstruction=[{"timing": timing}])
    assert says(answer(story, model, -5), "yclophosphamide") == noted

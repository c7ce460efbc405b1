"""What a short card says, and what it must never leave out.

Limits in the expected words are worked out here from the published coefficients.
"""

import math

import msgspec
import pytest

from cds.advice.cards import PatientCards, unreadable_card
from cds.advice.caveats import rejections_that_matter
from cds.advice.plain_words import without_addresses
from cds.advice.written_resources import flag, risk_assessment
from cds.assessment.assessment import Assessment, Proposal
from cds.assessment.explanation import Explanation
from cds.fhir.stories import LOINC, SNOMED
from cds.web.smart_app.answer import Answer
from tests.app.smart import words
from tests.support import assessment, default_site
from tests.support.hooks import TODAY, demo
from tests.support.stories import (
    ALLOGENEIC,
    AML,
    CYCLOPHOSPHAMIDE,
    EBOLA,
    EBV,
    EBV_LOAD,
    MANTLE_CELL,
    MCL,
    MILD,
    NEGATIVE,
    RT,
    SEVERE,
    ebola,
    lymphoma,
    lymphoma_by_both,
    radiotherapy,
    record,
    relative,
    transplant,
)

MIPI = "mcl-mipi"
MODELS = default_site().models


def card_for(story, *names, day=10, app="https://app.example"):
    found = {MODELS[name]: assessment(story, name, day) for name in names}
    ((card, _),) = PatientCards(MODELS.values()).cards(found, app_url=app)
    return card


def rows(card):
    lines = [line for line in card["detail"].splitlines() if line.startswith("|")]
    return [line.strip("| ").split(" | ") for line in lines[2:]]


def test_the_mismatch_that_decided_a_tier_is_its_first_reason():
    story = demo("transplant-incomplete")
    day = (TODAY - story.day_zero).days
    before = card_for(story, EBV, day=day)
    assert rows(before) == [
        ["HLA-A, -B and -DR mismatches", "**missing**", "Low if 1; high if 2 to 3"]
    ]
    story.state("hla-mismatches", -10, 2)
    after = card_for(story, EBV, day=day)
    assert rows(after)[0] == ["HLA-A, -B and -DR mismatches", "2", "Low if 1"]
    assert "is 0.09 over the threshold" in after["detail"]
    assert "dose" not in after["detail"]


def test_an_incomplete_card_gives_the_range_and_each_answers_tier():
    card = card_for(transplant(eln_risk=None, induction_courses=1, mrd_flow="<0.01"), AML)
    low, high = (1 / (1 + math.exp(2.9641 - 0.069 - 0.4583 - 0.5677 * x)) for x in (0, 2))
    assert f"Score {low:.2f} to {high:.2f} (high from 0.1106) spans" in card["detail"]
    assert rows(card)[0][2] == "Low if favorable; high if intermediate or adverse"


def test_a_missing_result_has_its_window_and_the_number_at_which_the_tier_turns():
    age = 0.86215 - 0.05343 * 40 + 3e-5 * 35**3 - 6e-5 * 10**3
    turn = math.floor(10 * (21.747231 + age * 6.643112 / 0.8694)) / 10
    card = card_for(ebola(), EBOLA, day=1)
    assert card["summary"].endswith("needs Ct at admission")
    assert rows(card) == [
        [
            "Ct at admission",
            "**missing** (9 Mar to 12 Mar)",
            f"High if {turn:g} cycles or less; low if {turn + 0.1:g} cycles or more",
        ]
    ]


def test_a_window_ends_when_treatment_begins():
    story = lymphoma(ki67=None)
    story.procedure((SNOMED, "367336001"), 5)
    assert rows(card_for(story, MCL))[0][1] == "**missing** (9 Jan to 15 Mar)"


def test_a_bound_that_settles_the_tier_is_its_reason_and_is_not_called_missing():
    card = card_for(radiotherapy(lymphocytes=">2", hemoglobin=115), RT)
    assert card["summary"].startswith("Low risk")
    assert rows(card)[0][:2] == ["Lymphocytes", "&gt;2 x10^9/L, 5 Mar"]
    assert "issing" not in card["detail"]


def test_a_tier_that_no_rule_gives_is_explained_too():
    card = card_for(lymphoma(ldh=400), MCL)
    assert rows(card)[0] == [
        "LDH",
        "400 U/L (upper limit 250), 10 Mar",
        "Low if under the upper limit",
    ]


def test_no_card_says_that_going_without_a_treatment_lowers_the_tier():
    assert "Concurrent" not in card_for(radiotherapy(), RT)["detail"]
    without = card_for(radiotherapy(concurrent_chemotherapy=False), RT)
    assert ["Concurrent chemotherapy", "No", "High if yes"] in rows(without)


def test_a_high_stage_that_stands_names_what_the_next_one_lacks(service):
    story = ebola(**SEVERE | {"bun": 40, "creatine_kinase": 1500, "alt": 600})
    for name, value in (("bun", 20), ("potassium", 4.3), ("ebola-ct", 30.0)):
        record(story, name, 3, value)
    found = assessment(story, EBOLA, 4)
    assert (found.stage, found.tier, found.later_missing) == ("days-1-2", "high", ["crp@days-3-4"])
    assert found.later_inputs["bun@days-3-4"].value == 20
    card = card_for(story, EBOLA, day=4)
    assert rows(card)[1][:2] == ["CRP on days 3-4", "**missing** (13 Mar to 14 Mar)"]
    assert rows(card)[1][2].startswith("Low if")
    assert card["links"][0]["label"] == "Enter what is missing"


def test_a_capped_value_is_shown_as_charted_and_as_scored():
    card = card_for(ebola(**SEVERE | {"creatine_kinase": 6100}), EBOLA, day=2)
    assert "6100 U/L (scored as 5,000 U/L)" in card["detail"]


def test_doubts_are_asked_first_and_the_rest_is_counted():
    lacking = ("donor_type", "atg", "hla_mismatches", "remission_status", "cd34_dose", "donor_ebv")
    card = card_for(transplant(age=30, **dict.fromkeys(lacking)), EBV)
    assert "first needs donor type; antithymocyte globulin; " in card["summary"]
    assert [row[0] for row in rows(card)[:2]] == ["Donor type", "Antithymocyte globulin"]
    assert rows(card)[0][2] == "Applies only if haploidentical"
    assert (len(rows(card)), "(3 needed)" in card["detail"]) == (3, True)


def test_the_last_doubt_says_which_tier_is_waiting():
    card = card_for(transplant(donor_type=None), AML)
    assert rows(card)[0][2] == "High if haploidentical; otherwise not covered"


def with_cyclophosphamide():
    story = transplant()
    story.given(CYCLOPHOSPHAMIDE, 3)
    return story


@pytest.mark.parametrize(
    ("story", "model", "day", "why"),
    [
        (radiotherapy, RT, 10, ": this cut-off is not validated"),
        (with_cyclophosphamide, EBV, 10, ". Cyclophosphamide on days 3 to 5"),
        (transplant, EBV, 200, ": the figure is out of date"),
        (
            lambda: transplant(eln_risk="intermediate", induction_courses=1, mrd_flow="<0.01"),
            AML,
            10,
            ". Borderline",
        ),
    ],
)
def test_a_high_tier_that_does_not_warn_says_why_first(story, model, day, why):
    card = card_for(story(), model, day=day)
    assert (card["indicator"], "High risk" in card["summary"]) == ("info", True)
    assert card["detail"].startswith(f"- Not a warning{why}")


def planned(**inputs):
    story = transplant(procedure=None, mnc_dose=None, cd34_dose=None, atg=None, **inputs)
    story.order(ALLOGENEIC, -8, occurrenceDateTime=story.time(0))
    return story


def test_a_planned_transplants_tier_is_provisional_and_gives_its_date():
    card = card_for(planned(age=60), EBV, day=-5)
    assert card["summary"].startswith("High risk of EBV reactivation (provisional)")
    said = [
        "Not a warning: it is provisional",
        "globulin is assumed",
        "Not yet known",
        "Planned for 10 Mar 2026",
    ]
    assert [text for text in said if text not in card["detail"]] == []
    assert card["links"][0]["label"] == "See or correct the inputs"


def test_naming_the_donor_is_asked_in_place_of_what_it_would_answer():
    card = card_for(story := demo("transplant-planned"), EBV, day=(TODAY - story.day_zero).days)
    assert card["summary"].endswith("needs donor's identity")
    assert card["links"][0]["label"] == "Compare donors"


def test_what_cannot_be_known_yet_is_not_asked_for():
    card = card_for(planned(age=25), EBV, day=-5)
    assert card["summary"].endswith("not known until day 0")
    assert "needs" not in card["summary"]
    assert {row[1] for row in rows(card)} == {"not yet known"}


def test_a_rejected_result_that_could_matter_outlasts_any_crowd():
    story = transplant(mnc_dose=None)
    story.given(CYCLOPHOSPHAMIDE, 3)
    story.result(EBV_LOAD, 5, 300, "{copies}/mL")
    story.result(EBV_LOAD, 8, 90_000, "furlongs")
    story.procedure(ALLOGENEIC, -400)
    assert '"90000 furlongs" on 18 Mar 2026' in card_for(story, EBV)["detail"]


@pytest.mark.parametrize(
    ("names", "matter"), [(["bun"], False), (["alt"], False), (["bun", "alt"], True)]
)
def test_rejected_results_can_matter_together_though_neither_does_alone(names, matter):
    """The logit is -2.5. The highest BUN adds 2.2 to it, and the highest ALT 1.5."""
    story = ebola(**MILD)
    for name in names:
        record(story, name, 2, 900, "furlongs")
    explanation = Explanation(MODELS[EBOLA], assessment(story, EBOLA, 2))
    assert len(rejections_that_matter(explanation)) == len(names) * matter


def test_a_bare_code_is_never_shown():
    story = transplant(mrd_flow=None, eln_risk="favorable", induction_courses=1)
    story.state("mrd-flow", -10, NEGATIVE)
    story.result((LOINC, "883-9"), -2, (SNOMED, "261665006"))
    detail = card_for(story, AML)["detail"]
    assert "| MRD before transplant | Negative, 28 Feb |" in detail
    assert "260385009" not in detail
    assert "261665006" not in detail


def test_a_relative_with_no_name_is_called_a_relative():
    story = transplant(donor_abo=None, donor_relation=None)
    story.result((LOINC, "883-9"), -30, "b", focus=relative(story, "x", "SIB"))
    story.result((LOINC, "883-9"), -30, "o", focus=relative(story, "y", "FTH"))
    detail = card_for(story, AML)["detail"]
    assert "recorded for: a relative (sibling); a relative (father)." in detail


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("Observation/7.a was not used: it is odd.", "A result was not used: it is odd."),
        ("It is old (Condition/c-1, Entry/2c98). Ask.", "It is old. Ask."),
        ("Was RelatedPerson#ab12 (child) the donor?", "Was a relative (child) the donor?"),
        ("It rests on Observation/(no id).", "It rests on a result."),
        ('It has "Patient/family told" (Procedure/p).', 'It has "Patient/family told".'),
        ("Was it this Patient? 5 mg/dL", "Was it this Patient? 5 mg/dL"),
    ],
)
def test_addresses_become_words(text, plain):
    assert without_addresses(text) == plain


def test_the_shared_card_says_each_thing_once():
    card = card_for(lymphoma_by_both(ki67=50, age=70), MCL, MIPI)
    detail = card["detail"]
    assert rows(card)[0][0] == "Ki-67"
    assert rows(card)[0][2] == "eMIPI: low if under 30%. MIPI-c: low-intermediate if under 30%"
    assert [detail.count(text) for text in ("Ki-67", "58%", "43%", "risk by")] == [1, 1, 1, 0]


def test_the_card_for_an_unread_record_is_short_too():
    causes = [f"Reading Observation/{n} failed {n} times." for n in range(20)]
    card = unreadable_card(dict.fromkeys(MODELS.values(), causes))
    assert len(card["detail"].split()) < 110
    assert "Observation/" not in card["detail"]
    assert "And 17 more." in card["detail"]


def test_an_alert_gives_the_cards_explanation():
    model, found = MODELS[EBV], assessment(transplant(age=35), EBV, 10)
    rationale = risk_assessment(model, found, "k", "2026-03-20")["prediction"][0]["rationale"]
    assert "Decided by HLA-A, -B and -DR mismatches (3; low if 1)" in rationale
    assert "over the threshold" in rationale
    assert rationale.startswith(flag(model, found, "k", "2026-03-20")["code"]["text"])


def test_an_assessment_stored_by_the_last_release_is_never_explained_wrongly():
    """It has an LDH and its limit, but not the ratio that was scored."""
    stored = msgspec.to_builtins(assessment(lymphoma_by_both(), MIPI, 10))
    del stored["inputs"]["ldh"]["scored_as"]
    explanation = Explanation(MODELS[MIPI], msgspec.convert(stored, Assessment))
    assert (explanation.tiers, list(explanation.deciding())) == ((), [])
    assert explanation.scores == (stored["score"],)


def test_the_calculator_gives_the_same_explanation(service):
    form = {"age": "40", "ebola-ct@admission": "<15"}
    text = words(service.http.post(f"/app/calculator/{EBOLA}", data=form))
    assert "High risk of death from Ebola at admission" in text
    assert "Decided by Ct at admission (<15 cycles; low if" in text
    assert "What would change the tier" in text
    assert "issing" not in text


def test_a_tier_that_holds_for_every_possible_day_0_still_has_a_reason():
    story = lymphoma(diagnosed=False, albumin=2.8)
    story.condition(MANTLE_CELL, None, onsetDateTime="2026-03")
    card = card_for(story, MCL, day=25)
    assert card["summary"].startswith("High-risk")
    assert rows(card)[0][:2] == ["Albumin", "2.8 g/dL, 10 Mar"]


def test_the_rejected_results_that_have_no_room_are_named():
    story = lymphoma()
    for name in ("albumin", "ki67", "ldh", "platelets"):
        record(story, name, 0, 7, "furlongs")
    record(story, "albumin", 0, 8, "cubits")
    detail = card_for(story, MCL)["detail"]
    assert detail.count("Not used: albumin") == 1
    assert "Also not used: 3 results for LDH, platelets and albumin." in detail


def test_the_least_distance_of_a_range_is_not_rounded_up():
    low = 1 / (1 + math.exp(2.9641 - 0.069 - 0.4583 - 0.4061))
    assert 0.005 < low - 0.1106 < 0.01
    card = card_for(transplant(eln_risk=None, induction_courses=1, mrd_flow=0.05), AML)
    assert "is at least 0.005 over the threshold" in card["detail"]


def test_a_proposal_that_would_end_the_card_is_shown_though_its_input_decides_little():
    story = transplant(age=30, hla_mismatches=None, donor_ebv=None, recipient_ebv=None)
    found = assessment(story, EBV, 10)
    found.missing.append("remission-status")
    found.proposed = [
        Proposal(
            input="remission-status", text="Active disease", quote="blasts 40%", source="",
            date="2026-03-01", document="note", if_confirmed="not-applicable",
        )
    ]  # fmt: skip
    ((card, _),) = PatientCards(MODELS.values()).cards({MODELS[EBV]: found})
    assert "first needs remission at transplant" in card["summary"]
    assert 'If confirmed: the model does not apply. "blasts 40%"' in card["detail"]


def test_the_shared_card_lists_once_what_neither_tier_needs():
    story = lymphoma_by_both(age=85, ki67=50, ecog=None, b_symptoms=None)
    detail = card_for(story, MCL, MIPI)["detail"]
    assert "- Missing, but cannot change the tier: B symptoms; ECOG performance status." in detail


def test_the_app_keeps_an_unsettled_stages_values_and_gives_the_window_of_what_it_lacks():
    story = ebola(**SEVERE | {"bun": 40, "creatine_kinase": 1500, "alt": 600})
    for name, value in (("bun", 20), ("potassium", 4.3), ("ebola-ct", 30.0)):
        record(story, name, 3, value)
    shown = {row.label: row for row in Answer(MODELS[EBOLA], assessment(story, EBOLA, 4)).rows}
    assert shown["BUN, days 3-4"].text == "20 mg/dL"
    lacking = shown["CRP, days 3-4"]
    assert (lacking.remark, "13 Mar to 14 Mar" in lacking.text) == ("missing", True)


def test_the_app_keeps_an_id_out_of_its_reason_for_not_applying():
    story = radiotherapy()
    surgery = story.procedure((SNOMED, "236886002"), -20)
    shown = Answer(MODELS[RT], assessment(story, RT, 5))
    assert shown.summary == "Does not apply. The patient had a hysterectomy before this course."
    assert shown.reason_sources == [f"Procedure/{surgery['id']}"]

"""What must never change an answer."""

import csv
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds.fhir.stories import coded
from tests.properties.cases import CASES
from tests.properties.charting import patients
from tests.support import shared

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
few = settings(max_examples=15)

DONOR = [{"reference": "RelatedPerson/donor"}]
# The donor's serology, blood group, match and cells are inputs themselves.
READ_FOR_THE_DONOR = ("recipient-ebv", "recipient-abo", "donor-", "hla-", "mnc-", "cd34-")
# Urea is converted to BUN, and the other two are the donor's inputs.
USED_ON_PURPOSE = {"3091-6", "93713-6", "14579-7"}
VERDICT = (
    "status", "tier", "firm", "borderline", "stage", "score", "score_range", "course",
    "missing", "deciding", "drivers", "rule",
)  # fmt: skip


def verdict(answer):
    return {key: answer.get(key) for key in VERDICT}


def chart_others(data, case, story, slots, **changes):
    """Other values for the inputs, each at the very time that would make it count."""
    for slot in slots:
        source = case.inputs[slot]
        source.chart(story, slot, data.draw(source.values), **changes)


@cache
def lookalikes():
    with shared("reference", "lookalikes.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["code"] not in USED_ON_PURPOSE]


@every_case
@few
@given(data=st.data())
def test_the_order_of_entries_changes_nothing(case, data):
    story = case.story(data.draw(patients(case))[1])
    rivals = data.draw(st.lists(st.sampled_from(case.charted()), max_size=4))
    chart_others(data, case, story, rivals)
    before = case.answer(story)
    story.resources = data.draw(st.permutations(story.resources))
    assert case.answer(story) == before
    story.resources.reverse()
    assert case.answer(story) == before


@every_case
@settings(max_examples=30)
@given(data=st.data())
def test_an_equivalent_unit_changes_nothing(case, data):
    _, known = data.draw(patients(case, most_missing=2))
    options = {slot: st.sampled_from(list(x.units)) for slot, x in case.inputs.items() if x.units}
    units = data.draw(st.fixed_dictionaries(options))
    assert verdict(case.answer(case.story(known, units))) == verdict(case.answer(case.story(known)))


@every_case
@few
@given(data=st.data())
def test_results_that_do_not_count_change_nothing(case, data):
    story = case.story(data.draw(patients(case))[1])
    before, slots = case.answer(story), case.charted()
    not_the_donors = [slot for slot in slots if not slot.startswith(READ_FOR_THE_DONOR)]
    for changed, changes in (
        (slots, {"subject": {"reference": "Patient/other"}}),
        (slots, {"status": "entered-in-error"}),
        (slots, {"status": "cancelled"}),
        (slots, {"status": "registered"}),
        (slots, {"day": case.today + 1}),
        (not_the_donors, {"focus": DONOR}),
    ):
        chart_others(data, case, story, changed, **changes)
        assert case.answer(story) == before, changes


@every_case
@few
@given(data=st.data())
def test_events_that_do_not_count_change_nothing(case, data):
    """Each of these would otherwise move day 0."""
    _, known = data.draw(patients(case))
    story = case.story(known)
    before = case.answer(story)
    retracted = {
        "status": "entered-in-error",
        "verificationStatus": coded(
            ("http://terminology.hl7.org/CodeSystem/condition-ver-status", "refuted")
        ),
    }
    for day, changes in (
        (data.draw(st.integers(-400, case.today)), {"subject": {"reference": "Patient/other"}}),
        (data.draw(st.integers(-400, case.today)), retracted),
        (case.today + 171, {}),
    ):
        day_zero, count = story.day_zero, len(story.resources)
        story.day_zero = story.date(day)
        case.background(story, known)
        story.day_zero = day_zero
        for resource in story.resources[count:]:
            resource.update(changes)
        assert case.answer(story) == before, (day, changes)


@every_case
@few
@given(data=st.data())
def test_results_just_outside_their_window_change_no_verdict(case, data):
    story = case.story(data.draw(patients(case))[1])
    before = case.answer(story)
    for slot in case.charted():
        for day in case.inputs[slot].outside:
            chart_others(data, case, story, [slot], day=day)
    after = case.answer(story)
    assert (verdict(after), after.get("inputs")) == (verdict(before), before.get("inputs"))


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if any(x.imitated for x in case.inputs.values())]
)
@few
@given(data=st.data())
def test_look_alike_results_change_no_verdict(name, data):
    case = CASES[name]
    story = case.story(data.draw(patients(case))[1])
    before = case.answer(story)
    for slot, source in case.inputs.items():
        if source.imitated:
            rows = [row for row in lookalikes() if row["concept"] == source.imitated]
            assert rows
            value = data.draw(source.values)
            for row in rows:
                source.chart(story, slot, value)["code"] = coded((row["system"], row["code"]))
    after = case.answer(story)
    assert (verdict(after), after.get("inputs")) == (verdict(before), before.get("inputs"))

"""When Ebola is ruled out, over or back, and which Encounter is the stay."""

import pytest

from cds.fhir.stories import LOINC, SNOMED, coded
from tests.support import answer
from tests.support.stories import (
    EBOLA,
    EBOLA_DISEASE,
    EBOLA_RNA,
    MILD,
    NEGATIVE,
    OPEN,
    OUT,
    POSITIVE,
    SEVERE,
    anchored,
    ebola,
    outcome,
    record,
    record_all,
    says,
)

BLOOD, SEMEN = coded((SNOMED, "119297000")), {"text": "Semen"}


def suspected(*negatives, onset=None):
    story = ebola(diagnosed=False)
    story.condition(EBOLA_DISEASE, onset, recordedDate=story.time(0))
    for when in negatives:
        story.result(EBOLA_RNA, when, NEGATIVE)
    return story


def in_specimen(story, kind):
    specimen = story.add("Specimen", {"type": kind}, {})
    return {"specimen": {"reference": f"Specimen/{specimen['id']}"}}


def offered(story, day=10):
    return [due["action"] for due in answer(story, EBOLA, day).get("actions", ())]


@pytest.mark.parametrize(
    ("negatives", "onset", "expected"),
    [
        ((0, 2), None, OUT),
        ((0, "2026-03-12T08:59:00Z"), None, OPEN),
        ((0, 1, 2), None, OUT),
        ((0,), None, OPEN),
        ((0, 2), -1, OUT),
        ((0, 2), "2026-03-09T09:01:00Z", OPEN),
        ((0, 2), "2026-03-09", OUT),
        ((0, 2), "2026-03-10", OPEN),
        # Two days apart by date can be 25 hours.
        (("2026-03-10", "2026-03-12"), None, OPEN),
        (("2026-03-10", "2026-03-13"), None, OUT),
        ((0, 11), None, OPEN),
        # They were for another scare.
        ((-300, -297), None, OPEN),
        ((-200, 1), None, OPEN),
    ],
)
def test_two_negatives_48_hours_apart_rule_it_out(negatives, onset, expected):
    assert outcome(suspected(*negatives, onset=onset), EBOLA) == expected


@pytest.mark.parametrize(
    ("day", "name", "value", "expected"),
    [
        (5, "ebola-rna", POSITIVE, OUT),
        (7, "ebola-rna", POSITIVE, "high"),
        (9, "ebola-rna", POSITIVE, "high"),
        (7, "ebola-ct", 38.0, "high"),
        (7, "ebola-ct", 0.0, OUT),
    ],
)
def test_a_positive_after_the_first_negative_keeps_the_illness(day, name, value, expected):
    story = ebola(**SEVERE)
    story.result(EBOLA_RNA, 6, NEGATIVE)
    story.result(EBOLA_RNA, 8, NEGATIVE)
    story.state(name, day, value)
    assert outcome(story, EBOLA) == expected


def test_ct_0_is_no_negative():
    story = ebola(**SEVERE)
    record(story, "ebola-ct", 6, 0.0)
    record(story, "ebola-ct", 8, 0.0)
    assert outcome(story, EBOLA) == "high"


@pytest.mark.parametrize(
    ("kind", "negative_counts", "positive_counts"),
    [
        (BLOOD, True, True),
        ({"text": "EDTA whole blood"}, True, True),
        (None, True, True),
        (SEMEN, False, False),
        ({"text": "Seminal plasma"}, False, False),
        ({"text": "Tube 7"}, False, True),
    ],
)
def test_only_blood_or_an_unstated_specimen_counts(kind, negative_counts, positive_counts):
    story = suspected(0)
    story.result(EBOLA_RNA, 2, NEGATIVE, **in_specimen(story, kind))
    assert (outcome(story, EBOLA) == OUT) == negative_counts
    story = suspected(0, 2)
    story.result(EBOLA_RNA, 4, POSITIVE, **in_specimen(story, kind))
    assert (outcome(story, EBOLA) != OUT) == positive_counts


@pytest.mark.parametrize("is_admitted", [True, False])
def test_while_every_pcr_is_negative_the_card_asks_for_a_repeat_and_no_antibodies(is_admitted):
    story = suspected(0)
    if not is_admitted:
        del story.resources[1]
    assert "Repeat" in answer(story, EBOLA, 1)["lead"]
    assert "repeat-pcr" in offered(story, 1)
    assert "ansuvimab" not in offered(story, 1)
    story.result(EBOLA_RNA, 1, POSITIVE)
    assert "ansuvimab" in offered(story, 1)


@pytest.mark.parametrize(
    ("first_stay", "name", "value", "day", "expected"),
    [
        ((-30, -10), "ebola-ct", 13.0, 0, 0),
        ((-900, -880), "ebola-rna", POSITIVE, 1, 0),
        ((-30, -10), "ebola-rna", POSITIVE, 5, 5),
        ((-30, -10), "ebola-ct", 0.0, 0, OUT),
        ((-30, -10), "ebola-rna", NEGATIVE, 0, OUT),
        ((-30, -10), "ebola-ct", 13.0, -12, OUT),
    ],
)
def test_a_positive_in_the_present_stay_qualifies_a_survivor(
    first_stay, name, value, day, expected
):
    story = ebola(diagnosed=first_stay[0], stays=[first_stay, (0, None)])
    story.state(name, day, value)
    assert anchored(story, EBOLA) == expected
    assert says(answer(story, EBOLA, 10), "Readmissions were not studied") == (expected != OUT)


def test_a_survivors_semen_does_not_restart_the_illness():
    story = ebola(diagnosed=-90, stays=[(-90, -70), (0, None)])
    story.result(EBOLA_RNA, 0, POSITIVE, **in_specimen(story, SEMEN))
    story.state("ebola-ct", 0, 30.0, **in_specimen(story, SEMEN))
    assert outcome(story, EBOLA) == OUT


@pytest.mark.parametrize("code", ["113098-8", "113091-3"])
@pytest.mark.parametrize(("value", "expected"), [(POSITIVE, OUT), (NEGATIVE, "high")])
def test_the_species_may_be_in_the_tests_code(code, value, expected):
    story = ebola(**SEVERE)
    story.result((LOINC, code), 1, value)
    assert outcome(story, EBOLA) == expected


@pytest.mark.parametrize(("day", "leads"), [(6, False), (7, True), (11, False)])
def test_results_that_no_stage_uses_lead_the_summary(day, leads):
    story = record_all(record_all(ebola(**MILD), 3, MILD), 5, MILD)
    record(story, "creatine-kinase", day, 5000)
    found = answer(story, EBOLA, 10)
    assert (found["tier"], "lead" in found, says(found, "5,000 U/L")) == ("low", leads, leads)


def test_a_ct_that_begins_no_stage_is_not_hidden_either():
    story = ebola(**MILD)
    record(story, "ebola-ct", 3, 13.0)
    found = answer(story, EBOLA, 4)
    assert (found["stage"], "lead" in found, says(found, "Ct 13")) == ("days-1-2", True, True)


@pytest.mark.parametrize(("status", "expected"), [("in-progress", 0), ("finished", OUT)])
def test_in_progress_beats_an_end_date(status, expected):
    story = ebola(stays=[])
    story.stay(0, 3, status=status)
    assert anchored(story, EBOLA) == expected


@pytest.mark.parametrize(("parent", "expected"), [((0, 5), OUT), ((0, None), 0), ((-1, 0), -1)])
def test_a_part_does_not_outlast_its_parent_unless_it_only_followed_it(parent, expected):
    story = ebola(diagnosed=1, stays=[])
    story.stay(0, partOf={"reference": f"Encounter/{story.stay(*parent)['id']}"})
    assert anchored(story, EBOLA) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"class": {"system": "http://terminology.hl7.org/CodeSystem/v2-0004", "code": "I"}},
        {"class": {"system": "urn:oid:1.2.3", "code": "1"}, "type": [{"text": "Inpatient"}]},
    ],
)
def test_vendors_inpatient_classes_are_stays(fields):
    story = ebola(diagnosed=-5, stays=[(-900, -890)])
    story.stay(0, **fields)
    assert anchored(story, EBOLA) == 0


@pytest.mark.parametrize(
    ("start", "end", "today", "expected"),
    [
        (0, None, 10, 0),
        (-1, 3, 3, -1),
        (0, 3, 10, OUT),
        (0, 0, 10, OPEN),
        ("2026-03-10T08:00:00Z", "2026-03-11T01:00:00Z", 10, OPEN),
        (2, None, 10, OPEN),
    ],
)
def test_where_nothing_is_coded_inpatient_the_diagnosis_finds_the_stay(start, end, today, expected):
    story = ebola(stays=[])
    story.stay(start, end)["class"]["code"] = "AMB"
    assert anchored(story, EBOLA, today) == expected


def test_a_ct_beyond_the_assays_limit_is_no_positive():
    story = suspected(0, 3)
    for day in (0, 3):
        record(story, "ebola-ct", day, ">40")
    assert "ansuvimab" not in offered(story, 1)
    assert outcome(story, EBOLA) == OUT


def test_a_readmission_is_found_where_nothing_is_coded_inpatient():
    story = ebola(diagnosed=-30, stays=[], ebola_ct=13.0)
    for stay in (story.stay(-30, -10), story.stay(0)):
        stay["class"]["code"] = "AMB"
    assert (anchored(story, EBOLA), outcome(story, EBOLA)) == (0, "high")

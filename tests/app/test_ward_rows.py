"""What a row of the ward list says, and where it stands."""

import re
import time
from datetime import UTC, datetime, timedelta

import pytest

from cds.fhir.stories import LOINC
from tests.app.smart import TODAY
from tests.app.ward import Ward, named
from tests.support.documents import inline
from tests.support.ehr import outcome
from tests.support.stories import (
    DAY_ZERO,
    EBV_LOAD,
    MCL,
    ebola,
    lymphoma,
    lymphoma_by_both,
    radiotherapy,
    record,
    transplant,
)

DAY = (TODAY - DAY_ZERO).days
NOW = f"{TODAY}T08:00:00Z"
PATHOLOGY = (LOINC, "11529-5")


def row_of(authority, story, **settings):
    return Ward(authority, named(story, "a"), **settings).sheet().rows["A"]


def test_the_most_urgent_come_first(authority):
    reactivated = transplant()
    reactivated.result(EBV_LOAD, DAY - 2, 50_000, "[IU]/mL")
    in_order = {
        "outcome": reactivated,
        "warning": lymphoma(albumin=2.8),
        "unread": lymphoma(),
        "antibodies": ebola(),
        "no-tier": lymphoma(ki67=None),
        "low": lymphoma(),
        "dormant": lymphoma(diagnosed=-400),
    }
    ward = Ward(authority, *(named(in_order[name], name) for name in sorted(in_order)))
    ward.answer({"Observation?patient=unread": (500, outcome())})
    sheet = ward.sheet()
    assert sheet.names == [name.upper() for name in in_order]
    assert "7 patients, most urgent first : 2 with a warning" in sheet.text
    assert sheet.rows["DORMANT"].awaiting == ""
    assert not re.search(r"[A-Z][a-z]+/\w|mcl-|ebv-", sheet.text)


def test_a_row_has_the_patient_the_tier_the_day_and_what_is_due(authority):
    row = row_of(authority, lymphoma(albumin=2.8), disable=["mcl-mipi"])
    assert row.patient.startswith("A No current stay or visit MRN A-77 · born")
    assert row.risk.startswith("Warning High-risk mantle cell lymphoma")
    assert row.day == "Day +10 from diagnosis, 10 Mar 2026"
    assert "TP53 mutation testing" in row.due
    assert (row.since, row.awaiting) == ("No change found", "")


def typed(text, value, **fields):
    return {"type": {"text": text}, "value": value, **fields}


@pytest.mark.parametrize(
    ("identifiers", "shown"),
    [
        ([typed("EPIC", "E4007"), typed("EPI", "203713")], "MRN 203713"),
        ([typed("EPI", "1"), typed("MRN", "2", use="old"), typed("MRN", "3")], "MRN 3"),
        ([typed("SSN", "1"), {"value": "2"}], "No record number"),
    ],
)
def test_only_a_record_number_is_shown_as_one(authority, identifiers, shown):
    story = named(lymphoma(), "a")
    story.patient["identifier"] = identifiers
    assert shown in Ward(authority, story).sheet().rows["A"].patient


def test_tests_that_are_due_on_the_same_days_share_a_line(authority):
    row = row_of(authority, ebola(diagnosed=DAY - 1, stays=[(DAY - 1, None)]))
    assert "By 21 Mar: chemistry panel; creatine kinase" in row.due
    assert "22 Mar to 23 Mar: CRP" in row.due


def test_a_planned_transplant_gives_its_date_and_no_warning(authority):
    story = transplant(procedure=None)
    story.order(("http://snomed.info/sct", "425843001"), 0, occurrenceDateTime="2026-04-02")
    row = row_of(authority, story)
    assert row.day == "Planned for 2 Apr 2026"
    assert "Warning" not in row.text


def test_models_of_one_question_share_a_line_and_a_filter(authority):
    ward = Ward(authority, named(lymphoma_by_both(), "a"), named(radiotherapy(), "b"))
    for model in (MCL, "mcl-mipi"):
        sheet = ward.sheet(f"?model={model}")
        assert sheet.names == ["A"]
        assert "low by eMIPI, low by MIPI-c" in sheet.rows["A"].risk
    assert ward.sheet("?model=rt-lymphopenia").names == ["B"]


def test_a_silent_model_is_nowhere(authority):
    ward = Ward(authority, named(radiotherapy(), "a"), silent=["rt-lymphopenia"])
    sheet = ward.sheet()
    assert sheet.names == []
    assert "lymphopenia" not in sheet.source
    assert ward.http.get(f"{ward.url}?model=rt-lymphopenia").status_code == 404


def test_chart_text_stays_text(authority):
    story = named(lymphoma(), "a", "<script>x</script>")
    story.stay(0, location=[{"location": {"display": "<b>Bed"}}])
    ward = Ward(authority, story)
    ward.list["title"] = "<i>West"
    sheet = ward.sheet()
    assert "<b>Bed" in sheet.rows["<script>x</script>"].patient
    assert not re.search("<script>x|<b>|<i>", sheet.source)


@pytest.mark.parametrize(
    "report",
    [
        {"conclusion": "Ki-67: 45%"},
        {"presentedForm": [inline(b"<p>Ki-67: 45%</p>", "text/html")]},
        {"conclusion": "The node is effaced. " * 2000 + "Ki-67: 45%"},
    ],
    ids=["skimmed", "converted", "long"],
)
def test_a_proposal_awaits_someone_and_counts_for_nothing(authority, report):
    story = lymphoma(ki67=None)
    story.report(PATHOLOGY, 0, None).update(report)
    ward = Ward(authority, named(story, "a"), disable=["mcl-mipi"])
    row = ward.sheet().rows["A"]
    assert row.awaiting == "Confirm: Ki-67"
    assert "cannot be stated yet" in row.risk
    assert "not been searched" not in row.risk
    assert len(ward.audited()) == 1


def test_text_that_cannot_be_read_is_not_taken_to_propose_nothing(authority):
    ward = Ward(authority, named(lymphoma(ki67=None), "a"), disable=["mcl-mipi"])
    ward.answer({"/DiagnosticReport?": (500, outcome())})
    row = ward.sheet().rows["A"]
    assert row.awaiting == "Needs: Ki-67"
    assert "have not been searched" in row.risk
    assert "Ki-67" not in row.risk


def at(*places, **fields):
    return {"location": [{"location": {"display": place}, **fields} for place in places]}


def referring(name):
    return {"location": [{"location": {"reference": f"Location/{name}"}}]}


def both(first, second):
    return {"location": first["location"] + second["location"]}


VISIT = {"class": {"code": "AMB"}}


@pytest.mark.parametrize(
    ("stays", "location"),
    [
        ([(0, None, at("7 West", "Bed 3"))], "7 West, Bed 3"),
        ([(0, None, both(at("ED", status="completed"), at("ICU", status="active")))], "ICU"),
        ([(0, None, both(at("ED", period={"end": "2026-03-11"}), at("ICU")))], "ICU"),
        ([(0, None, both(at("ICU"), at("Theatre", status="planned")))], "ICU"),
        ([(0, 3, at("ED")), (3, None, at("ICU"))], "ICU"),
        ([(0, None, at("ICU")), (-20, None, at("ED"))], "ICU"),
        ([(0, None, at("ICU")), (9, None, at("Radiology") | VISIT)], "ICU"),
        ([(-400, None, at("ICU")), (DAY, None, at("Clinic") | VISIT)], "Clinic"),
        ([(-400, None, at("ICU"))], "ICU (open since 3 Feb 2025)"),
        ([(0, None, at("ICU") | {"status": "onleave"})], "ICU (on leave)"),
        ([(0, None, at("ICU") | {"status": "unknown"})], "ICU"),
        ([(0, 3, at("ICU") | {"status": "unknown"})], "No current stay or visit"),
        ([(0, None, at("ICU") | {"status": "entered-in-error"})], "No current stay or visit"),
        ([(0, 3, at("ICU"))], "No current stay or visit"),
        ([(0, None, {})], "No location recorded"),
        ([(0, None, referring("l1"))], "Bay 2"),
        ([(0, None, referring("x"))], "Location could not be read"),
        ([(0, None, {"location": "ICU"})], "Location could not be read"),
    ],
)  # fmt: skip
def test_the_location_is_that_of_the_encounter_under_way(authority, stays, location):
    story = lymphoma()
    for start, end, fields in stays:
        story.stay(start, end, **fields)
    story.resources.append({"resourceType": "Location", "id": "l1", "name": "Bay 2"})
    assert row_of(authority, story).patient.startswith(f"A {location} MRN")


def since(authority, story, **settings):
    return row_of(authority, story, disable=["mcl-mipi"], **settings).since


FIRST_VERSION = {"meta": {"versionId": "1", "lastUpdated": NOW}}


@pytest.mark.parametrize(
    ("filed", "is_new"),
    [
        ({"issued": NOW}, True),
        (FIRST_VERSION, True),
        ({"issued": "2026-03-12T08:00:00Z"}, False),
        ({"meta": {"versionId": "3", "lastUpdated": NOW}}, False),
        ({}, False),
    ],
)
def test_a_result_is_new_when_it_is_filed_whatever_its_date(authority, filed, is_new):
    story = lymphoma(ki67=None)
    record(story, "ki67", 0, 50, **filed)
    assert since(authority, story) == (
        "Had no tier New: Ki-67 50%" if is_new else "No change found"
    )


def test_a_record_that_was_copied_in_whole_today_is_not_all_new(authority):
    story = lymphoma()
    for resource in story.resources:
        resource |= FIRST_VERSION
    assert since(authority, story) == "No change found"


def worsening(day, **filed):
    """Low on admission and on days 1-2, as in the model's worked example, and then very ill."""
    story = ebola(age=28, diagnosed=DAY - 3, stays=[(DAY - 3, None)])
    record(story, "ebola-ct", DAY - 3, 27)
    mild = {"bun": 14, "alt": 90, "ast": 180, "creatine-kinase": 400, "albumin": 3.1}
    for name, value in (mild | {"potassium": 3.9}).items():
        record(story, name, DAY - 2, value)
    for name, value in {"ebola-ct": 15, "bun": 150, "potassium": 7, "crp": 200}.items():
        record(story, name, day, value, **filed)
    return story


def test_a_tier_that_has_risen_says_from_what_and_goes_first(authority):
    ward = Ward(authority, named(lymphoma(albumin=2.8), "a"), named(worsening(DAY), "z"))
    sheet = ward.sheet()
    assert sheet.names == ["Z", "A"]
    assert sheet.rows["Z"].since.startswith("Up from low risk New: ")


@pytest.mark.parametrize(("hours_ago", "is_new"), [(1, True), (23, True), (25, False)])
def test_by_the_clock_yesterday_is_24_hours_ago(authority, hours_ago, is_new):
    """So a result of late last night is still news at the morning's handover."""
    now = datetime.now(UTC)
    story = lymphoma(diagnosed=False, ki67=None)
    story.resources[1:] = []
    story.day_zero = now.date() - timedelta(days=5)
    story.condition(("http://snomed.info/sct", "443487006"), 0)
    record(story, "albumin", (now - timedelta(hours=hours_ago)).isoformat(), 2.8)
    said = since(authority, story, as_of=None, timezone="Pacific/Auckland")
    assert said.startswith("Had no tier") == is_new


def test_an_entry_is_new_on_the_day_that_it_is_saved_or_withdrawn(authority, monkeypatch):
    ward, now = Ward(authority, named(lymphoma(ki67=None), "a"), disable=["mcl-mipi"]), time.time
    ward.launch()
    monkeypatch.setattr(time, "time", lambda: now() - 25 * 3600)
    yesterday = TODAY - timedelta(1)
    ward.follow(ward.sheet().rows["A"]).save({"ki67": "50", "ki67.date": yesterday.isoformat()})
    assert ward.sheet().rows["A"].since == "Had no tier New: Ki-67 50%"

    monkeypatch.setattr(time, "time", now)
    row = ward.sheet().rows["A"]
    assert row.since == "No change found"
    tab = ward.follow(row)
    tab.post({"entry": re.search(r'name="entry" value="(.*?)"', tab.reply.text)[1]}, "withdraw")
    assert ward.sheet().rows["A"].since == "Was high risk No longer known: Ki-67"


@pytest.mark.parametrize("status", ["corrected", "entered-in-error"])
def test_no_earlier_tier_is_made_up_for_a_result_that_was_overwritten(authority, status):
    story = lymphoma(ki67=None)
    record(story, "ki67", 0, 50, status=status, meta={"versionId": "2", "lastUpdated": NOW})
    assert re.fullmatch("Corrected or retracted: Ki-67[^:]*", since(authority, story))


@pytest.mark.parametrize(
    ("first", "then", "said"),
    [(50, 5, "Down from high risk"), (50, None, "Was high risk"), (None, 50, "Had no tier")],
)
def test_a_change_that_leaves_no_trace_in_the_record_is_known_from_the_audit_trail(
    authority, first, then, said
):
    ward = Ward(authority, named(lymphoma(ki67=first), "a"), disable=["mcl-mipi"])
    ward.sheet()
    ward.ehr.resources[:] = [*named(lymphoma(ki67=then), "a").resources, ward.list]
    assert ward.sheet().rows["A"].since.startswith(f"{said} As assessed on ")


def test_a_new_outcome_says_what_the_tier_was(authority):
    story = transplant()
    story.result(EBV_LOAD, DAY, 50_000, "[IU]/mL")
    assert since(authority, story) == "New result. Was high risk"


def test_a_diagnosis_that_was_recorded_today_is_new_on_the_list(authority):
    story = lymphoma()
    story.resources[1]["recordedDate"] = str(TODAY)
    assert since(authority, story) == "New on the list"


@pytest.mark.parametrize(("discharged", "names"), [(DAY - 1, ["A"]), (DAY - 3, [])])
def test_someone_who_has_just_left_the_list_is_shown_for_a_day(authority, discharged, names):
    story = ebola(diagnosed=DAY - 5, stays=[(DAY - 5, discharged)])
    sheet = Ward(authority, named(story, "a")).sheet()
    assert sheet.names == names
    assert all("no longer applies" in row.risk for row in sheet.rows.values())
    assert "Encounter/" not in sheet.text

"""What a hospital does to a record, none of which may change an answer."""

from copy import deepcopy
from datetime import UTC, date, datetime, timedelta, timezone
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds.assessment import assess as assessing
from cds.fhir.stories import MORNING, coded
from tests.properties.cases import CASES
from tests.properties.charting import patients
from tests.support import answer, chart_of, default_site, host_in
from tests.support.stories import (
    ALLOGENEIC,
    AML,
    AUTOLOGOUS,
    CHEMOTHERAPY,
    EBOLA,
    EBV,
    HIGH_RISK,
    MCL,
    OUT,
    RT,
    merged,
    record,
    relative,
    transplant,
)

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
few = settings(max_examples=15)

VERDICT = ("status", "tier", "firm", "borderline", "stage", "score", "score_range", "missing")
OLD_FIELDS = [
    {"status": "entered-in-error"},
    {"status": "corrected", "valueQuantity": {"value": 99, "unit": "%"}},
    {"subject": {"reference": "Patient/another"}},
    {"code": coded(CHEMOTHERAPY), "class": {"code": "AMB"}},
    {"modifierExtension": [{"url": "https://ehr.example/negated"}]},
    {"effectiveDateTime": "2019", "onsetDateTime": "2019", "performedDateTime": "2019"},
    {"birthDate": "2020-01-01", "deceasedBoolean": True, "period": "malformed"},
    {"link": [{"other": {"reference": "Patient/another"}, "type": "replaced-by"}]},
]


def verdict(found):
    return {key: found.get(key) for key in VERDICT}


@every_case
@few
@given(data=st.data())
def test_an_older_version_of_any_resource_changes_nothing(case, data):
    story = case.story(data.draw(patients(case))[1])
    before = case.answer(story)
    for resource in list(story.resources):
        resource["meta"] = {"versionId": "12", "lastUpdated": "2024-06-01T00:00:00Z"}
        for number, fields in enumerate(
            data.draw(st.lists(st.sampled_from(OLD_FIELDS), max_size=2))
        ):
            meta = {"versionId": str(8 + number), "lastUpdated": "2024-06-01T04:00:00+09:00"}
            story.resources.append(deepcopy(resource) | fields | {"meta": meta})
    story.resources = data.draw(st.permutations(story.resources))
    assert case.answer(story) == before


@pytest.mark.parametrize("case", [CASES["ebv"], CASES["aml"]], ids=["ebv", "aml"])
@settings(max_examples=30)
@given(data=st.data())
def test_another_candidates_results_change_nothing(case, data):
    known = data.draw(patients(case))[1]
    story = case.story(known)
    before = verdict(case.answer(story))
    theirs = [
        slot for slot in case.charted() if slot in ("donor-ebv", "donor-abo", "hla-mismatches")
    ]
    donor = relative(story, "donor", None)
    # The donor's results name them, as does the statement of the donor's type.
    for resource in story.resources:
        code = resource.get("code", {}).get("coding", [{}])[0].get("code")
        if code in ("donor-type", *theirs, *(case.inputs[slot].loinc for slot in theirs)) and code:
            resource["focus"] = donor
    for number in range(data.draw(st.integers(1, 3))):
        other = relative(story, f"other{number}", data.draw(st.sampled_from(["BRO", "FTH", None])))
        for slot in theirs:
            value, day = data.draw(case.inputs[slot].values), data.draw(st.integers(-90, 20))
            case.inputs[slot].chart(story, slot, value, day, focus=other)
    story.resources = data.draw(st.permutations(story.resources))
    assert verdict(case.answer(story)) == before


@every_case
@few
@given(data=st.data())
def test_a_merge_that_splits_the_record_anywhere_changes_nothing(case, data):
    story = case.story(data.draw(patients(case))[1])
    before = case.answer(story)
    clinical, in_use = story.resources[1:], story.patient
    for name in ("old", "older"):
        moved = [resource for resource in clinical if data.draw(st.booleans())]
        links = data.draw(st.sets(st.sampled_from(["replaces", "replaced-by"]), min_size=1))
        retired = merged(story, moved, links, name, in_use)
        in_use = data.draw(st.sampled_from([in_use, retired]))
    story.resources = data.draw(st.permutations(story.resources))
    assert case.answer(story) == before | {"merged": ["old", "older"]}


@pytest.mark.parametrize("model", HIGH_RISK)
@few
@given(
    hours=st.integers(-11, 14),
    minutes=st.integers(0, 4 * 24 * 60),
    host=st.sampled_from(["America/Los_Angeles", "Asia/Kolkata", "Pacific/Kiritimati"]),
)
def test_today_is_the_records_and_never_the_hosts(model, hours, minutes, host):
    story, ward = HIGH_RISK[model](), timezone(timedelta(hours=hours))
    for resource in story.resources:
        for holder in (resource, resource.get("period", {})):
            for name, text in holder.items():
                if isinstance(text, str) and text.endswith(f"{MORNING}Z"):
                    holder[name] = f"{text[:10]}T00:30:00{hours:+03}:00"
    now = datetime(2026, 3, 10, 1, tzinfo=ward) + timedelta(minutes=minutes)
    site, chart = default_site(), chart_of(story.bundle(), story.id)
    with host_in(host), patch("cds.site.datetime") as clock:
        clock.now = lambda zone=None: now.astimezone(zone)
        found = site.assess(site.models[model], chart)
    assert found == assessing.assess(site.models[model], chart, now.date())
    assert found.anchor.day == (60 + minutes) // (24 * 60)


@pytest.mark.parametrize("stamp", ["2026-03-10", "2026-03-10T07:00:00+11:00"])
def test_a_patient_admitted_this_morning_east_of_utc_has_a_card(stamp):
    story = HIGH_RISK[EBOLA](diagnosed="2026-03-10", stays=[(stamp, None)])
    del story.resources[3:]
    chart, now = chart_of(story.bundle(), story.id), datetime(2026, 3, 9, 22, tzinfo=UTC)
    found = assessing.assess(default_site().models[EBOLA], chart, now)
    assert (found.status, found.as_of, found.anchor.day) == ("incomplete", "2026-03-10", 0)


def dated(model, when, extra):
    """A story whose day 0, or another event that bears on day 0, is dated `when`."""
    story = {
        (EBV, False): lambda: transplant(on=when),
        (AML, False): lambda: transplant(on=when, mrd_flow=None),
        (MCL, False): lambda: HIGH_RISK[MCL](diagnosed=when),
        (RT, False): lambda: HIGH_RISK[RT](fractions=[when]),
        (EBOLA, False): lambda: HIGH_RISK[EBOLA](stays=[(when, None)]),
        (EBV, True): lambda: HIGH_RISK[EBV](),
        (AML, True): lambda: HIGH_RISK[AML](),
        (MCL, True): lambda: HIGH_RISK[MCL](),
        (RT, True): lambda: HIGH_RISK[RT](fractions=[0, when]),
        (EBOLA, True): lambda: HIGH_RISK[EBOLA](diagnosed=when),
    }[model, extra]()
    if extra and model in (EBV, AML, MCL):
        story.procedure({EBV: AUTOLOGOUS, AML: ALLOGENEIC, MCL: CHEMOTHERAPY}[model], when)
    return story


@pytest.mark.parametrize("model", HIGH_RISK)
@pytest.mark.parametrize("extra", [False, True])
@settings(max_examples=6)
@given(
    vague=st.sampled_from(["2026-03", "2026-02", "2026-04", "2025-12", "2026"]),
    today=st.sampled_from([2, 10, 40, 100]),
    later=st.integers(-70, 70),
)
def test_a_vague_date_gives_only_an_answer_that_each_of_its_days_gives(
    model, extra, vague, today, later
):
    def on(when):
        story = dated(model, when, extra)
        record(story, "albumin", later, 4.0)
        return answer(story, model, today)

    found, last = on(vague), transplant().date(today)
    year = (date(int(vague[:4]), 1, 1) + timedelta(day) for day in range(365))
    days = [str(day) for day in year if str(day).startswith(vague) and day <= last]
    if found["status"] == "incomplete":
        return
    for exact in map(on, days):
        assert (exact["status"] == OUT, exact.get("tier")) == (
            found["status"] == OUT,
            found.get("tier"),
        )
        assert exact.get("firm") or not found.get("firm")
        if "score" in exact:
            low, high = found.get("score_range") or [found["score"]] * 2
            assert low <= exact["score"] <= high


@pytest.mark.parametrize("model", HIGH_RISK)
@pytest.mark.parametrize("extra", [False, True])
@pytest.mark.parametrize("year", ["2019", "2025", "2026"])
def test_a_year_only_date_takes_at_most_three_assessments(model, extra, year):
    with patch.object(assessing, "Case", wraps=assessing.Case) as attempt:
        answer(dated(model, year, extra), model, 40)
    assert attempt.call_count <= 3

"""Versions, corrections, deletions and merges, and what else changes what a resource says."""

import json
from copy import deepcopy

import pytest

from cds.assessment.assess import assess
from cds.chart.bundles import read_page
from cds.exports.charts import charts_of
from cds.fhir.stories import RXNORM, SNOMED, coded, quantity
from tests.support import answer, default_site
from tests.support.stories import (
    CHEMOTHERAPY,
    EBOLA,
    EBOLA_RNA,
    MCL,
    MILD,
    NEGATIVE,
    OPEN,
    OUT,
    POSITIVE,
    ebola,
    lymphoma,
    merged,
    outcome,
    record,
    used,
)

MODIFIER = [{"url": "https://nlp.example/negated", "valueBoolean": True}]
RITUXIMAB = coded((RXNORM, "121191"))
EARLY, LATE = "2026-03-11T10:00:00Z", "2026-03-11T07:00:00-05:00"


def both_orders(story):
    yield story
    story.resources.reverse()
    yield story


def two_results(wrong, right):
    """BUN, whose highest value counts, as 170 and as 14."""
    story = ebola(**MILD | {"bun": None})
    record(story, "bun", 1, 170, **{"id": "bun"} | wrong)
    record(story, "bun", 1, 14, **{"id": "bun"} | right)
    return story


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"meta": {"versionId": "9"}}, {"meta": {"versionId": "10"}}),
        ({"meta": {"lastUpdated": EARLY}}, {"meta": {"lastUpdated": LATE}}),
        ({"meta": {"versionId": "1"}, "status": "entered-in-error"}, {"meta": {"versionId": "2"}}),
        ({"meta": {"versionId": "1"}, "valueQuantity": 5}, {"meta": {"versionId": "2"}}),
        ({"status": "preliminary"}, {}),
        ({}, {"status": "amended"}),
    ],
)
def test_only_the_latest_version_counts(old, new):
    for story in both_orders(two_results(old, new)):
        assert used(story, EBOLA, "bun@days-1-2") == 14
        assert "gaps" not in answer(story, EBOLA, 10)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({}, {}),
        ({"meta": {"versionId": "1"}}, {}),
        (
            {"meta": {"versionId": "1", "lastUpdated": LATE}},
            {"meta": {"versionId": "2", "lastUpdated": EARLY}},
        ),
    ],
)
def test_versions_that_cannot_be_ordered_conflict(one, other):
    for story in both_orders(two_results(one, other)):
        found = answer(story, EBOLA, 10)
        assert found["narrowed"]["bun@days-1-2"]["text"] == "14 or 170 mg/dL"
        assert "versions that disagree" in found["gaps"][0]


def identified(value, **fields):
    return {"identifier": [{"system": "https://lab.example", "value": value}]} | fields


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (identified("7"), identified("7", status="corrected"), 14),
        (identified("7"), identified("8", status="corrected"), 170),
        (identified("7"), identified("7"), 170),
        (identified("7", status="preliminary"), identified("7"), 14),
        (
            identified("7", status="corrected", issued=EARLY),
            identified("7", status="corrected", issued=LATE),
            14,
        ),
        (identified("7", status="corrected"), identified("7", status="corrected"), None),
    ],
)
def test_a_corrected_result_replaces_one_with_its_identifier(old, new, expected):
    for story in both_orders(two_results(old, new | {"id": "again"})):
        assert used(story, EBOLA, "bun@days-1-2") == expected


def test_a_correction_spares_other_tests_and_samples_of_the_same_order():
    story = two_results(identified("7"), identified("7", status="corrected", id="again"))
    record(story, "bun", 2, 30, **identified("7"))
    record(story, "alt", 1, 500, **identified("7"))
    assert (used(story, EBOLA, "bun@days-1-2"), used(story, EBOLA, "alt@days-1-2")) == (30, 500)


def test_a_result_that_was_moved_to_another_patient_is_gone():
    moved = {"meta": {"versionId": "2"}, "subject": {"reference": "Patient/other"}}
    for story in both_orders(two_results({"meta": {"versionId": "1"}}, moved)):
        assert used(story, EBOLA, "bun@days-1-2") is None


def test_two_patients_resources_may_share_an_id():
    other = {"subject": {"reference": "Patient/other"}, "meta": {"lastUpdated": LATE}}
    story = two_results({"meta": {"lastUpdated": EARLY}}, other)
    assert used(story, EBOLA, "bun@days-1-2") == 170


@pytest.mark.parametrize(
    ("alive", "dead", "expected", "has_gap"),
    [("1", "2", OUT, False), ("2", "1", "low", False), ("1", "1", "low", True)],
)
def test_a_patients_versions_are_ordered_too(alive, dead, expected, has_gap):
    story = lymphoma()
    story.resources.append(story.patient | {"deceasedBoolean": True, "meta": {"versionId": dead}})
    story.patient["meta"] = {"versionId": alive}
    for _ in both_orders(story):
        assert (outcome(story, MCL), "gaps" in answer(story, MCL, 10)) == (expected, has_gap)


def assessed(*bundles, ids=("p",)):
    site, pages = default_site(), [read_page(json.dumps(b).encode()) for b in bundles]
    charts = charts_of(pages, ids, site.terminology)
    return [assess(site.models[MCL], chart, lymphoma().date(10)) for chart in charts]


@pytest.mark.parametrize(
    ("url", "response", "expected"),
    [
        ("Condition/p-1", None, None),
        ("https://ehr.example/fhir/Condition/p-1/_history/3", {"etag": 'W/"3"'}, None),
        ("Condition/p-1", {"etag": 'W/"1"'}, "low"),
        ("Observation/p-1", None, "low"),
    ],
)
def test_a_deletion_applies_unless_the_resource_was_made_again(url, response, expected):
    story = lymphoma()
    story.resources[1]["meta"] = {"versionId": "2"}
    entry = {"request": {"method": "DELETE", "url": url}, "response": response}
    deleted = {"resourceType": "Bundle", "type": "history", "entry": [entry]}
    for bundles in ((story.bundle(), deleted), (deleted, story.bundle())):
        assert [found.tier for found in assessed(*bundles)] == [expected]


@pytest.mark.parametrize("links", [("replaces",), ("replaced-by",), ("replaces", "replaced-by")])
def test_merged_records_are_assessed_once_as_the_one_in_use(links):
    story = lymphoma()
    merged(story, story.resources[1:4], links)
    (found,) = assessed(story.bundle(), ids=("old", "p"))
    assert (found.patient, found.merged, found.tier) == ("p", ["old"], "low")


def test_records_that_only_see_each_other_are_not_merged():
    story = lymphoma()
    merged(story, story.resources[1:2], ())
    story.patient["link"] = [{"other": {"reference": "Patient/old"}, "type": "seealso"}]
    assert outcome(story, MCL) == OUT


@pytest.mark.parametrize("other", ["Patient/absent", None])
def test_a_retired_record_is_never_scored_by_itself(other):
    story = lymphoma()
    story.patient["link"] = [{"other": {"reference": other}, "type": "replaced-by"}]
    found = answer(story, MCL, 10)
    assert "tier" not in found
    assert "merged" in found["gaps"][0]


@pytest.mark.parametrize("position", [0, 1, 2])
def test_a_resource_with_a_modifier_extension_is_a_gap(position):
    story = lymphoma()
    story.resources[position]["modifierExtension"] = MODIFIER
    found = answer(story, MCL, 10)
    assert "tier" not in found
    assert "modifierExtension" in found["gaps"][0]


def test_a_modifier_extension_on_what_no_model_reads_changes_nothing():
    story = lymphoma()
    story.condition((SNOMED, "363354003"), 0, modifierExtension=MODIFIER)
    story.resources[2]["modifierExtension"] = []
    assert answer(story, MCL, 10) == answer(lymphoma(), MCL, 10)


def made_of(name, *references):
    ingredients = [{"itemReference": {"reference": reference}} for reference in references]
    return {"resourceType": "Medication", "id": name, "ingredient": ingredients}


def drug(kind):
    return {"resourceType": kind, "id": "drug", "code": RITUXIMAB}


@pytest.mark.parametrize(
    ("inside", "beside", "target"),
    [
        ([], [made_of("bag", "Medication/drug"), drug("Medication")], "Medication/bag"),
        ([], [made_of("bag", "Substance/drug"), drug("Substance")], "Medication/bag"),
        ([made_of("bag", "#drug"), drug("Medication")], [], "#bag"),
        ([], [made_of("bag", "#drug") | {"contained": [drug("Substance")]}], "Medication/bag"),
        (
            [made_of("bag", "Medication/vial")],
            [made_of("vial", "Medication/vial", "Medication/drug"), drug("Medication")],
            "#bag",
        ),
    ],
)
def test_a_compounded_drug_is_followed_to_its_ingredients(inside, beside, target):
    story = lymphoma(platelets=None)
    record(story, "platelets", 8, 60)
    reference = {"medicationCodeableConcept": None, "medicationReference": {"reference": target}}
    story.given(CHEMOTHERAPY, 2, contained=inside, **reference)
    story.resources += deepcopy(beside)
    for _ in both_orders(story):
        found = answer(story, MCL, 10)
        assert (found["missing"], found.get("gaps")) == (["platelets"], None)


@pytest.mark.parametrize("holder", ["Observation", "DiagnosticReport"])
@pytest.mark.parametrize(("status", "expected"), [("final", 3.0), ("entered-in-error", None)])
def test_a_contained_result_takes_its_holders_patient_and_time(holder, status, expected):
    story = lymphoma(albumin=None)
    result = record(story, "albumin", None, 3.0, subject=None, id="a")
    story.resources.remove(result)
    fields = {"status": status, "effectiveDateTime": story.time(0), "contained": [result]}
    story.add(holder, fields, {"id": "panel"})
    assert used(story, MCL, "albumin") == expected
    if expected:
        assert answer(story, MCL, 10)["inputs"]["albumin"]["sources"] == [f"{holder}/panel#a"]


def top(limit, **fields):
    return {"high": quantity(limit, "U/L")} | fields


def aged(low, high):
    return {"age": {"low": quantity(low, "a"), "high": quantity(high, "a")}}


MEN, WOMEN = ({"appliesTo": [coded((SNOMED, code))]} for code in ("248153007", "248152002"))
GENDER = "http://hl7.org/fhir/administrative-gender"
NORMAL = [coded(("http://terminology.hl7.org/CodeSystem/v3-ObservationInterpretation", "N"))]


@pytest.mark.parametrize(
    ("ranges", "flag", "expected"),
    [
        ([top(120, text=">120")], NORMAL, "low"),
        ([top(120, text=">120")], None, OPEN),
        ([top(120, text="120-250")], NORMAL, "low"),
        ([top(120, low=quantity(250, "U/L"))], NORMAL, "low"),
        ([top(190, text="120-190")], NORMAL, "intermediate"),
        ([top(190, text="<3.17 ukat/L")], None, "intermediate"),
        ([top(190, text="see the handbook")], None, "intermediate"),
        ([top(190, **WOMEN), top(225, **MEN)], None, "low"),
        ([top(190), top(225, **MEN)], None, "low"),
        ([top(190, appliesTo=[coded((GENDER, "female"))]), top(225, **MEN)], None, "low"),
        ([top(400, **aged(0, 17)), top(190, **aged(18, 60))], None, "intermediate"),
        ([top(400, **aged(0, 17))], None, OPEN),
        ([top(190), top(225, appliesTo=[{"text": "Athletes"}])], None, OPEN),
    ],
)
def test_the_reference_range_is_the_patients_own_and_agrees_with_itself(ranges, flag, expected):
    story = lymphoma(ldh=None)
    record(story, "ldh", 0, 200, referenceRange=ranges, interpretation=flag)
    assert outcome(story, MCL) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("25-40%", OPEN), ("10 - 20 %", "low"), ("30%\u201340%", "high"), ("40 to 50%", "high")],
)
def test_a_written_range_is_an_interval(text, expected):
    story = lymphoma(ki67=None)
    record(story, "ki67", 0, None, valueString=text)
    assert (outcome(story, MCL), "rejected" in answer(story, MCL, 10)) == (expected, False)


def test_a_correction_that_drops_a_component_drops_its_value():
    story, ct = (
        ebola(),
        {"code": coded(("urn:riskhooks:input", "ebola-ct")), "valueQuantity": {"value": 13}},
    )
    story.result(EBOLA_RNA, 1, POSITIVE, component=[ct], **identified("7"))
    assert outcome(story, EBOLA) == "high"
    story.result(EBOLA_RNA, 1, NEGATIVE, **identified("7", status="corrected"))
    assert (outcome(story, EBOLA), "negative" in answer(story, EBOLA, 10)["lead"]) == (OPEN, True)

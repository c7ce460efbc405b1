"""What was withheld or malformed is said whenever it could have changed the answer."""

import json

import pytest

from cds.chart.bundles import read_page
from cds.chart.chart import Chart
from tests.support import default_site
from tests.support.ehr import epic_issue, outcome, withheld
from tests.support.hooks import is_unreadable
from tests.support.stories import AML, MANTLE_CELL, MCL, lymphoma, record, transplant

WITHHOLDING = [
    withheld("Condition - Encounter Diagnosis"),
    withheld("Condition - Medical History"),
    withheld("Condition - Incidental Finding"),
    epic_issue("59204"),
    *(outcome("warning", code) for code in ("suppressed", "incomplete", "forbidden", "too-costly")),
]
BENIGN = [
    epic_issue("4101"),  # Epic warns when a search finds nothing.
    epic_issue("4119"),
    epic_issue("4119", "incomplete"),
    outcome("information", "informational"),
    withheld("Condition - Dental Finding"),
    withheld("Condition - Genomics"),
    withheld("Observation - SDOH Assessments"),
    withheld("Observation - Periodontal"),
]


@pytest.mark.parametrize("notice", WITHHOLDING + BENIGN)
def test_notices_among_results(read, notice):
    covered, uncovered = lymphoma(), lymphoma(diagnosed=False)
    covered.resources.append(notice)
    uncovered.resources.append(notice)
    found = read(covered)
    assert (found["tier"], "gaps" in found) == ("low", notice in WITHHOLDING)
    assert read(uncovered) == ("unread" if notice in WITHHOLDING else "silence")


def test_a_notice_covers_only_its_own_search_and_the_card_names_it(service):
    story = lymphoma(diagnosed=False)
    notice = {"resourceType": "Bundle", "total": 0, "entry": [{"resource": WITHHOLDING[0]}]}
    prefetch = service.prefetch(story, MCL)
    assert service.cards("p", MCL, prefetch=prefetch | {"procedures": notice}) == []
    (card,) = service.cards("p", MCL, prefetch=prefetch | {"conditions": notice})
    assert is_unreadable(card)
    assert "Encounter Diagnosis" in card["detail"]
    (card,) = service.cards(
        "p", MCL, prefetch=service.prefetch(lymphoma(), MCL) | {"procedures": notice}
    )
    assert "could have changed the answer" in card["detail"]


def test_a_gap_is_said_even_once_an_incomplete_card_would_have_stopped(service):
    prefetch = service.prefetch(lymphoma(diagnosed=-200), MCL)
    assert service.cards("p", MCL, prefetch=prefetch) == []
    for key in [key for key in prefetch if key.startswith("results")]:
        prefetch[key] = {"resourceType": "Bundle", "entry": [{"resource": WITHHOLDING[4]}]}
    (card,) = service.cards("p", MCL, prefetch=prefetch)
    assert is_unreadable(card)


REFINED = [
    {"url": "x/histology-morphology-behavior", "valueCodeableConcept": {"coding": [{"code": "x"}]}}
]


@pytest.mark.parametrize(
    "damage",
    [
        {"code": "mantle cell lymphoma"},
        {"code": {"coding": {"code": MANTLE_CELL[1]}}},
        {"code": 7, "extension": REFINED},
        {"onsetDateTime": 2026},
        {"subject": "Patient/p"},
        {"subject": {"reference": "Patient/"}},
        {"subject": {"reference": "urn:uuid:nobody"}},
        {"verificationStatus": ["confirmed"]},
    ],
)
def test_a_damaged_diagnosis_or_procedure_is_never_silence(read, damage):
    story = lymphoma()
    story.resources[1].update(damage)
    assert read(story) == "unread"
    if damage.keys() <= {"code", "subject", "extension"}:
        story = transplant()
        story.resources[2].update(damage)
        assert read(story, AML) == "unread"


def test_a_birth_date_in_a_local_format_is_named_not_guessed(read):
    story = lymphoma()
    story.patient["birthDate"] = "01/02/1966"
    found = read(story)
    assert found["missing"] == ["age"]
    assert "birthDate" in found["gaps"][0]


def test_a_damaged_entry_that_could_be_a_later_transplant(read):
    story = transplant(on=-1200)
    assert read(story, AML) == "silence"
    story.procedure(MANTLE_CELL, 0)["code"] = "transplant"
    assert read(story, AML) == "unread"


@pytest.mark.parametrize(
    "damage",
    [
        {"code": {"text": "Asthma"}, "onsetDateTime": 2026},
        {"onsetDateTime": 2026, "verificationStatus": "refuted"},
    ],
)
def test_damage_that_could_not_matter_stays_quiet(read, damage):
    story = lymphoma()
    story.resources[1].update(damage)
    assert read(story) == "silence"


@pytest.mark.parametrize(
    "damage", [{"valueQuantity": [2.5]}, {"code": {"text": "Labs"}, "component": 1}]
)
def test_a_damaged_result_leaves_the_tier_and_is_named(read, damage):
    story = lymphoma()
    record(story, "albumin", 0, 2.5, id="broken").update(damage)
    found = read(story)
    assert found["tier"] == "low"
    assert "Observation/broken" in found["gaps"][0]


@pytest.mark.parametrize(
    "conditions",
    [
        {"entry": [{"fullUrl": "Condition/1"}]},
        {"entry": [{"response": {"status": "403"}}]},
        {"entry": [None]},
        *({"entry": [{"resource": {"resourceType": t}}]} for t in ("CONDITION", "Condition ")),
        {"entry": [{"resource": {"id": "1"}}]},
        {"entry": [{"resource": {"resourceType": "Encounter"}}]},
        {"total": 1, "entry": [{"resource": BENIGN[1]}]},
        {"total": "1"},
        {"link": [{"relation": "next", "url": "Condition?page=2"}]},
    ],
)
def test_a_search_that_only_looks_empty(service, conditions):
    prefetch = service.prefetch(lymphoma(), MCL)
    prefetch["conditions"] = {"resourceType": "Bundle"} | conditions
    (card,) = service.cards("p", MCL, prefetch=prefetch)
    assert is_unreadable(card)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("dead_copy_is_malformed", [True, False])
def test_order_does_not_settle_a_death_that_one_copy_disputes(order, dead_copy_is_malformed):
    alive = {"resourceType": "Patient", "id": "p", "gender": "female"}
    dead = alive | {"deceasedBoolean": True}
    (dead if dead_copy_is_malformed else alive)["identifier"] = 7
    chart = Chart(default_site().terminology, "p")
    for copy in [alive, dead][::order]:
        chart.add([(read_page(json.dumps(copy).encode()), None)])
    assert (chart.patient.gender, chart.patient.deceased_boolean) == ("female", None)
    assert {gap.text for gap in chart.gaps} == {
        "Patient/p was read in part: its identifier is malformed.",
        "Patient/p has versions that disagree, and nothing shows which is the latest.",
    }

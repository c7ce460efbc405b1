"""What a clinician has entered is used by later assessments, for that episode and EHR alone."""

import json
import time
from uuid import uuid4

import pytest
from fhir.resources.R4B.observation import Observation

from cds.assessment.episodes import episode_of
from cds.chart.entries import Entry, as_observation
from cds.fhir.stories import LOINC, SNOMED
from cds.store.clinician_entries import note_copy, save_entries, saved_entries
from cds.store.retention import purge
from tests.support import assessment
from tests.support.hooks import TODAY, Service, assessments, demo, is_unreadable
from tests.support.processes import cds

AUTHOR = "Practitioner/u1"


@pytest.fixture
def service(database):
    return Service(database=database, as_of=TODAY)


def enter(service, story, model, name, value, day=0, ehr="default", withdraw=(), **fields):
    current = assessment(story, model, (TODAY - story.day_zero).days)
    episode = episode_of(service.site.models[model], current)
    entry = Entry(
        str(uuid4()), name, value, str(story.date(day)), episode, AUTHOR, time.time(), **fields
    )
    save_entries(service.runtime.store, service.visit(story.id, AUTHOR, ehr), [entry], withdraw)
    return entry


def seen(service, story, model):
    return assessments(service.cards_for(story, model)).get(model)


def test_an_entry_completes_the_card_and_says_whose_it_is(service):
    story = demo("transplant-incomplete")
    entry = enter(service, story, "aml-relapse", "eln-risk", "adverse")
    (card,) = service.cards_for(story, "aml-relapse")
    found = assessments([card])["aml-relapse"]
    assert (found["status"], found["tier"]) == ("scored", "high")
    assert found["inputs"]["eln-risk"]["sources"] == [f"Entry/{entry.id}"]
    assert found["inputs"]["eln-risk"]["derived"] == f"entered by {AUTHOR}"
    assert "Adverse (entered by a clinician)" in card["detail"]


def test_an_entry_beats_the_record_in_both_transplant_models_until_withdrawn(service):
    story = demo("transplant-high")
    entry = enter(service, story, "aml-relapse", "donor-type", "unrelated", day=30)
    assert service.cards_for(story) == []
    corrected = enter(service, story, "aml-relapse", "remission-status", "cr2", withdraw=[entry.id])
    assert seen(service, story, "ebv-reactivation")["inputs"]["remission-status"]["value"] == "cr2"
    history = saved_entries(service.runtime.store, ["default"], story.id)
    assert [(e.id, e.withdrawn_by) for e in history] == [(entry.id, AUTHOR), (corrected.id, None)]


def test_a_fact_entered_for_one_transplant_is_not_used_for_the_next(service):
    story = demo("transplant-incomplete")
    enter(service, story, "aml-relapse", "eln-risk", "adverse")
    story.procedure((SNOMED, "425843001"), 25)
    assert "eln-risk" in seen(service, story, "aml-relapse")["missing"]


def test_facts_entered_before_the_date_stay_once_it_is_entered(service):
    story = demo("transplant-high")
    del story.resources[2]
    story.condition(("http://hl7.org/fhir/sid/icd-10-cm", "Z94.84"), 20)
    enter(service, story, "aml-relapse", "eln-risk", "intermediate", day=41)
    enter(service, story, "aml-relapse", "transplant-date", str(story.day_zero), day=41)
    found = seen(service, story, "aml-relapse")
    assert (found["anchor"]["day"], found["inputs"]["eln-risk"]["value"]) == (41, "intermediate")


@pytest.mark.parametrize(("day", "tier"), [(-60, "high"), (-61, None)])
def test_an_entered_result_obeys_its_window(service, day, tier):
    story = demo("lymphoma-incomplete")
    enter(service, story, "mcl-emipi", "ki67", 40.0, day, unit="%")
    assert seen(service, story, "mcl-emipi").get("tier") == tier


def test_an_entry_settles_a_result_of_the_same_day(service):
    story = demo("lymphoma-low")
    story.result((LOINC, "2532-0"), 1, 400, "U/L")
    assert seen(service, story, "mcl-emipi")["missing"] == ["ldh"]
    enter(service, story, "mcl-emipi", "ldh", 400.0, 1, unit="U/L", upper_limit=250.0)
    assert seen(service, story, "mcl-emipi")["tier"] == "intermediate"


def test_another_ehrs_entry_is_not_used_and_an_open_server_uses_none(service, database):
    story = demo("transplant-incomplete")
    enter(service, story, "aml-relapse", "eln-risk", "adverse", ehr="south")
    assert seen(service, story, "aml-relapse")["status"] == "incomplete"
    enter(service, story, "aml-relapse", "eln-risk", "adverse")
    exposed = Service(database=database, as_of=TODAY, host="0.0.0.0")
    assert seen(exposed, story, "aml-relapse")["status"] == "incomplete"


@pytest.mark.parametrize("known_by", ["identifier", "address"])
def test_the_ehrs_copy_of_a_withdrawn_entry_does_not_count(service, known_by):
    story, store = demo("transplant-incomplete"), service.runtime.store
    entry, visit = (
        enter(service, story, "aml-relapse", "eln-risk", "adverse"),
        service.visit(story.id),
    )
    copy = as_observation(entry, service.site.terminology.concepts["eln-risk"], story.id) | {
        "id": "c1"
    }
    Observation.model_validate(copy)
    story.resources.append(copy)
    if known_by == "address":
        del copy["identifier"]
        note_copy(store, visit, entry.id, "Observation/c1")
    save_entries(store, visit, [], [entry.id])
    assert seen(service, story, "aml-relapse")["status"] == "incomplete"


def test_without_entries_a_covered_patient_gets_no_tier_and_others_no_card(service):
    with service.runtime.store.writing() as connection:
        connection.exec_driver_sql("DROP TABLE entries")
    (card,) = service.cards_for(demo("transplant-high"))
    assert is_unreadable(card)
    assert service.cards_for(demo("not-covered")) == []


def test_score_uses_entries_when_it_is_given_the_store(service, database, tmp_path):
    story = demo("lymphoma-incomplete")
    enter(service, story, "mcl-emipi", "ki67", 40.0, unit="%")
    purge(service.runtime.store, days=0)
    (tmp_path / "p.json").write_text(json.dumps(story.bundle()))
    printed = cds(
        "score", tmp_path / "p.json", "--json", "--as-of", TODAY, "--database", database
    ).stdout
    assert next(a for a in json.loads(printed) if a["model"] == "mcl-emipi")["tier"] == "high"

"""Versions, deletions, merges and references in an export, and what is reported of them."""

import json
import time
import tracemalloc

import pytest

from cds.assessment.episodes import episode_of
from cds.chart.entries import Entry
from cds.chart.resources import Reference
from cds.fhir.stories import LOINC
from cds.settings import Settings
from cds.store.audit import Visit
from cds.store.clinician_entries import save_entries
from cds.store.database import Store, store_url
from cds.store.server_keys import ServerKeys
from cds.study.cohort.members import load_cohort
from tests.screening import (
    agreed,
    bundle,
    cohort_of,
    deletion,
    export_of,
    link,
    screen,
    tiers,
    version,
)
from tests.support import assessment, default_site
from tests.support.hooks import TODAY, demo
from tests.support.processes import cds
from tests.support.stories import EBOLA_RNA, POSITIVE


def diagnosis(story):
    return next(r for r in story.resources if r["resourceType"] == "Condition")


def subject(patient_id):
    return {"reference": f"Patient/{patient_id}"}


def retired(story, patient_id="old"):
    return story.patient | {"id": patient_id, "link": [link("replaced-by", story.id)]}


def test_a_corrected_birth_date_is_not_another_patient(tmp_path):
    story = demo("lymphoma-high")
    patients = [version(story.patient, 2), version(story.patient, 1, birthDate="1901-01-01")]
    export = export_of(tmp_path, a_ndjson=patients, b_ndjson=story.resources[1:])
    assert (tiers(export), cohort_of(export).gaps) == ({story.id: "high"}, [])


def test_a_diagnosis_that_was_moved_to_another_patient(tmp_path):
    story, other = demo("lymphoma-high"), demo("not-covered")
    diagnosis(story)["meta"] = {"versionId": "1"}
    moved = version(diagnosis(story), 2, subject=subject(other.id), code={"text": "Gout"})
    export = export_of(tmp_path, a_ndjson=story.resources, b_ndjson=[*other.resources, moved])
    assert (tiers(export), cohort_of(export).gaps) == ({}, [])


@pytest.mark.parametrize("has_patient", [True, False])
def test_a_deleted_patient_is_no_fault(tmp_path, has_patient):
    story, other = demo("lymphoma-high"), demo("lymphoma-low")
    lines = [*story.resources[not has_patient :], *other.resources, deletion(story.patient)]
    export = export_of(tmp_path, a_ndjson=lines)
    cohort = cohort_of(export)
    assert (tiers(export), cohort.gaps, cohort.roster.everyone) == (
        {other.id: "low"},
        [],
        {other.id},
    )


def test_a_deleted_diagnosis_of_an_absent_patient_is_no_fault(tmp_path):
    story, other = demo("lymphoma-high"), demo("not-covered")
    lines = [*story.resources[1:], *other.resources, deletion(diagnosis(story))]
    assert cohort_of(export_of(tmp_path, a_ndjson=lines)).gaps == []


def test_a_retired_record_whose_replacement_is_absent_is_reported(tmp_path):
    story = demo("lymphoma-high")
    story.patient["link"] = [link("replaced-by", "elsewhere")]
    export = export_of(tmp_path, a_ndjson=story.resources)
    found = screen(tmp_path, export)
    assert (found.status, found.text, tiers(export)) == (3, "", {})
    assert f"the record in use is absent or unknown (Patient/{story.id})" in found.report
    assert story.id not in found.stderr


def test_merged_records_may_share_the_identifier_that_names_them(tmp_path):
    story = demo("lymphoma-high")
    story.patient["identifier"] = [{"system": "urn:mrn", "value": "7"}]
    for resource in story.resources[1:]:
        resource["subject"] = {"identifier": story.patient["identifier"][0]}
    export = export_of(tmp_path, a_ndjson=[*story.resources, retired(story)])
    assert (tiers(export), cohort_of(export).gaps) == ({story.id: "high"}, [])


def test_an_identifier_that_two_people_share_gives_neither_the_result(tmp_path):
    story, other = demo("lymphoma-low"), demo("not-covered")
    mrn = {"system": "urn:mrn", "value": "7"}
    story.patient["identifier"] = other.patient["identifier"] = [mrn]
    story.result((LOINC, "1751-7"), 0, 2.0, "g/dL", subject={"identifier": mrn})
    export = export_of(tmp_path, a_ndjson=other.resources + story.resources)
    found = agreed(export)[story.id, "mcl-emipi"]
    assert "whose it is" in found.gaps[0]


def test_two_bundles_may_use_one_urn_for_their_own_patients(tmp_path):
    files = {}
    for name in ("high", "low"):
        story = demo(f"lymphoma-{name}")
        for resource in story.resources[1:]:
            resource["subject"] = {"reference": "urn:uuid:1"}
        files[f"{name}_json"] = [bundle(*story.resources)]
        files[f"{name}_json"][0]["entry"][0]["fullUrl"] = "urn:uuid:1"
    assert list(tiers(export_of(tmp_path, **files)).values()) == ["high", "low"]


def test_a_great_many_results_with_no_owner_are_one_gap(tmp_path):
    story = demo("lymphoma-high")
    for _ in range(60):
        story.result((LOINC, "1751-7"), 0, 4.5, "g/dL", subject=None)
    found = agreed(export_of(tmp_path, a_ndjson=story.resources))[story.id, "mcl-emipi"]
    assert list(found.gaps) == ["60 records that may be this patient's were not used."]


@pytest.mark.parametrize("form", ["{0}/{1}", "https://ehr.example/r4/{0}/{1}", "urn:uuid:{1}"])
@pytest.mark.parametrize("is_owned", [True, False])
def test_relatives_and_specimens_reach_the_chart(tmp_path, form, is_owned):
    story, name = demo("transplant-high"), "0b1f6c1e-0000-4000-8000-00000000000"
    owner = subject(story.id) if is_owned else None
    donor = {"resourceType": "RelatedPerson", "id": f"{name}1", "patient": owner}
    specimen = {"resourceType": "Specimen", "id": f"{name}2", "subject": owner}
    focus, sample = ({"reference": form.format(*r.values())} for r in (donor, specimen))
    story.result((LOINC, "1751-7"), 0, 4.5, "g/dL", focus=[focus], specimen=sample)
    (chart,) = cohort_of(export_of(tmp_path, a_ndjson=[donor, specimen, *story.resources]))
    addresses = [
        chart.address_of(r) for r in map(Reference, [focus["reference"], sample["reference"]])
    ]
    assert list(chart.look_up(addresses)) == [f"RelatedPerson/{name}1", f"Specimen/{name}2"]


def ebola_by_its_result_alone():
    story = demo("ebola-high")
    story.resources = [r for r in story.resources if r["resourceType"] != "Condition"]
    story.result(EBOLA_RNA, 0, POSITIVE)
    return story, [r for r in story.resources if r["resourceType"] == "Observation"]


@pytest.mark.parametrize("holder", ["DiagnosticReport", "Observation"])
def test_a_qualifying_result_that_is_only_contained(tmp_path, holder):
    story, results = ebola_by_its_result_alone()
    story.resources = [r for r in story.resources if r not in results]
    story.add(holder, {"status": "final", "contained": results}, {})
    export = export_of(tmp_path, a_ndjson=story.resources)
    assert tiers(export, "ebola-mortality") == {story.id: "high"}


def test_a_qualifying_result_with_a_modifier_is_reported(tmp_path):
    story, results = ebola_by_its_result_alone()
    for result in results:
        result["modifierExtension"] = [{"url": "urn:example:doubt"}]
    found = screen(tmp_path, export_of(tmp_path, a_ndjson=story.resources))
    assert (found.status, found.text) == (3, "")
    assert f"Patient/{story.id}: ebola-mortality" in found.report


def test_no_record_is_kept_for_the_sake_of_an_undecoded_field(tmp_path):
    story, size = demo("lymphoma-high"), 2**20
    story.result((LOINC, "0000-0"), 0, None, component=[{"interpretation": [{"text": "High"}]}])
    lines = [version(r, 1, text={"div": "x" * size}) for r in story.resources]
    export = export_of(tmp_path, a_ndjson=lines)
    default_site()
    tracemalloc.start()
    try:
        cohort = cohort_of(export)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert cohort.ids == [story.id]
    assert held < size


def test_entries_saved_under_a_retired_id_apply_oldest_first(tmp_path):
    story, url = demo("transplant-incomplete"), f"sqlite:///{tmp_path}/store.db"
    export = export_of(tmp_path, a_ndjson=[*story.resources, retired(story)])
    current = assessment(story, "aml-relapse", (TODAY - story.day_zero).days)
    episode = episode_of(default_site().models["aml-relapse"], current)
    settings = Settings(database=url)
    for ago, patient, risk in ((9, story.id, "favorable"), (1, "old", "adverse")):
        entry = Entry(risk, "eln-risk", risk, str(story.day_zero), episode, "u", time.time() - ago)
        save_entries(
            Store(store_url(settings)),
            Visit("default", ServerKeys("default"), patient, "u"),
            [entry],
        )
    screened = screen(tmp_path, export, "--database", url).rows[0]
    done = cds("score", export / "a.ndjson", "--database", url, "--as-of", TODAY, "--json")
    assert screened in json.loads(done.stdout)
    assert (screened["patient"], screened["inputs"]["eln-risk"]["value"]) == (story.id, "adverse")


@pytest.mark.parametrize(
    ("rows", "outcomes", "repeats", "left_out"),
    [
        ("old,1", [True], 0, []),
        ("old,1\n{id},1", [True], 1, []),
        ("old,1\n{id},0", [], 0, ["conflicting"]),
    ],
)
def test_outcomes_under_a_retired_id_are_the_persons(tmp_path, rows, outcomes, repeats, left_out):
    story, site = demo("lymphoma-high"), default_site()
    export = export_of(tmp_path, a_ndjson=[*story.resources, retired(story)])
    table = tmp_path / "outcomes.csv"
    table.write_text(f"patient,outcome\n{rows.format(id=story.id)}\n")
    cohort = load_cohort(site, site.models["mcl-emipi"], export, table)
    assert [(p.id, p.outcome) for p in cohort.patients] == [(story.id, o) for o in outcomes]
    assert (cohort.repeats, [e.kind for e in cohort.exclusions]) == (repeats, left_out)


def test_mappings_gaps_counts_people_and_not_their_ids(tmp_path):
    story, gone = demo("lymphoma-high"), demo("lymphoma-low")
    diagnosis(story)["subject"] = subject("old")
    lines = [*story.resources, retired(story), *gone.resources, deletion(gone.patient)]
    done = cds("mappings", "gaps", export_of(tmp_path, a_ndjson=lines), "--as-of", TODAY)
    assert "Patients: 1." in done.stdout
    assert "Not assessed" not in done.stdout

"""`score`, `screen`, `validate` and an upload read the same records in the same way.

That holds however the records are split over files, ordered and packaged.
"""

import gzip
import json
import random
from itertools import permutations

import pytest

import cds
from cds.demo.uploads import read_upload
from cds.fhir.stories import LOINC
from cds.study.cohort.cohort_records import read_records
from tests.screening import (
    binary,
    bundle,
    cohort_of,
    deletion,
    export_of,
    ndjson,
    version,
)
from tests.screening.histories import compounded, resources_of, split, stories, with_history
from tests.support import default_site
from tests.support.hooks import TODAY, demo

MCL = "mcl-emipi"
# An upload gets new ids, so only the fields that hold none can be compared with it.
WITHOUT_IDS = ("status", "tier", "firm", "score", "score_range", "stage", "missing", "gaps")


def covered(charts):
    found = (a for chart in charts for a in cds.assess_all(default_site(), chart, as_of=TODAY))
    kept = (a for a in found if a.status != "not-applicable")
    return {(a.patient, a.model): json.loads(cds.to_json(a)) for a in kept}


def from_files(export):
    """The assessments, which `score`, `screen` and `validate` must all give."""
    site = default_site()
    charts = list(cds.read_charts(site, *sorted(export.iterdir())))
    scored = covered(charts)
    assert covered(cohort_of(export)) == scored
    studied = read_records(site.models[MCL], export, [chart.patient_id for chart in charts])
    assert covered(record.chart for record in studied.wanted) == scored
    return scored


def from_upload(doctor, content, patients):
    assert not doctor.upload(content).alert
    links = [a["href"] for a in doctor.open().page.select(".people a") if "/upload" in a["href"]]
    own = {link.rpartition("/")[2].partition("-")[2]: link for link in links}
    return {
        (patient, found["model"]): found
        for patient in own.keys() & patients
        for card in doctor.open(own[patient]).message("response")["cards"]
        for found in assessments_on(card["extension"])
        if found["status"] != "not-applicable"
    }


def assessments_on(extension):
    return extension.get("riskhooks.assessments") or [extension["riskhooks.assessment"]]


def without_ids(assessments):
    return {key: [found.get(name) for name in WITHOUT_IDS] for key, found in assessments.items()}


def shuffled_parts(rng, resources):
    """Up to five lists of lines, each holding resources, one Bundle or one Binary."""
    resources, count = rng.sample(resources, len(resources)), rng.randint(1, 5)
    parts = (resources[number::count] for number in range(min(count, len(resources))))
    return [rng.choice([part, [bundle(*part)], [binary(ndjson(part))]]) for part in parts]


def saved(rng, lines):
    text = json.dumps(lines[0], indent=1).encode() if len(lines) == 1 else ndjson(lines)
    return rng.choice([text, gzip.compress(text), b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")])


def export_in(folder, name, **files):
    (folder / name).mkdir()
    return export_of(folder / name, **files)


@pytest.mark.parametrize("seed", range(6))
def test_all_four_agree_with_the_plain_records(doctor, tmp_path, seed):
    rng = random.Random(seed)
    people = stories(rng)
    split(rng, people[0])
    everything = compounded(rng, resources_of(people))
    gone = rng.sample([r for r in everything if r["resourceType"] == "Observation"], 2)
    plain = [resource for resource in everything if resource not in gone]
    expected = from_files(export_in(tmp_path, "plain", a_ndjson=plain))
    assert len(expected) >= 2

    lines = [*with_history(rng, everything, people), deletion(*gone)]
    # A drug in a Bundle that has a Patient would be that patient's alone, so drugs go separately.
    drugs = [line for line in lines if line["resourceType"] in ("Medication", "Substance")]
    parts = shuffled_parts(rng, [line for line in lines if line not in drugs])
    parts += shuffled_parts(rng, drugs)
    files = {f"{n}_{rng.choice(['json', 'ndjson'])}": saved(rng, p) for n, p in enumerate(parts)}
    assert from_files(export_in(tmp_path, "scattered", **files)) == expected
    one_file = saved(rng, [line for part in parts for line in part])
    held = cds.read_charts(default_site(), bundle(*read_upload(one_file, prefix="").resources))
    assert covered(held) == expected
    # The mock EHR's token for a hook does not cover the records that were merged with a patient.
    unmerged = {key: found for key, found in expected.items() if "merged" not in found}
    uploaded = from_upload(doctor, one_file, {story.id for story in people[1:]})
    assert without_ids(uploaded) == without_ids(unmerged)


@pytest.mark.parametrize("wrap", [lambda r: r, bundle], ids=["lines", "bundles"])
@pytest.mark.parametrize(("dead", "alive", "tiers"), [(2, 1, []), (1, 2, ["high"])])
def test_the_version_and_not_the_order_decides_a_death(doctor, tmp_path, wrap, dead, alive, tiers):
    story = demo("lymphoma-high")
    copies = version(story.patient, dead, deceasedBoolean=True), version(story.patient, alive)
    for number, (first, last) in enumerate(permutations(map(wrap, copies))):
        files = {"a_json": [first], "b_ndjson": story.resources[1:], "c_json": [last]}
        found = from_files(export_in(tmp_path, str(number), **files))
        assert [found[key]["tier"] for key in found if key == (story.id, MCL)] == tiers
        content = ndjson([first, *story.resources[1:], last])
        uploaded = from_upload(doctor.open().press("Reset"), content, {story.id})
        assert without_ids(uploaded) == without_ids(found)


@pytest.mark.parametrize("wrap", [lambda r: r, bundle], ids=["lines", "bundles"])
@pytest.mark.parametrize("damage", [{}, {"identifier": 7}], ids=["sound", "malformed"])
def test_a_death_that_no_version_settles_hides_nobody(doctor, tmp_path, wrap, damage):
    story = demo("lymphoma-high")
    copies, answers = [story.patient, story.patient | {"deceasedBoolean": True} | damage], []
    for number, (first, last) in enumerate(permutations(map(wrap, copies))):
        files = {"a_json": [first], "b_ndjson": story.resources[1:], "c_json": [last]}
        answers.append(from_files(export_in(tmp_path, str(number), **files))[story.id, MCL])
        assert "was not loaded" in doctor.upload(ndjson([first, last])).alert
    assert answers[0] == answers[1]
    assert (answers[0]["tier"], bool(answers[0]["gaps"])) == ("high", True)


def test_the_order_of_bundles_breaks_no_tie_between_results(tmp_path):
    story = demo("lymphoma-high")
    albumin = next(r for r in story.resources if "1751-7" in str(r))
    twins = [bundle(albumin | {"id": name}) for name in ("x", "y")]
    rest = [resource for resource in story.resources if resource is not albumin]
    first, second = (
        from_files(export_in(tmp_path, str(n), a_json=[a], b_json=[b], c_ndjson=rest))
        for n, (a, b) in enumerate(permutations(twins))
    )
    assert first == second


def test_a_diagnosis_whose_code_is_malformed_in_any_part_is_not_skimmed_past(tmp_path):
    story = demo("not-covered")
    condition = {"resourceType": "Condition", "id": "c", "code": {"coding": [{"system": 7}]}}
    condition["subject"] = {"reference": f"Patient/{story.id}"}
    export = export_of(tmp_path, a_ndjson=[*story.resources, condition])
    for charts in (cds.read_charts(default_site(), export), cohort_of(export)):
        (chart,) = charts
        assert "Condition/c" in cds.assess(default_site(), chart, MCL, as_of=TODAY).gaps[0]


def test_a_servers_warning_of_withheld_records_is_never_lost(doctor, tmp_path):
    story = demo("lymphoma-high")
    issue = {"severity": "warning", "code": "suppressed"}
    warning = {"resourceType": "OperationOutcome", "issue": [issue]}
    export = export_of(tmp_path, a_ndjson=[*story.resources, warning])
    for charts in (cds.read_charts(default_site(), export), cohort_of(export)):
        assert "may be this patient's" in covered(charts)[story.id, MCL]["gaps"][0]
    with pytest.raises(cds.UserError, match="withheld"):
        read_records(default_site().models[MCL], export, [story.id])
    assert "withheld" in doctor.upload(bundle(*story.resources, warning)).alert


def test_a_specimen_that_was_not_exported_is_unread_in_every_reader(tmp_path):
    story = demo("lymphoma-high")
    story.result((LOINC, "1751-7"), 0, 4.5, "g/dL", specimen={"reference": "Specimen/s"})
    request = "https://ehr.example/r4/$export"
    manifest = {"transactionTime": "2026-06-15T00:00:00Z", "request": request, "output": []}
    export = export_of(tmp_path, a_ndjson=story.resources, b_json=[manifest])
    for (chart,) in (cds.read_charts(default_site(), export), cohort_of(export)):
        assert chart.could_not_read("Specimen/s")

"""`screen` gives what `score` gives, however a record's history is spread over files and lines."""

import json
import random

import pytest
from msgspec.structs import replace

from cds.exports import sources
from cds.exports.scan import survey
from tests.screening import (
    agreed,
    binary,
    bundle,
    deletion,
    export_of,
    ndjson,
    screen,
)
from tests.screening.histories import (
    compounded,
    mistaken,
    resources_of,
    split,
    stories,
    with_history,
)
from tests.support.hooks import demo

SEEDS = range(8)


def scattered(folder, rng, resources):
    """In any order, in any number of files, and now and then in a Bundle or a Binary."""
    resources = rng.sample(resources, len(resources))
    count = rng.randint(1, 5)
    files = {}
    for number in range(count):
        part = resources[number::count]
        forms = [part, part, [bundle(*part)], [binary(ndjson(part))]]
        files[f"{number}_ndjson"] = rng.choice(forms)
    folder = folder / str(len(list(folder.iterdir())))
    folder.mkdir()
    return export_of(folder, **files)


@pytest.fixture(params=SEEDS)
def rng(request, monkeypatch):
    monkeypatch.setattr(sources, "SHARD_BYTES", 4000)
    monkeypatch.setattr(sources, "_BLOCK_BYTES", 1000)
    monkeypatch.setattr(survey, "_KEYS_IN_A_PACK", 3)
    return random.Random(request.param)


def plainly(folder, resources):
    found = agreed(export_of(folder, a_ndjson=resources))
    assert found
    return found


def test_order_and_older_versions_change_nothing(tmp_path, rng):
    people = stories(rng)
    resources = resources_of(people)
    expected = plainly(tmp_path, resources)
    assert agreed(scattered(tmp_path, rng, with_history(rng, resources, people))) == expected


def test_what_is_deleted_was_never_there(tmp_path, rng):
    resources = resources_of(stories(rng))
    gone = rng.sample(resources[1:], 6)
    expected = agreed(export_of(tmp_path, a_ndjson=[r for r in resources if r not in gone]))
    deletions = [deletion(*gone[:4]), *map(deletion, gone[4:])]
    assert agreed(scattered(tmp_path, rng, resources + deletions)) == expected


def test_a_merge_may_split_a_record_anywhere(tmp_path, rng):
    people = stories(rng)
    expected = plainly(tmp_path, resources_of(people))
    for story in people:
        split(rng, story)
    found = agreed(scattered(tmp_path, rng, resources_of(people)))
    assert all(assessment.merged for assessment in found.values())
    assert {key: replace(found[key], merged=[]) for key in found} == expected


def test_everything_at_once_with_versions_that_cannot_be_ordered(tmp_path, rng):
    people = stories(rng)
    for story in people:
        split(rng, story)
    resources = compounded(rng, resources_of(people))
    others = [r for r in resources if r["resourceType"] != "Patient"]
    rivals = [r | mistaken(rng, r, people) for r in rng.sample(others, 4)]
    lines = [*with_history(rng, resources, people), *rivals, deletion(*rng.sample(resources, 2))]
    agreed(scattered(tmp_path, rng, lines))
    rng.shuffle(lines)
    expected = agreed(export_of(tmp_path, a_ndjson=lines))
    reordered = export_of(tmp_path / "export", a_ndjson=lines[::-2], b_ndjson=lines[-2::-2])
    assert agreed(reordered) == expected


@pytest.mark.parametrize("seed", range(4))
def test_drugs_are_found_through_their_ingredients(tmp_path, seed):
    rng, story = random.Random(seed), demo("transplant-high")
    expected = plainly(tmp_path, story.resources)
    resources = compounded(rng, json.loads(json.dumps(story.resources)))
    assert len(resources) > len(story.resources)
    assert agreed(export_of(tmp_path / "export", a_ndjson=resources[::-1])) == expected


@pytest.mark.parametrize("code", ["C83.1", "C83.1+", "C83.10"])
def test_a_diagnosis_in_a_national_edition_is_screened(tmp_path, code):
    story = demo("lymphoma-high")
    coding = {"system": "http://fhir.de/CodeSystem/bfarm/icd-10-gm", "code": code}
    story.resources[1]["code"] = {"coding": [coding]}
    screen(tmp_path, export_of(tmp_path, all_ndjson=story.resources))
    assert '"tier":"high"' in (tmp_path / "out.ndjson").read_text()

"""Records as hospitals keep them, through every way in: the commands, prefetch and a server."""

import json
from datetime import date
from functools import cache

import pytest
from click.testing import CliRunner

from cds.cli import main
from tests.support import ROOT
from tests.support.hooks import Service, assessments, fill, is_unreadable
from tests.support.processes import cds

RECORDS = ROOT / "tests" / "cases" / "hospital"
EXPECTED = json.loads((RECORDS / "expected.json").read_text())
BUNDLES = [name for name in EXPECTED if name.endswith(".json")]
EXPORTS = [name for name in EXPECTED if name not in BUNDLES]


def check(fields, found):
    """In `fields`, true means present and false absent."""
    for name, wanted in fields.items():
        got = found.get(name)
        assert (bool(got) if isinstance(wanted, bool) else got) == wanted, name


def check_cards(name, cards):
    found = assessments(cards)
    for model, fields in EXPECTED[name]["expect"].items():
        if fields.get("gaps"):
            assert model not in found
            assert any(map(is_unreadable, cards))
        elif fields == {"status": "not-applicable"}:
            assert model not in found
            assert not any(map(is_unreadable, cards))
        else:
            check(fields, found[model])


def resources_of(name):
    return [entry["resource"] for entry in json.loads((RECORDS / name).read_text())["entry"]]


@cache
def scored_on(day):
    """Patients share ids across these files, so each file is scored by itself."""
    runs = {
        name: CliRunner().invoke(main, ["score", str(RECORDS / name), "--as-of", day, "--json"])
        for name in BUNDLES
        if EXPECTED[name]["as_of"] == day
    }
    return {name: json.loads(run.output) for name, run in runs.items()}


@pytest.mark.parametrize("name", BUNDLES)
def test_score(name):
    case = EXPECTED[name]
    listed = scored_on(case["as_of"])[name]
    assert {found["patient"] for found in listed} == {case["patient"]}
    for model, fields in case["expect"].items():
        check(fields, next(found for found in listed if found["model"] == model))


@pytest.mark.parametrize("name", EXPORTS)
def test_screen(name, tmp_path):
    case, out = EXPECTED[name], tmp_path / "out.ndjson"
    done = cds("screen", RECORDS / name, "--as-of", case["as_of"], "--out", out)
    assert done.returncode == 0, done.stderr
    found = {row["model"]: row for row in map(json.loads, out.read_text().splitlines())}
    for model, fields in case["expect"].items():
        check(fields, found.get(model, {"status": "not-applicable"}))


@pytest.mark.parametrize("is_prefetched", [False, True])
@pytest.mark.parametrize("name", BUNDLES)
def test_over_http(name, is_prefetched, ehr):
    case, ehr.resources = EXPECTED[name], resources_of(name)
    service = Service(as_of=date.fromisoformat(case["as_of"]), fhir_server=[ehr.url])

    def cards(service_id):
        templates = service.templates(service_id) if is_prefetched else {}
        prefetch = fill(templates, ehr.resources, case["patient"])
        return service.cards(case["patient"], service_id, fhirServer=ehr.url, prefetch=prefetch)

    check_cards(name, cards("all-models"))
    check_cards(name, [card for model in case["expect"] for card in cards(model)])

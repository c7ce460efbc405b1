"""An entry, override or alert belongs to one person on one server."""

import json
import time
from copy import deepcopy

import pytest

from cds.assessment.episodes import episode_of
from cds.chart.entries import Entry
from cds.store.clinician_entries import save_entries
from tests.support import assessment
from tests.support.databases import migrated_database
from tests.support.hooks import Service, assessments, call
from tests.support.processes import cds
from tests.support.stories import DAY_ZERO, MCL, lymphoma

NORTH, SOUTH = "https://north.example/fhir", "https://south.example/fhir"
TODAY = DAY_ZERO.replace(day=20)
MRN = {"system": "https://north.example/mrn", "value": "1001"}


def patient(**changes):
    story = lymphoma(ki67=None)
    story.patient |= {"identifier": [MRN]} | changes
    return story


def serve(database, **settings):
    return Service(database=database, as_of=TODAY, **settings)


def cards(service, server, story=None):
    named = {"fhirServer": server} if server else {}
    prefetch = service.prefetch(story or patient(), MCL)
    return service.post(call("p", prefetch=prefetch, **named), MCL).json["cards"]


def found(service, server, story=None):
    return assessments(cards(service, server, story))[MCL]


@pytest.fixture
def entered():
    """A store in which the patient on NORTH has a Ki-67 entered, which makes them high."""
    database = migrated_database()
    service = serve(database, fhir_server=[NORTH, SOUTH])
    episode = episode_of(service.site.models[MCL], assessment(patient(), MCL, 10))
    entry = Entry("e", "ki67", 45, str(DAY_ZERO), episode, "u", time.time(), unit="%")
    save_entries(service.runtime.store, service.runtime.visit("default", NORTH, "p"), [entry])
    assert found(service, NORTH)["tier"] == "high"
    return database


@pytest.mark.parametrize(
    ("settings", "server"),
    [
        ({"ehr": {"main": {"fhir_server": [NORTH]}}}, NORTH),
        ({"ehr": {"a": {"fhir_server": [SOUTH]}, "b": {"fhir_server": [NORTH]}}}, NORTH),
        ({"fhir_server": [NORTH]}, "https://NORTH.example:443/fhir/"),
        ({"fhir_server": [NORTH]}, None),
        ({"fhir_server": [SOUTH], "also_known_as": [NORTH]}, SOUTH),
        ({"fhir_server": [NORTH], "also_known_as": [SOUTH]}, SOUTH),
        ({"fhir_server": [SOUTH, NORTH], "also_known_as": [NORTH]}, NORTH),
    ],
    ids=["renamed", "regrouped", "respelt", "unnamed", "moved", "inner address", "two addresses"],
)
def test_an_entry_stays_with_its_server(entered, settings, server):
    service = serve(entered, **settings)
    assert found(service, server)["tier"] == "high"
    assert service.runtime.server_keys.unclaimed == ()


@pytest.mark.parametrize(
    ("listed", "server"),
    [([NORTH, SOUTH], SOUTH), ([NORTH], SOUTH), ([SOUTH], SOUTH), ([NORTH, SOUTH], None)],
)
def test_it_never_reaches_the_same_id_on_another(entered, listed, server):
    service = serve(entered, fhir_server=listed)
    namesake = found(service, server, patient(birthDate="1960-01-02"))
    assert (namesake["status"], "gaps" in namesake) == ("incomplete", False)
    # This may be the very patient, so the card says that something was left out.
    lookalike = found(service, server)
    assert (lookalike["status"], len(lookalike["gaps"])) == ("incomplete", 1)


def test_a_dropped_server_is_reported(entered, ehr):
    done = cds("doctor", "--no-auth", "--database", entered, "--fhir-server", ehr.url)
    assert f'add "{NORTH}" to that EHR\'s also_known_as' in done.stdout


@pytest.mark.parametrize("listed", [[], [NORTH], [NORTH, SOUTH]])
def test_an_override_hides_only_its_own_servers_card(listed):
    database = migrated_database()
    service = serve(database, fhir_server=listed)
    service.dismiss(*cards(service, NORTH))
    assert (len(cards(service, NORTH)), len(cards(service, SOUTH))) == (0, 1)
    renamed = serve(database, ehr={"main": {"fhir_server": [NORTH, SOUTH]}})
    assert (len(cards(renamed, NORTH)), len(cards(renamed, SOUTH))) == (0, 1)


def screened(tmp_path, database, story, *options, exported_by=None):
    export = tmp_path / "export"
    export.mkdir(exist_ok=True)
    (export / "all.ndjson").write_text("\n".join(map(json.dumps, story.resources)))
    if exported_by:
        manifest = {"transactionTime": "2026-03-20T00:00:00Z", "request": f"{exported_by}/$export"}
        manifest |= {"requiresAccessToken": False, "output": [], "error": []}
        (export / "manifest.json").write_text(json.dumps(manifest))
    out = tmp_path / "out.ndjson"
    done = cds("screen", export, "--out", out, "--as-of", TODAY, "--database", database, *options)
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    return next(row for row in rows if row["model"] == MCL), done.stderr


@pytest.mark.parametrize(
    "changes",
    [
        {"birthDate": "1960-01-02"},
        {"gender": "female"},
        {"name": [{"family": "Demo", "given": ["Twin"]}]},
        {"identifier": [deepcopy(MRN) | {"value": "2002"}]},
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_a_namesake_id_in_an_export_gets_no_entry(tmp_path, entered, changes):
    row, said = screened(tmp_path, entered, patient(**changes), "--ehr-name", "default")
    assert (row["status"], "were not used: 1" in said) == ("incomplete", True)


@pytest.mark.parametrize(("server", "tier"), [(None, "high"), (NORTH, "high"), (SOUTH, None)])
def test_an_export_gets_entries_only_from_its_own_server(tmp_path, entered, server, tier):
    row, _ = screened(tmp_path, entered, patient(), exported_by=server)
    assert row.get("tier") == tier


@pytest.mark.parametrize("command", ["score", "screen", "audit", "alerts", "report"])
def test_a_command_that_only_reads_refuses_a_missing_store(tmp_path, command):
    bundle = tmp_path / "in" / "p.json"
    bundle.parent.mkdir()
    bundle.write_text(json.dumps(patient().bundle()))
    given = {"score": [bundle], "screen": [bundle.parent, "--out", tmp_path / "out.csv"]}
    done = cds(command, *given.get(command, []), "--database", f"sqlite:///{tmp_path}/typo.db")
    assert (done.returncode, "no such store" in done.stderr) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]

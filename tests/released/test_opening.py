"""What a site stored with the first release still opens, whole."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from sqlalchemy import make_url, select

from cds.alerts.watcher import Watcher
from cds.core.errors import UserError
from cds.fhir.http import Budget
from cds.fhir.searches import Plan
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store.database import Store
from cds.store.tables import metadata
from tests.support.databases import new_database
from tests.support.ehr import Ehr
from tests.support.hooks import Service, assessments
from tests.support.processes import cds
from tests.support.released import ROWS, restore_released
from tests.support.stories import (
    DAY_ZERO,
    EBV,
    EBV_LOAD,
    HIGH_RISK,
    outcome,
    site_with,
    status_code,
    transplant,
)

HERE = Path(__file__).parent
PENDING = ROWS["outbox"][0]["key"]


@pytest.fixture(scope="module")
def site():
    return site_with(models=[HERE / "models"])


@pytest.mark.parametrize("model", HIGH_RISK)
def test_a_model_file_loads_and_scores(site, model):
    assert site.models[model].version.startswith("1+")
    assert outcome(HIGH_RISK[model](), model, site=site) == "high"


def opened(ehr, database, /, **settings):
    """The models that have a card, the keys that the webhook gets, and EBV's assessment."""
    story = transplant(hla_mismatches=None)
    ehr.resources = story.resources
    with Ehr() as receiver:
        receiver.intercept = lambda seen: (200, b"")
        settings |= {"as_of": story.date(10), "database": database}
        settings["webhook"] = f"{receiver.origin}/alerts"
        service = Service(**settings)
        found = assessments(service.cards(story.id, fhirServer=ehr.url))
        Watcher(service.runtime).make_pass()
    return list(found), [seen.headers["Idempotency-Key"] for seen in receiver.seen], found[EBV]


@pytest.mark.parametrize(
    ("was", "now", "formerly"),
    [
        ("default", "default", []),
        ("default", "main", []),
        ("north", "north", []),
        ("a", "b", ["a"]),
    ],
)
def test_a_store_keeps_its_entries_overrides_and_pending_alerts(
    ehr, empty_database, was, now, formerly
):
    restore_released(empty_database, was)
    table = {"fhir_server": [ehr.url], "also_known_as": formerly}
    shown, sent, found = opened(ehr, empty_database, ehr={now: table})
    assert (shown, sent) == ([EBV], [PENDING])
    assert found["inputs"]["hla-mismatches"]["sources"] == ["Entry/e1"]
    # From then on they are the server's, whatever the EHR is called.
    shown, sent, found = opened(ehr, empty_database, ehr={"renamed": {"fhir_server": [ehr.url]}})
    assert (shown, sent, found["tier"]) == ([EBV], [], "high")


def test_every_row_is_kept(empty_database):
    restore_released(empty_database)
    with closing(Store(make_url(empty_database))) as store, store.reading() as connection:
        for name, rows in ROWS.items():
            kept = connection.execute(select(metadata.tables[name])).mappings().all()
            assert len(kept) == len(rows)
            for old, new in zip(rows, kept, strict=True):
                if name == "highs":
                    old = old | {"content": f"[{old['content']}]"}
                assert {key: new.get(key, new.get("server")) for key in old} == old


def test_it_opens_with_no_server_listed(empty_database):
    restore_released(empty_database)
    story = transplant(hla_mismatches=None)
    service = Service(as_of=story.date(10), database=empty_database)
    for named in ({}, {"fhirServer": "https://ehr.example/fhir"}):
        found = assessments(service.cards(story.id, prefetch=service.prefetch(story), **named))
        assert {model: found[model]["tier"] for model in found} == {EBV: "high"}


@pytest.mark.parametrize(("was", "others"), [("north", []), ("main", ["https://other.example"])])
def test_entries_that_may_be_another_servers_are_a_gap_and_are_reported(
    ehr, empty_database, was, others
):
    restore_released(empty_database, was)
    ehr.resources = transplant(hla_mismatches=None).resources
    table = {"fhir_server": [ehr.url, *others]}
    service = Service(as_of=DAY_ZERO.replace(day=20), database=empty_database, ehr={"main": table})
    found = assessments(service.cards("p", fhirServer=ehr.url))[EBV]
    assert "hla-mismatches" in found["missing"]
    assert "another server" in found["gaps"][0]
    assert service.runtime.server_keys.unclaimed == (was,)


@pytest.mark.parametrize(("refutes", "sent"), [(True, ["alert", "correction"]), (False, ["alert"])])
def test_an_old_alert_is_corrected_only_on_evidence(ehr, empty_database, refutes, sent):
    restore_released(empty_database)
    story = transplant(hla_mismatches=None)
    ehr.resources = story.resources
    if refutes:
        story.resources[1]["verificationStatus"] = status_code("ver", "refuted")
    else:
        empty = {"resourceType": "Bundle", "type": "searchset"}
        ehr.intercept = lambda seen: (200, empty) if seen.query else None
    with Ehr() as receiver:
        receiver.intercept = lambda seen: (200, b"")
        arguments = ["--fhir-server", ehr.url, "--webhook", receiver.origin, "--once"]
        cds("watch", *arguments, "--database", empty_database, "--as-of", story.date(10))
    assert [json.loads(seen.body)["type"] for seen in receiver.seen] == sent


def test_a_watcher_of_one_server_takes_no_entry_that_may_be_anothers(ehr):
    database = new_database()
    restore_released(database)
    Service(database=database, fhir_server=["https://other.example", ehr.url])
    story = transplant(hla_mismatches=None)
    ehr.resources = story.resources
    settings = Settings(database=database, fhir_server=[ehr.url], as_of=story.date(10))
    runtime = Runtime(settings, only_watches=True)
    with closing(runtime.store):
        visit, plan = runtime.visit("default", ehr.url, "p"), Plan([runtime.site.models[EBV]])
        client = runtime.ehrs.by_name["default"].client_for_call(
            ehr.url, None, Budget(30), authenticated=False
        )
        (found,) = runtime.assess(plan, visit, client, {}).assessments.values()
    assert (found.missing, len(found.gaps)) == (["hla-mismatches"], 1)


def test_a_watcher_that_would_repeat_every_alert_does_not_start(ehr):
    database = new_database()
    restore_released(database)
    ehrs = {"main": {"fhir_server": [ehr.url]}, "south": {"fhir_server": [f"{ehr.url}2"]}}
    service = Service(database=database, ehr=ehrs, webhook=ehr.origin)
    with pytest.raises(UserError, match='add "default"'):
        Watcher(service.runtime)


def test_an_override_of_a_card_with_a_lead_still_holds():
    database = new_database()
    restore_released(database)
    story = transplant(hla_mismatches=None)
    story.result(EBV_LOAD, 8, 200, "{copies}/mL")
    service = Service(as_of=story.date(10), database=database, disable=["aml-relapse"])
    with service.runtime.store.writing() as connection:
        dismissed = {"model": EBV, "state": "high firm event"}
        connection.execute(metadata.tables["overrides"].update().values(dismissed))
    assert service.cards_for(story) == []

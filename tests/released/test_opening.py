"""What a site stored with the first release still opens, whole."""

from pathlib import Path

import pytest

from cds.alerts.watcher import Watcher
from tests.support.ehr import Ehr
from tests.support.hooks import Service, assessments
from tests.support.released import ROWS, restore_released
from tests.support.stories import EBV, HIGH_RISK, outcome, site_with, transplant

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def site():
    return site_with(models=[HERE / "models"])


@pytest.mark.parametrize("model", HIGH_RISK)
def test_a_model_file_loads_and_scores(site, model):
    assert site.models[model].version.startswith("1+")
    assert outcome(HIGH_RISK[model](), model, site=site) == "high"


def test_a_store_keeps_its_entries_overrides_and_pending_alerts(ehr, database):
    restore_released(database)
    story = transplant(hla_mismatches=None)
    ehr.resources = story.resources
    with Ehr() as receiver:
        receiver.intercept = lambda seen: (200, b"")
        settings = {"fhir_server": [ehr.url], "webhook": f"{receiver.origin}/alerts"}
        service = Service(as_of=story.date(10), database=database, **settings)
        found = assessments(service.cards(story.id, fhirServer=ehr.url))
        Watcher(service.runtime).make_pass()
    assert list(found) == [EBV]
    assert found[EBV]["inputs"]["hla-mismatches"]["sources"] == ["Entry/e1"]
    assert [seen.headers["Idempotency-Key"] for seen in receiver.seen] == [ROWS["outbox"][0]["key"]]

"""What a site stored with the first release still opens, whole."""

import json
import time
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, create_engine, make_url, text

from cds.alerts.watcher import Watcher
from cds.store.watchlist import Schedule
from tests.support.ehr import Ehr
from tests.support.hooks import Service, assessments
from tests.support.stories import EBV, HIGH_RISK, outcome, site_with, transplant

HERE = Path(__file__).parent
ROWS = json.loads((HERE / "store.json").read_text())


@pytest.fixture(scope="module")
def site():
    return site_with(models=[HERE / "models"])


@pytest.mark.parametrize("model", HIGH_RISK)
def test_a_model_file_loads_and_scores(site, model):
    assert site.models[model].version.startswith("1+")
    assert outcome(HIGH_RISK[model](), model, site=site) == "high"


def restore(database):
    url = make_url(database)
    is_postgres = url.get_backend_name() == "postgresql"
    engine = create_engine(url.set(drivername="postgresql+psycopg") if is_postgres else url)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "cds.store:migrations")
        command.upgrade(config, "0004")
        tables = MetaData()
        tables.reflect(connection)
        for name, rows in ROWS.items():
            connection.execute(tables.tables[name].insert(), rows)
            if is_postgres and isinstance(rows[0].get("id"), int):
                connection.execute(text(f"SELECT setval('{name}_id_seq', {len(rows)})"))
    engine.dispose()


def test_a_store_keeps_its_entries_overrides_and_pending_alerts(ehr, database):
    restore(database)
    story = transplant(hla_mismatches=None)
    ehr.resources = story.resources
    with Ehr() as receiver:
        receiver.intercept = lambda seen: (200, b"")
        settings = {"fhir_server": [ehr.url], "webhook": f"{receiver.origin}/alerts"}
        service = Service(as_of=story.date(10), database=database, **settings)
        found = assessments(service.cards(story.id, fhirServer=ehr.url))
        Watcher(service.runtime).make_pass(Schedule(time.time(), True))
    assert list(found) == [EBV]
    assert found[EBV]["inputs"]["hla-mismatches"]["sources"] == ["Entry/e1"]
    assert [seen.headers["Idempotency-Key"] for seen in receiver.seen] == [ROWS["outbox"][0]["key"]]

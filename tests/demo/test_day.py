"""The demo's patients are on the same day of their illness wherever and whenever it runs."""

from datetime import datetime
from types import SimpleNamespace
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest

from cds.assessment.assess import assess
from cds.demo.mock_ehr import MockEhr
from cds.settings import Settings
from tests.support import chart_of, default_site, host_in


@pytest.mark.parametrize("is_set", [True, False])
@pytest.mark.parametrize("hour", [0, 7, 18, 23])
@pytest.mark.parametrize("name", ["America/Los_Angeles", "Pacific/Honolulu", "Pacific/Auckland"])
def test_the_transplant_was_41_days_ago(name, hour, is_set):
    now = datetime(2026, 6, 15, hour, 30, tzinfo=ZoneInfo(name))
    zone = now.tzinfo if is_set else None
    with host_in(name), patch("cds.demo.resource_store.datetime") as clock:
        clock.now = now.astimezone
        settings = Settings(timezone=zone, public_url="http://127.0.0.1")
        site = SimpleNamespace(settings=settings, terminology=default_site().terminology, models={})
        held = MockEhr(site, "secret", reset_service=print).resources.all()
    entries = [{"resource": resource} for resource in held]
    chart = chart_of({"resourceType": "Bundle", "entry": entries}, "transplant-high")
    found = assess(default_site().models["aml-relapse"], chart, now, zone)
    assert (found.as_of, found.anchor.day) == ("2026-06-15", 41)

"""What several test modules share."""

import json
import os
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from unittest.mock import patch

import msgspec
import pytest

from cds.assessment.assess import assess
from cds.chart.bundles import read_page
from cds.exports.charts import charts_of
from cds.settings import Settings
from cds.site import Site

ROOT = Path(__file__).parents[2]


def shared(*parts):
    """A path in third-party data that is never committed. Without it, the test is skipped."""
    path = ROOT.parent.joinpath("shared", *parts)
    if not path.exists():
        reason = f"needs ../shared/{'/'.join(parts)}: third-party data, not in the repository"
        pytest.skip(reason, allow_module_level=True)
    return path


@contextmanager
def host_in(zone):
    with patch.dict(os.environ, TZ=zone):
        time.tzset()
        yield
    time.tzset()


@cache
def default_site():
    return Site(Settings())


def chart_of(bundle, patient_id, site=None):
    page = read_page(json.dumps(bundle).encode())
    return next(charts_of([page], [patient_id], (site or default_site()).terminology))


def assessment(story, model, day, site=None):
    """The story's assessment on a day counted from its day 0, as the object that cards take."""
    site = site or default_site()
    chart = chart_of(story.bundle(), story.id, site)
    return assess(site.models[model], chart, story.date(day), site.settings.timezone)


def answer(story, model, day, site=None):
    """The same, as the JSON that users get."""
    return json.loads(msgspec.json.encode(assessment(story, model, day, site)))

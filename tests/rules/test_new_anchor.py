"""The kind of anchor that the manual gives as an example works as the manual says."""

import re
from datetime import timedelta

import pytest
from pydantic import create_model

from cds.assessment.assess import assess
from cds.assessment.stated import StatedCharts
from cds.models.definition import Definition
from cds.models.model import Model
from tests.support import ROOT, chart_of, default_site
from tests.support.stories import ALLOGENEIC, lymphoma


@pytest.fixture(scope="module")
def model():
    """The lymphoma model, counted from an operation in place of the diagnosis."""
    section = (ROOT / "docs/extending.md").read_text().partition("## A kind of anchor")[2]
    example = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], example)
    anchor = example["OperationAnchor"](
        kind="operation",
        procedure="allogeneic-transplant",
        label="operation",
        description="Day 0 is the latest operation.",
        date="transplant-date",
    )
    usual = default_site().models["mcl-emipi"]
    with_the_kind = create_model("WithTheKind", __base__=Definition, anchor=type(anchor))
    definition = with_the_kind(**dict(usual.definition) | {"anchor": anchor})
    return Model(definition, definition, usual.terminology, usual.path)


def assessed(model, *operations):
    story = lymphoma()
    for when in operations:
        story.procedure(ALLOGENEIC, when(story))
    return story, assess(model, chart_of(story.bundle(), story.id), story.date(10))


def test_day_zero_is_the_latest_operation(model):
    story, found = assessed(model, lambda s: str(s.date(-200)), lambda s: str(s.date(3)))
    assert (found.anchor.date, found.anchor.day) == (str(story.date(3)), 7)
    assert found.tier


def test_with_no_operation_the_model_does_not_apply(model):
    _, found = assessed(model)
    assert (found.status, found.reason) == ("not-applicable", "No operation is recorded.")


def test_an_operation_dated_to_a_year_asks_for_its_date(model):
    _, found = assessed(model, lambda s: str((s.date(0) - timedelta(365)).year))
    assert (found.tier, found.missing) == (None, ["transplant-date"])


def test_the_calculator_gets_a_day_zero(model):
    charts = StatedCharts(model)
    found = assess(model, charts.chart("p1", {}), charts.as_of)
    assert found.anchor.date
    assert "ki67" in found.missing

"""Assesses typed values alone, for a patient who is taken to have the model's diagnosis."""

from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from cds.assessment.assess import assess
from cds.assessment.result import Assessment
from cds.assessment.stated import DAY_ZERO, Stated, StatedCharts
from cds.chart.entries import Episode
from cds.models.model import Model
from cds.web.smart_app.fields import Field, input_fields
from cds.web.smart_app.typed import Reader, Typed


class Calculation(NamedTuple):
    fields: list[Field]
    typed: Typed
    found: Assessment | None
    needs: list[str]
    """Inputs that state the diagnosis, to ask for first when there is no answer without one."""


def calculate(model: Model, form: Mapping[str, str]) -> Calculation:
    definition, charts = model.definition, StatedCharts(model)
    fields = input_fields(model, DAY_ZERO, DAY_ZERO + timedelta(36_500))
    episode = Episode(definition.anchor.date, DAY_ZERO.toordinal(), ())
    undated = {name: text for name, text in form.items() if not name.endswith(".date")}
    typed = Reader(undated, episode, charts.as_of).read(fields)
    diagnoses = {finding.concept for finding in definition.population.diagnoses}
    asked = [name for name, slot in model.slots.items() if slot.input in diagnoses]
    if typed.errors:
        return Calculation(fields, typed, None, asked)

    values = {
        name: Stated(entry.value, entry.unit, entry.comparator, entry.upper_limit)
        for name, entry in typed.entries.items()
    }
    found = assess(model, charts.chart("calculator", values), charts.as_of)
    is_open = found.status == "incomplete" or not charts.assumed_diagnoses
    if is_open and asked and values.keys().isdisjoint(asked):
        return Calculation(fields, typed, None, asked)
    return Calculation(fields, typed, _undated(model, found), [])


def _undated(model: Model, found: Assessment) -> Assessment:
    """Without what only the stand-in day 0 gave it."""
    found.anchor = None
    for value in (*found.inputs.values(), *found.narrowed.values()):
        value.date = None
    always = {action.id for action in model.definition.actions if action.always}
    found.actions = [due for due in found.actions if due.action in always]
    return found

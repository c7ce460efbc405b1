"""Assesses typed values alone, for a patient who is taken to have the model's diagnosis."""

import re
from collections.abc import Mapping
from datetime import timedelta
from typing import NamedTuple

from cds.assessment.assess import assess
from cds.assessment.assessment import Assessment
from cds.assessment.stated import DAY_ZERO, StatedCharts
from cds.chart.entries import Episode
from cds.models.model import Model
from cds.web.smart_app.fields import Field, input_fields
from cds.web.smart_app.form_values import EntryReader, Typed

# By this day every input's window has opened, so the form has a field for each.
_LONG_AFTER = DAY_ZERO + timedelta(36_500)
_DATE_IN_A_SENTENCE = re.compile(r"( on| from)? \d{1,2} [A-Z][a-z]{2} \d{4}")


class Calculation(NamedTuple):
    fields: list[Field]
    typed: Typed
    found: Assessment | None
    needs: list[str]
    """The inputs that state the diagnosis, when there can be no answer until one is given."""


def diagnosing_inputs(model: Model) -> list[str]:
    """The inputs that state the diagnosis. The form asks for them first."""
    diagnoses = {finding.concept for finding in model.definition.population.diagnoses}
    return [name for name, slot in model.slots.items() if slot.input in diagnoses]


def calculate(model: Model, form: Mapping[str, str]) -> Calculation:
    charts, fields = StatedCharts(model), input_fields(model, DAY_ZERO, _LONG_AFTER)
    episode = Episode(model.definition.anchor.date, DAY_ZERO.toordinal(), ())
    dates = {name for field in fields for name in (field.date_name, f"{field.name}.date")}
    undated = {name: text for name, text in form.items() if name not in dates}
    typed = EntryReader(undated, episode, charts.as_of).read(fields)
    needs = diagnosing_inputs(model)
    if typed.errors:
        return Calculation(fields, typed, None, needs)

    values = {name: entry.stated for name, entry in typed.entries.items()}
    found = assess(model, charts.chart("calculator", values), charts.as_of)
    diagnosis_matters = found.status == "incomplete" or not charts.assumed_diagnoses
    if diagnosis_matters and needs and values.keys().isdisjoint(needs):
        return Calculation(fields, typed, None, needs)
    _mark_what_is_assumed(found)
    return Calculation(fields, typed, _undated(model, found), [])


def _mark_what_is_assumed(found: Assessment) -> None:
    """The made-up diagnosis can imply an input, which must not seem to come from a record."""
    for value in (found.inputs | found.narrowed).values():
        if value.derived and not any(each.startswith("Observation/") for each in value.sources):
            value.derived = "assumed"


def _undated(model: Model, found: Assessment) -> Assessment:
    """Removes the dates, and the actions that depend on them, because day 0 was made up."""
    found.anchor = None
    for value in (found.inputs | found.narrowed | found.later_inputs).values():
        value.date = None
    found.lead = found.lead and _DATE_IN_A_SENTENCE.sub("", found.lead)
    found.notes = [_DATE_IN_A_SENTENCE.sub("", note) for note in found.notes]
    always = {action.id for action in model.definition.actions if action.always}
    found.actions = [due for due in found.actions if due.action in always]
    return found

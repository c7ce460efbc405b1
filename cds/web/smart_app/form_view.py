"""Arranges a form for its template: the sections, and what each control shows."""

from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from cds.chart.entries import Entry
from cds.core.amounts import parse_amount
from cds.models.model import Model
from cds.models.phrases import capitalised
from cds.web.smart_app.fields import Field
from cds.web.smart_app.form_values import typed_date
from cds.web.smart_app.typed_numbers import typed_unit


class FormSection(NamedTuple):
    id: str
    title: str
    fields: list[Field]
    is_folded: bool = False
    """Whether it is closed until someone opens it, or one of its fields is filled in."""

    @property
    def is_stage(self) -> bool:
        return self.fields[0].stage is not None


def _stages(model: Model, fields: Iterable[Field]) -> list[FormSection]:
    """A section for each stretch of days that stages have, from the earliest on."""
    slots, stages = list(model.slots), list(model.stages)

    def place(field: Field) -> tuple[int, int]:
        return stages.index(field.stage or ""), slots.index(field.in_place_of or field.name)

    sections = []
    staged = sorted((field for field in fields if field.stage), key=place)
    for stage, members in groupby(staged, lambda field: field.stage or ""):
        days = model.stages[stage].days
        labels = (each.label for each in model.stages.values() if each.days == days)
        sections.append(FormSection(stage, capitalised(" and ".join(labels)), list(members)))
    return sections


def _unstaged(fields: Iterable[Field]) -> list[Field]:
    return [field for field in fields if not field.stage]


def calculator_sections(model: Model, fields: list[Field], first: list[str]) -> list[FormSection]:
    """`first` names the inputs without which there can be no answer."""
    values = sorted(_unstaged(fields), key=lambda field: field.name not in first)
    return [FormSection("values", "", values), *_stages(model, fields)]


def patient_sections(
    model: Model, groups: tuple[list[Field], list[Field], list[Field]], today: str
) -> list[FormSection]:
    """What is needed comes first, and then the stages, with today's at the top."""
    deciding, missing, rest = groups
    stages = []
    for section in reversed(_stages(model, [*deciding, *missing, *rest])):
        window = section.fields[0].window
        is_current = window is not None and window.last.isoformat() == today
        is_needed = any(field in deciding for field in section.fields)
        stages.append(section._replace(is_folded=not (is_current or is_needed)))
    return [
        FormSection("needed", "Needed, most decisive first", _unstaged(deciding)),
        *stages,
        FormSection("missing", "Also missing" if deciding else "Missing", _unstaged(missing)),
        FormSection("rest", "Correct a fact or try a value", _unstaged(rest), is_folded=True),
    ]


class FormView:
    """`form` is what was typed. `saved` are the patient's entries, the newest first."""

    def __init__(
        self, sections: list[FormSection], form: Mapping[str, str], saved: Iterable[Entry] = ()
    ) -> None:
        self.sections = [section for section in sections if section.fields]
        self._fields = [field for section in sections for field in section.fields]
        self._form, self._saved = form, [entry for entry in saved if not entry.withdrawn]

    @property
    def wanted_of_all(self) -> str:
        """The hint on which result to enter, if it is the same for several and can be said once."""
        hints = [field.wanted for field in self._fields if field.wanted]
        return hints[0] if len(hints) > 1 and len(set(hints)) == 1 else ""

    def is_filled(self, fields: Iterable[Field]) -> bool:
        return any(self._form.get(field.name) for field in fields)

    def negative_test(self, number: Field) -> Field | None:
        return next((field for field in self._fields if field.in_place_of == number.name), None)

    def date_of(self, fields: Iterable[Field]) -> str | None:
        """The date that was typed for these fields, which share one."""
        dates = (typed_date(self._form, field) for field in fields)
        return next((day for day in dates if day is not None), None)

    def follows_in_unit(self, field: Field) -> bool:
        """Whether the field takes its unit from the same input's field further up the page."""
        is_first = field is self._of_same_input(field)[0]
        return not is_first and not self._form.get(f"{field.name}.unit")

    def unit(self, field: Field) -> str | None:
        """The unit that was chosen. Until then, it is that of the patient's earlier results."""
        units, same = field.units, self._of_same_input(field)
        spellings = [typed_unit(self._form, field)]
        if not self.is_filled(same):
            spellings += [entry.unit for entry in self._saved if entry.input == field.concept.id]
            originals = (each.recorded.original or "" for each in same if each.recorded)
            spellings += [amount.unit for amount in map(parse_amount, originals) if amount]
        return next(filter(None, map(units.offered_as, spellings)), field.concept.entry.unit)

    def recorded_text(self, field: Field) -> str:
        """The patient's present value, in the chosen unit if it is one number or a bound."""
        now, unit = field.recorded, self.unit(field)
        if now is None:
            return ""
        amount = parse_amount(now.text)
        is_one_number = amount is not None and field.units.offered_as(amount.unit) is not None
        if is_one_number and isinstance(now.value, float):
            return field.units.text_in(unit, now.value, comparator=now.comparator)
        return now.text

    def _of_same_input(self, field: Field) -> list[Field]:
        return [each for each in self._fields if each.concept is field.concept]

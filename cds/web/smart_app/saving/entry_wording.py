"""Words entries and previews for a clinician. Nothing here is escaped."""

from collections.abc import Callable, Sequence
from datetime import date
from functools import partial
from typing import NamedTuple

from cds.advice.plain_words import short_date, stage_phrase, without_addresses
from cds.assessment.assessment import Assessment
from cds.assessment.episodes import is_in_episode
from cds.assessment.inputs import covered_values
from cds.chart.dates import readable
from cds.chart.entries import Entry
from cds.chart.stated_values import Stated
from cds.models.model import Model
from cds.models.phrases import amount_text
from cds.terminology.index import DONOR, Concept
from cds.web.smart_app.saving.preview import Consequence, Preview, is_result

_NO_TIER = "unknown"
_OUTRANKED = {
    "highest": "another result is as high or higher, and the worst counts",
    "lowest": "another result is as low or lower, and the worst counts",
    "farthest": "another result is as far from normal or farther, and the worst counts",
    "latest": "the latest result in the model's window counts",
    "closest": "the result closest to day 0 counts and, of one day's entries, the last",
    "fact": "something later takes its place",
    "age": "the age comes from the date of birth",
}


class PreviewLine(NamedTuple):
    text: str
    why_unused: str = ""


class ShownPreview(NamedTuple):
    stores: list[PreviewLine]
    repeats: list[str]
    """What is saved already, and will not be again."""
    withdraws: list[str]
    follows: str
    obstacle: str
    token: str


def shown_preview(preview: Preview, name_of: Callable[[str], str]) -> ShownPreview:
    model, _, after = preview.consequences[0]
    line = partial(entry_line, model, after)
    return ShownPreview(
        [
            PreviewLine(line(e), why_unused(model, after, e) if after else "")
            for e in preview.stores
        ],
        [line(e) for e in preview.standing.values() if e not in preview.stores],
        [f"{line(e)}, {e.origin(name_of(e.author))}" for e in preview.withdraws],
        what_follows(preview.consequences),
        preview.obstacle,
        preview.token,
    )


def stated_text(concept: Concept, stated: Stated) -> str:
    """Words a value as it was given, such as `<0.01%` or `410 U/L (upper limit 250)`."""
    value = stated.value
    if isinstance(value, str):
        is_date = concept.entry.kind == "date"
        return readable(value) if is_date else concept.answers.get(value, value)
    numbers = " to ".join(f"{end:.12g}" for end in (value, stated.up_to) if end is not None)
    limit = f" (upper limit {stated.upper_limit:g})" if stated.upper_limit else ""
    return amount_text((stated.comparator or "") + numbers, stated.unit) + limit


def entry_value(model: Model, found: Assessment | None, entry: Entry) -> str:
    if entry.input == DONOR:
        return (found.candidates if found else {}).get(str(entry.value), "a relative")
    return stated_text(model.concept(entry.input), entry.stated)


def entry_line(model: Model, found: Assessment | None, entry: Entry) -> str:
    """For example, `Ki-67: 45% (2 Mar)`."""
    line = f"{model.label(entry.input)}: {entry_value(model, found, entry)}"
    if not is_result(model, entry):
        return line
    day = short_date(entry.refers_to, found.as_of) if found else readable(entry.refers_to)
    return f"{line} ({day})"


def what_follows(consequences: Sequence[Consequence]) -> str:
    """A sentence for each model, such as `NAME risk stays low`. The last has no full stop."""
    return ". ".join(f"{_risk_of(each.model)} {_change_of(each)}" for each in consequences)


def _risk_of(model: Model) -> str:
    """Models that share a question have long titles that differ only at the end."""
    question = model.definition.question
    return f"{question.name} risk" if question else model.definition.short_title


def _change_of(each: Consequence) -> str:
    _, before, after = each
    if after is None:
        return "is not assessed, as the record could not be read"
    if after.status == "not-applicable":
        why = "the event has happened" if after.outcome else "the model does not apply"
        if before is None:
            return f"is not assessed, as {why}"
        when = "still not" if before.status == after.status else "no longer"
        return f"is {when} assessed, as {why}"
    new = after.tier or _NO_TIER
    if before is None or before.status == "not-applicable":
        return f"is assessed as {new}"
    if before.tier != after.tier:
        return f"changes from {before.tier or _NO_TIER} to {new}"
    return f"stays {new}" + ", but with no warning" * (before.firm and not after.firm)


def why_unused(model: Model, found: Assessment, entry: Entry) -> str:
    """Why this assessment does not rest on the entry. It is empty if it does."""
    if _is_cited(found, entry) or rules_out_the_model(model, found, entry):
        return ""
    if any(entry.source in value.sources for value in found.later_inputs.values()):
        return "its stage has no tier yet"
    if model.concept(entry.input).entry.kind == "date" and entry.input not in model.inputs:
        return _why_not_the_date(model, found, entry)
    is_for_another = found.anchor and not is_in_episode(model, found, entry.episode)
    if is_for_another and not is_result(model, entry):
        return "it was entered for another day 0"
    if entry.input == DONOR:
        return "" if found.donor == entry.value else "the record names another donor"
    if entry.input == model.definition.population.confirmed_by:
        return ""
    if found.status == "not-applicable":
        return "the model does not apply"
    if rejection := next((each for each in found.rejected if each.source == entry.source), None):
        return without_addresses(rejection.reason)
    return _why_outranked(model, found, entry) if entry.input in model.inputs else ""


def rules_out_the_model(model: Model, found: Assessment, entry: Entry) -> bool:
    """Whether this entry is why the model does not apply."""
    if found.status != "not-applicable" or found.outcome:
        return False
    reason, source = found.reason or "", model.inputs.get(entry.input)
    is_denial = (entry.input, entry.value) == (model.definition.population.confirmed_by, "no")
    if is_denial or entry.source in reason:
        return True
    if source is None or not _counts_for_day_zero(model, found, entry):
        return False
    # These two reasons cite no record: a value that is not covered, and such a combination.
    if source.outside and reason.startswith(source.outside):
        return not covered_values(source, (_in_the_models_unit(model, entry),))
    return f"{model.label(entry.input)}: {entry.value}" in reason


def _counts_for_day_zero(model: Model, found: Assessment, entry: Entry) -> bool:
    if is_result(model, entry):
        return bool(_slots_on_its_day(model, found, entry))
    return is_in_episode(model, found, entry.episode)


def _in_the_models_unit(model: Model, entry: Entry) -> str | float:
    value, unit = entry.stated.value, entry.stated.unit
    known = model.concept(entry.input).units.find(unit) if unit else None
    return value * known.factor if known and not isinstance(value, str) else value


def _is_cited(found: Assessment, entry: Entry) -> bool:
    values = found.inputs | found.narrowed
    cited = (*values.values(), found.anchor, found.outcome)
    is_source = any(entry.source in each.sources for each in cited if each)
    return is_source or entry.source in (found.reason or "")


def _why_not_the_date(model: Model, found: Assessment, entry: Entry) -> str:
    """Other dates than day 0 are among no value's sources, and an entry overrides the record's."""
    anchor = found.anchor
    if entry.input != model.definition.anchor.date:
        return ""
    if anchor is None:
        return "the model does not apply"
    if entry.value in (anchor.date, anchor.planned_for):
        return ""
    if anchor.date and not anchor.planned:
        day = readable(anchor.date)
        return f"day 0 stays {day}, as the record has it. If that is wrong, correct it in the EHR"
    return "the record has a later word on the date"


def _why_outranked(model: Model, found: Assessment, entry: Entry) -> str:
    anchor = model.definition.anchor
    if anchor.date in found.missing:
        return "" if entry.input in anchor.also_ask else "it counts only once day 0 is known"
    if entry.input in model.donor_concepts and entry.episode.donor not in (None, found.donor):
        return "it was entered for another donor"
    slots = _slots_on_its_day(model, found, entry)
    if not slots:
        return "its date is outside the model's window"
    if not slots.isdisjoint(found.inputs | found.narrowed | found.later_inputs):
        return _OUTRANKED[model.inputs[entry.input].pick]
    if found.stage:
        return f"the answer now rests on the results {stage_phrase(model, found.stage)}"
    return "it no longer describes the patient at day 0"


def _slots_on_its_day(model: Model, found: Assessment, entry: Entry) -> set[str]:
    """All of its input's slots, unless both it and day 0 have an exact date."""
    days = model.inputs[entry.input].days
    windows = {n: slot.days or days for n, slot in model.slots.items() if slot.input == entry.input}
    day_zero = found.anchor and found.anchor.date
    if not (is_result(model, entry) and day_zero and len(entry.refers_to) == len(day_zero)):
        return set(windows)
    day = (date.fromisoformat(entry.refers_to) - date.fromisoformat(day_zero)).days
    return {name for name, (first, last) in windows.items() if first <= day <= last}

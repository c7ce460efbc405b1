"""A patient's row on the ward list: its words, and its place in the order."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from cds.advice import questions, wording
from cds.advice.cards import is_shown, is_warning
from cds.advice.plain_words import named, short_date, without_addresses
from cds.advice.questions import Answers
from cds.assessment.assessment import Assessment
from cds.chart.dates import readable
from cds.models.model import Model
from cds.models.phrases import inline
from cds.store.audit import Visit
from cds.web.smart_app.banner import Identity
from cds.web.smart_app.ward.bedside import Sighting
from cds.web.smart_app.ward.changes import Change, is_covered, some_of

_UNREAD = "The record could not be read, so risk was not assessed. It may be high."


class Urgency(IntEnum):
    """The list's order. A record that could not be read may hide a warning, so it comes next."""

    OUTCOME = 0
    WARNING = 1
    UNREAD = 2
    NOTABLE = 3
    """A top tier that is not firm, a tier that has risen, leading news, or what all must get."""
    NO_TIER = 4
    SETTLED = 5
    DORMANT = 6
    """Still without a tier, so long after day 0 that cards have stopped asking."""
    LEFT = 7


class Line(NamedTuple):
    """What one model says of a patient, or several models that answer the same question."""

    model: Model | None
    """The model that the patient's page should open on."""
    urgency: Urgency
    summary: str
    height: float = 0
    """How far up its model's scale the tier is, to at most 1."""
    caveats: Sequence[str] = ()
    day: str = ""
    day_zero: str = ""
    changes: Sequence[Change] = ()
    due: Sequence[str] = ()
    awaited: Sequence[str] = ()

    def order(self) -> tuple[Urgency, bool, float, bool, bool]:
        is_worse = any(change.is_worse for change in self.changes)
        has_changed = any(change.headline for change in self.changes)
        has_work = bool(self.due or self.awaited)
        return self.urgency, not is_worse, -self.height, not has_changed, not has_work


class WardRow(NamedTuple):
    visit: Visit
    identity: Identity
    location: str
    lines: Sequence[Line]
    """The most urgent first."""
    assessments: Sequence[Assessment] = ()
    unread: Sequence[Model] = ()
    is_text_unread: bool = False

    @property
    def urgency(self) -> Urgency:
        return self.lines[0].urgency

    def order(self) -> tuple[object, ...]:
        return self.lines[0].order(), self.identity.name.casefold(), self.visit.patient


def unread_row(visit: Visit, name: str, models: Sequence[Model]) -> WardRow:
    """For a patient of whom not even the Patient resource could be read."""
    line = Line(None, Urgency.UNREAD, _UNREAD)
    return WardRow(visit, Identity(name, [], ""), "", [line], unread=models)


def ward_row(seen: Sighting, models: Sequence[Model]) -> WardRow:
    results = seen.results
    found = {m: a for m, a in results.assessments.items() if m not in results.unread}
    lines = list(_lines(seen, found, models))
    if unread := list(results.unread):
        titles = dict.fromkeys(inline(topic_of(model)) for model in unread)
        caveats = [f"Not assessed: {'; '.join(titles)}."] if len(unread) < len(models) else []
        lines.append(Line(unread[0], Urgency.UNREAD, _UNREAD, caveats=caveats))
    lines.sort(key=Line.order)
    shown = [a for m, a in found.items() if is_covered(a) or _has_left(seen, m)]
    return WardRow(
        seen.visit, seen.identity, seen.location, lines, shown, unread, seen.is_text_unread
    )


def topic_of(model: Model) -> str:
    """Models that answer the same question share a title, and a place in the filter."""
    question = model.definition.question
    return question.title if question else model.definition.short_title


def _has_left(seen: Sighting, model: Model) -> bool:
    return seen.changes.get(model, Change()).has_left


def _lines(seen: Sighting, found: Answers, models: Sequence[Model]) -> Iterator[Line]:
    for group in questions.by_question(models):
        covering = {m: found[m] for m in group if m in found and is_covered(found[m])}
        applying = questions.applying(group, covering)
        if applying:
            yield _line(seen, applying)
        yield from (_line(seen, {m: a}) for m, a in covering.items() if m not in applying)
        left = [model for model in group if model in found and _has_left(seen, model)]
        if left and not covering:
            why = without_addresses(found[left[0]].reason or "")
            summary = f"{topic_of(left[0])} no longer applies. {why}"
            yield Line(left[0], Urgency.LEFT, summary, changes=_changes(seen.changes, left))


def _line(seen: Sighting, answers: Answers) -> Line:
    asking = {model: found for model, found in answers.items() if is_shown(found)}
    model = min(answers, key=lambda m: (not answers[m].proposed, answers[m].tier is not None))
    changes = _changes(seen.changes, list(answers))
    caveats = []
    if any(found.gaps for found in answers.values()):
        caveats.append("Part of the record could not be read, and could change this.")
    if seen.is_text_unread and any(found.lacks_inputs for found in asking.values()):
        caveats.append("Some reports or notes have not been searched for what is missing.")
    return Line(
        model,
        _urgency(answers, changes),
        _summary(answers, is_asking=bool(asking)),
        max(_height(m, found) for m, found in answers.items()),
        caveats,
        *_day(model, answers[model]),
        changes,
        _due(asking),
        _awaited(asking),
    )


def _summary(answers: Answers, *, is_asking: bool) -> str:
    """A card's summary, except that missing inputs have a column of their own."""
    asks_if_it_applies = any(a.diagnosis and a.diagnosis.only_text for a in answers.values())
    only_lacks_inputs = all(found.deciding and not found.tier for found in answers.values())
    if asks_if_it_applies or not (is_asking and only_lacks_inputs):
        return questions.summary(answers)
    lead = next((f"{found.lead}. " for found in answers.values() if found.lead), "")
    return f"{lead}{topic_of(next(iter(answers)))} cannot be stated yet"


def _changes(changes: Mapping[Model, Change], models: Sequence[Model]) -> list[Change]:
    """Where models share a line, a headline says whose it is unless they all agree."""
    is_shared = len({changes[model].headline for model in models}) == 1
    said: set[str] = set()
    merged = []
    for model in models:
        change = changes[model]
        headline = change.headline
        if headline and not is_shared:
            headline = f"{questions.name_of(model)}: {inline(headline)}"
        details = [text for text in change.details if text not in said]
        headline = "" if headline in said else headline
        said.update([headline, *details])
        if headline or details:
            merged.append(change._replace(headline=headline, details=details))
    return merged


def _urgency(answers: Answers, changes: Sequence[Change]) -> Urgency:
    if any(found.outcome and is_warning(found) for found in answers.values()):
        return Urgency.OUTCOME
    if questions.warning(answers):
        return Urgency.WARNING
    if not any(map(is_shown, answers.values())):
        return Urgency.DORMANT
    is_worse = any(change.is_worse for change in changes)
    if is_worse or any(_is_notable(model, found) for model, found in answers.items()):
        return Urgency.NOTABLE
    return Urgency.SETTLED if any(found.tier for found in answers.values()) else Urgency.NO_TIER


def _is_notable(model: Model, found: Assessment) -> bool:
    is_top = found.tier == model.top_tier and not wording.at_day_zero(model, found)
    for_everyone = {action.id for action in model.definition.actions if action.always}
    return is_top or bool(found.lead) or any(due.action in for_everyone for due in found.actions)


def _height(model: Model, found: Assessment) -> float:
    tiers = list(model.definition.tiers)
    return tiers.index(found.tier) / max(len(tiers) - 1, 1) if found.tier else 0


def _day(model: Model, found: Assessment) -> tuple[str, str]:
    """The day, such as `Day +41`, and what it is counted from."""
    anchor = found.anchor
    if anchor and anchor.planned:
        return "Planned", f"for {readable(anchor.planned_for)}" if anchor.planned_for else ""
    if anchor is None or anchor.date is None:
        return "Day not known", ""
    label = anchor.label or model.definition.anchor.label
    return (
        f"Day {anchor.day:+}" if anchor.day else "Day 0",
        f"from {label}, {readable(anchor.date)}",
    )


def _due(answers: Answers) -> list[str]:
    """What the cards would suggest ordering. Those that are due on the same days share a line."""
    undated: list[str] = []
    by_days: dict[str, list[str]] = defaultdict(list)
    for model, found in answers.items():
        labels = {action.id: action.label for action in model.definition.actions}
        for due in sorted(found.actions, key=lambda due: due.period or ()):
            label = labels[due.action]
            if due.period:
                days = dict.fromkeys(_near_day(day, found.as_of) for day in due.period)
                by_days[" to ".join(days).replace("Today to", "By")].append(inline(label))
            elif due.last_done is None:
                undated.append(label)
            else:
                undated.append(f"{label} (last done {_days_ago(due.last_done)})")
    dated = (f"{days}: {'; '.join(dict.fromkeys(names))}" for days, names in by_days.items())
    return [*dict.fromkeys(undated), *dated]


def _near_day(day: str, today: str) -> str:
    return "Today" if day == today else short_date(day, today)


def _days_ago(days: int) -> str:
    return "yesterday" if days == 1 else f"{days} days ago"


def _awaited(answers: Answers) -> list[str]:
    """What a person must confirm or enter. An input that cannot change the tier awaits nobody."""
    proposed = [named(m, p.input) for m, found in answers.items() for p in found.proposed]
    deciding = [named(m, name) for m, found in answers.items() for name in wording.wanted(found)]
    tasks = {
        "Confirm": list(dict.fromkeys(proposed)),
        "Needs": [name for name in dict.fromkeys(deciding) if name not in proposed],
    }
    return [f"{task}: {some_of(names)}" for task, names in tasks.items() if names]

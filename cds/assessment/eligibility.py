"""The first questions, which rule out nearly every patient: diagnosis, day 0, period and death."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TypeVar

from cds.assessment.assessment import Diagnosis
from cds.chart.chart import Chart, Unread
from cds.chart.dates import parse_when
from cds.chart.items import Event, Item
from cds.chart.timeline import Timeline
from cds.models.anchors.anchor import DayZero, NotApplicable
from cds.models.anchors.history import History
from cds.models.findings import find
from cds.models.model import Model

_Answer = TypeVar("_Answer")


def check_all(checks: Iterable[Callable[[], _Answer]]) -> list[_Answer]:
    """Runs checks that can each rule the patient out, and returns their answers.

    A check that needs an unread part of the record does not stop the others. So a patient whom a
    later check rules out costs no fetch, and otherwise all the parts are fetched in one round.
    """
    answers, unread = [], set[str]()
    for check in checks:
        try:
            answers.append(check())
        except Unread as more:
            unread |= more.parts
    if unread:
        raise Unread(unread)
    return answers


def qualifying(model: Model, from_today: Timeline) -> list[Item]:
    """The diagnoses. Raises `NotApplicable` if there is none, or if there can be no day 0."""
    checks: list[Callable[[], list[Item] | None]] = [
        partial(_diagnoses, model, from_today),
        partial(_check_anchor, model, from_today),
    ]
    diagnoses, _ = check_all(checks)
    assert diagnoses
    return diagnoses


def _diagnoses(model: Model, from_today: Timeline) -> list[Item]:
    """The coded ones or, with none, the signs that are still to be confirmed."""
    population = model.definition.population
    for findings in (population.diagnoses, population.unconfirmed):
        if found := [item for f in findings for item in find(from_today, f, every=True).items]:
            return found
    raise NotApplicable("No qualifying diagnosis is recorded.", model.diagnosis_concepts)


def _check_anchor(model: Model, from_today: Timeline) -> None:
    """Signs and plans can cost a search, so they are looked for only beside a diagnosis."""
    anchor = model.definition.anchor
    try:
        anchor.check_possible(from_today)
    except NotApplicable:
        if not from_today.chart.has_any([*model.diagnosis_concepts, *model.diagnosis_signs]):
            raise
        if not (anchor.any_signs_seen(from_today) or anchor.may_be_planned(from_today)):
            raise


def main_diagnosis(model: Model, diagnoses: Sequence[Item]) -> Diagnosis:
    """A Condition is preferred to a result, and a current one to one that is over."""

    def preference(item: Item) -> tuple[bool, bool, str]:
        return not isinstance(item, Event), isinstance(item, Event) and item.is_over, item.source

    item = min(diagnoses, key=preference)
    named = [*model.diagnosis_concepts, *model.diagnosis_signs]
    concepts = item.concepts if isinstance(item, Event) else ()
    titles = (model.concept(name).entry.title for name in named if name in concepts)
    only_text = any(sign in concepts for sign in model.diagnosis_signs)
    return Diagnosis(item.source, next(titles, None), only_text)


def day_zero_of(model: Model, history: History) -> DayZero:
    """Raises `NotApplicable` if there is none, the model's period is over, or the patient died."""
    definition = model.definition
    day_zero = definition.anchor.day_zero(history)
    if not history.looking_back:
        # If the model has an outcome, one from the period's last days may still need its card.
        grace = definition.after_outcome.shown_for if model.outcomes else 0
        check_period(model, days_since(day_zero), grace)
    if has_died(history.chart, day_zero, looking_back=history.looking_back):
        raise NotApplicable("The patient has died.", ended=True)
    return day_zero


def days_since(day_zero: DayZero) -> int:
    start = day_zero.counted_from
    return day_zero.calendar.today - start if start else 0


def check_period(model: Model, day: int, grace: int = 0) -> None:
    anchor, last_day = model.definition.anchor, model.definition.population.last_day
    if day > last_day + grace:
        reason = f"It is day {day}, and the model ends at day {last_day:.0f}."
        # A record that could not be read might have been a later transplant, stay or course.
        absent = anchor.concepts() if anchor.can_recur else []
        raise NotApplicable(reason, absent, ended=True)


def has_died(chart: Chart, day_zero: DayZero, *, looking_back: bool = False) -> bool:
    """By today or, in a study, before day 0."""
    patient, calendar = chart.patient, day_zero.calendar
    died = parse_when(patient.deceased_date_time)
    if looking_back:
        start = day_zero.counted_from
        return bool(died and start and calendar.days(died)[1] < start)
    is_dated = bool(patient.deceased_date_time) and calendar.has_come(died)
    return bool(patient.deceased_boolean) or is_dated

"""Looks for a result which shows that the predicted event has happened."""

from msgspec.structs import asdict

from cds.assessment.case import Case
from cds.assessment.describing import describe, describe_result
from cds.assessment.findings import find, latest, meets
from cds.assessment.result import InputValue, NotApplicable, PredictedEvent
from cds.chart.items import Result
from cds.chart.times import When
from cds.models.definition import Exclusion


def find_outcome(case: Case) -> tuple[str, PredictedEvent] | None:
    """The reason that the model no longer applies, and the latest result that shows it.

    Looking back, only what was known by day 0 counts, and it leaves the patient out of the study.
    """
    if case.anchor.day is None:
        return None
    timeline = case.timeline
    shown = [(found, rule) for rule in case.model.outcomes if (found := _showing(case, rule))]
    if not shown:
        return None
    (value, when), rule = max(shown, key=lambda item: _day(case, item[0][1]))
    reason = f"{rule.reason} ({value.sources[0]})"
    if case.looking_back:
        raise NotApplicable(reason, ended=True)
    days_ago = timeline.calendar.today - _day(case, when)
    is_recent = days_ago <= case.model.definition.after_outcome.shown_for
    event = PredictedEvent(
        **asdict(value),
        event=rule.reason,
        input=rule.concept,
        days_ago=days_ago,
        is_recent=is_recent,
    )
    return reason, event


def _day(case: Case, when: When | None) -> int:
    """An undated or vaguely dated result is taken as recent, so that it is not passed over."""
    calendar = case.timeline.calendar
    return min(calendar.days(when)[1], calendar.today) if when else calendar.today


def _showing(case: Case, rule: Exclusion) -> tuple[InputValue, When | None] | None:
    """The latest result since day 0 that meets the rule, or else the baseline value if it does."""
    timeline, concept = case.timeline, case.model.concept(rule.concept)
    if asked := case.as_known_then(rule):
        found = find(timeline, asked)
        if found.facts:
            result = latest(timeline, found.facts)
            assert isinstance(result, Result)
            values = found.values[result.source]
            return describe_result(timeline, concept, result, values), result.when
        case.note_exclusion(asked, found)
    if slot := case.model.slots.get(rule.concept):
        baseline = case.read(slot)
        measured = baseline.measured or baseline.values
        if measured and meets(measured, rule, concept):
            return describe(timeline, concept, baseline, None), baseline.when
    return None

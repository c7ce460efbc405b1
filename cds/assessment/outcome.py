"""The outcome: a result which shows that the event that the model predicts has happened."""

from typing import NamedTuple

from msgspec.structs import asdict

from cds.assessment.assessment import InputValue, PredictedEvent
from cds.assessment.case import Case, Remarks
from cds.assessment.exclusions import as_known_then, remarks_if_not_met
from cds.assessment.input_values import describe, describe_result
from cds.chart.dates import When
from cds.chart.items import Result
from cds.models.anchors.anchor import NotApplicable
from cds.models.definition import Exclusion
from cds.models.findings import Found, find, latest


def find_outcome(case: Case) -> tuple[PredictedEvent | None, Remarks]:
    """The latest result that shows the event, and remarks on those that might have.

    In a study only what was known by day 0 counts, and it leaves the patient out.
    """
    remarks, events = Remarks(), []
    for rule in case.model.outcomes if case.day_zero.day is not None else ():
        asked = as_known_then(case, rule)
        found = find(case.timeline, asked) if asked else Found()
        if shown := _latest_result(case, rule, found) or _at_baseline(case, rule):
            events.append(_event(case, rule, shown))
        elif asked:
            remarks += remarks_if_not_met(case, asked, found)
    outcome = min(events, key=lambda event: event.days_ago, default=None)
    if outcome and case.looking_back:
        raise NotApplicable(outcome.event, ended=True, sources=outcome.sources[:1])
    return outcome, remarks


class _Shown(NamedTuple):
    value: InputValue
    when: When | None


def _latest_result(case: Case, rule: Exclusion, found: Found) -> _Shown | None:
    if not found.items:
        return None
    result, concept = latest(case.timeline, found.items), case.model.concept(rule.concept)
    assert isinstance(result, Result)
    value = describe_result(case.timeline, concept, result, found.values[result.source])
    return _Shown(value, result.when)


def _at_baseline(case: Case, rule: Exclusion) -> _Shown | None:
    """If the rule's concept is an input too, its value from before day 0 may already meet it."""
    slot = case.model.slots.get(rule.concept)
    if slot is None:
        return None
    baseline, concept = case.reading(slot), case.model.concept(rule.concept)
    measured = baseline.measured or baseline.values
    if not (measured and rule.is_met_by(measured, concept)):
        return None
    return _Shown(describe(case.timeline, concept, baseline), baseline.when)


def _event(case: Case, rule: Exclusion, shown: _Shown) -> PredictedEvent:
    """An undated or vaguely dated result is as recent as it can be, so that it is not missed."""
    calendar = case.timeline.calendar
    days_ago = max(calendar.today - max(calendar.days(shown.when)), 0) if shown.when else 0
    return PredictedEvent(
        **asdict(shown.value),
        event=rule.reason,
        input=rule.concept,
        days_ago=days_ago,
        is_recent=days_ago <= case.model.definition.after_outcome.shown_for,
    )

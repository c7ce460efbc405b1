"""The tests to order along with a treatment, because the model lacks an input that they give."""

import math

from msgspec.structs import replace

from cds.assessment.assessment import Assessment, Due
from cds.assessment.case import Case
from cds.chart.dates import iso, parse_when
from cds.chart.items import Event
from cds.chart.timeline import Timeline, Window
from cds.models.definition import Action
from cds.models.model import Model

_COMING_OR_DONE = ("active", "on-hold", "draft", "unknown", "", "completed")
# Servers often leave old orders active for good, so one older than this will bring no result.
_DAYS_AWAITED = 28


def baseline_window(case: Case, action: Action) -> Window | None:
    """The days, from today, on which the test would give a missing input. None if there are none.

    A result that cannot be used is not missing: the card names it, and a repeat would not help.
    """
    if case.day_zero.day is None:
        return None
    today, ahead, windows = case.timeline.today, _days_to_wait(case), []
    for slot in case.model.slots.values():
        if slot.input in action.baseline:
            first, last = slot.days or case.model.inputs[slot.input].days
            last, reading = min(last, case.baseline_end.latest), case.reading(slot)
            if today <= last and not (reading.values or reading.unusable):
                windows.append((max(first + ahead, today), last + ahead))
    return min(windows, default=None)


def _days_to_wait(case: Case) -> int:
    """A plan counts its days from today, but a result must still count on the day it is for."""
    planned_for = parse_when(case.day_zero.planned_for)
    return max(min(case.timeline.days(planned_for)), 0) if planned_for else 0


def is_baseline_on_order(timeline: Timeline, action: Action, window: Window) -> bool:
    """The drafts that are being signed count too."""
    names = (
        name for name in (action.order, *action.done_by) if not timeline.concept(name).is_result
    )
    orders = (order for name in names for order in timeline.chart.events(name))
    return any(_is_awaited(timeline, order, window) for order in orders)


def _is_awaited(timeline: Timeline, order: Event, window: Window) -> bool:
    if order.status not in _COMING_OR_DONE:
        return False
    if order.end and order.status != "completed":
        return max(timeline.days(order.end)) >= timeline.today
    when = order.due or order.when
    return when is None or max(timeline.days(when)) >= window[0] - _DAYS_AWAITED


def baseline_due(timeline: Timeline, action: Action, window: Window) -> Due:
    """The order has dates only if a sample taken today would be too early to count."""
    first, last = window
    if first <= timeline.today:
        return Due(action.id)
    start = iso(timeline.day_zero + int(first))
    end = iso(timeline.day_zero + int(last)) if math.isfinite(last) else start
    return Due(action.id, period=(start, end))


def without_reported_tests(model: Model, answer: Assessment) -> Assessment:
    """Leaves out each test whose result a report already gives, though it is not yet confirmed."""
    sought = set(answer.missing).difference(proposal.input for proposal in answer.proposed)
    inputs = {model.slots[name].input for name in sought & model.slots.keys()}
    tests = (action for action in model.definition.actions if action.baseline)
    reported = {test.id for test in tests if inputs.isdisjoint(test.baseline)}
    return replace(answer, actions=[due for due in answer.actions if due.action not in reported])

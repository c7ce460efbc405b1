"""Decides which of a model's actions are worth suggesting today.

An action is *due* unless it is on order, or was done recently enough. One that `measures` a
stage's inputs is due for the next stage's window that still lacks a result. For those that give
a `baseline`, see `baseline_tests.py`.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cds.assessment.assessment import Assessment, Due
from cds.assessment.baseline_tests import baseline_due, baseline_window, is_baseline_on_order
from cds.assessment.case import Case, Remarks
from cds.chart.chart import Unread
from cds.chart.dates import iso
from cds.chart.items import Event, Item, Result
from cds.chart.resources import MedicationAdministration, Procedure
from cds.chart.timeline import Filed, Timeline, Window
from cds.chart.values.measurements import as_recorded
from cds.core.values import extent
from cds.models.definition import Action
from cds.models.spans import ALWAYS

ORDERS_UNREAD = "Existing orders could not be read: check them before ordering."
_OPEN_STATUSES = ("active", "on-hold", "draft", "unknown", "")
# Servers often leave old orders active for good, so one from before this day is not open.
_EARLIEST_OPEN_ORDER = -60


def usual_actions(
    case: Case, tier: str | None, news: Remarks, *, is_in_doubt: bool
) -> list[Action]:
    """Those that notices suggest, then those that fit the tier and the day, done already or not."""
    actions = [
        action for action in case.model.definition.actions if action.id not in news.withdrawn
    ]
    suggested = [action for action in actions if action.id in news.suggested]
    others = (action for action in actions if action.id not in news.suggested)
    return suggested + [action for action in others if _fits(case, action, tier, is_in_doubt)]


def _fits(case: Case, action: Action, tier: str | None, is_in_doubt: bool) -> bool:
    """While it is in doubt that the model applies, only baseline and `always` actions fit."""
    first_day, last_day = action.days
    if not first_day <= case.timeline.today <= last_day:
        return False
    if action.baseline and not case.timeline.chart.drafts:
        return False
    if is_in_doubt and not (action.always or action.baseline):
        return False
    if action.tiers is not None and tier not in action.tiers:
        return False
    if action.when is None:
        return True
    slot = case.model.slots.get(action.when.input)
    values = case.reading(slot).values if slot and case.day_zero.day else ()
    return bool(values) and max(extent(values)) < action.when.below


def with_actions(case: Case, answer: Assessment, actions: Iterable[Action]) -> Assessment:
    """Adds those that are due. A baseline test comes first, and is not suggested twice over."""
    timeline, suggestions, notes = case.timeline, [], answer.notes
    baseline_orders: set[str] = set()
    for action in sorted(actions, key=lambda action: not action.baseline):
        window = _window_of(case, action)
        if action.order in baseline_orders or ((action.measures or action.baseline) and not window):
            continue
        try:
            suggestion = _due(case, action, window)
        except Unread as unread:
            if not unread.parts <= timeline.chart.failed.keys():
                raise
            # The tier does not rest on existing orders, so it is still worth giving.
            suggestion = _suggestion(timeline, action, window)
            notes = [*answer.notes, ORDERS_UNREAD]
        if suggestion:
            suggestions.append(suggestion)
            if action.baseline:
                baseline_orders.add(action.order)
    return replace(answer, actions=suggestions, notes=notes)


def _window_of(case: Case, action: Action) -> Window | None:
    if action.baseline:
        return baseline_window(case, action)
    return _next_window(case, action) if action.measures else None


def _next_window(case: Case, action: Action) -> Window | None:
    """The first stage window, not yet closed, that lacks a result which the action would give."""
    is_dated = case.day_zero.day is not None
    windows = [
        slot.days
        for slot in case.model.slots.values()
        if slot.days
        and slot.input in action.measures
        and max(slot.days) >= case.timeline.today
        and not (is_dated and case.reading(slot).values)
    ]
    return min(windows, default=None)


def _due(case: Case, action: Action, window: Window | None) -> Due | None:
    """None if the action is on order, or was done recently enough."""
    timeline = case.timeline
    if action.baseline and window:
        is_on_order = is_baseline_on_order(timeline, action, window)
        return None if is_on_order else _suggestion(timeline, action, window)
    done_days: list[int] = []
    for name in (action.order, *action.done_by):
        past = _past(timeline.limited_to((action.counts_from, math.inf)), action, name, window)
        is_needed_once = not (window or action.fresh_days)
        is_on_order = any(not _was_for_baseline(case, action, order) for order in past.open_orders)
        if is_on_order or (past.was_done_undated and is_needed_once):
            return None
        done_days += [day for day in past.done_days if day >= action.counts_from]
    if window or not done_days:
        return _suggestion(timeline, action, window)
    days_ago = timeline.today - max(done_days)
    is_stale = action.fresh_days and days_ago >= action.fresh_days
    return Due(action.id, last_done=days_ago) if is_stale else None


def _was_for_baseline(case: Case, action: Action, order: Event) -> bool:
    """A baseline test's order that is left active after its result must not stop the next test."""
    timeline, actions = case.timeline, case.model.definition.actions
    if not any(other.baseline and other.order == action.order for other in actions):
        return False
    if order.when is None or order.end or getattr(order.resource, "occurrence_timing", None):
        return False
    ordered_for = max(timeline.days(order.due or order.when))
    results = (name for name in action.done_by if timeline.concept(name).is_result)
    since = timeline.limited_to((ordered_for, math.inf))
    done = (day for name in results for day in _past(since, action, name, None).done_days)
    return ordered_for < action.counts_from and any(day >= ordered_for for day in done)


def _suggestion(timeline: Timeline, action: Action, window: Window | None) -> Due:
    if window is None:
        return Due(action.id)
    if action.baseline:
        return baseline_due(timeline, action, window)
    start, end = (timeline.day_zero + int(max(day, timeline.today)) for day in window)
    return Due(action.id, period=(iso(start), iso(end)))


class _Past(NamedTuple):
    """What the record has of one test, drug or procedure, up to today."""

    open_orders: list[Event]
    done_days: list[int]
    was_done_undated: bool


def _past(timeline: Timeline, action: Action, name: str, window: Window | None) -> _Past:
    concept = timeline.concept(name)
    is_drug = concept.entry.kind == "drug"
    done: Sequence[Item]
    if concept.is_result:
        open_orders, done = [], _latest_results(timeline, name)
    else:
        # Looking up every Medication is costly, and only worth it to avoid a duplicate drug order.
        if is_drug and name == action.order:
            timeline.unnamed_drugs((action.counts_from, timeline.today))
        events = _events(timeline, action, name)
        open_orders = [event for event in events if _is_open_order(timeline, event, window)]
        done = [event for event in events if _was_done(event, is_drug)]
    days = [min(timeline.days(item.when)) for item in done if item.when]
    return _Past(
        open_orders,
        done_days=[day for day in days if day <= timeline.today],
        was_done_undated=len(days) < len(done),
    )


def _events(timeline: Timeline, action: Action, name: str) -> list[Event]:
    """Those up to today. An unsigned draft must not silence what every patient needs."""
    return [
        event
        for event in timeline.chart.events(name)
        if not (event.proposed and action.always)
        and (event.when is None or min(timeline.days(event.when)) <= timeline.today)
    ]


def _latest_results(timeline: Timeline, name: str) -> list[Result]:
    """The last day's results that count as done, and any that have no exact day."""
    results, is_panel = timeline.results(name), timeline.concept(name).entry.kind == "panel"

    def done(filed: list[Filed]) -> list[Result]:
        return [result for result, _ in filed if is_panel or as_recorded(result.part)]

    days = sorted(timeline.days_with_results(results, ALWAYS), reverse=True)
    latest = next(filter(None, (done(results.on_day[day]) for day in days)), [])
    return latest + done(results.others)


def _is_an_order(event: Event) -> bool:
    return not isinstance(event.resource, MedicationAdministration | Procedure)


def _was_done(event: Event, is_drug: bool) -> bool:
    if not _is_an_order(event):
        return not event.proposed
    # A drug that was ordered is not offered again once the time for its dose has passed.
    has_run_out = is_drug and event.status == "active" and event.end is not None
    return event.status == "completed" or has_run_out


def _is_open_order(timeline: Timeline, order: Event, window: Window | None) -> bool:
    """With a `window`, an order that is meant for before it opens does not count."""
    if not _is_an_order(order) or order.status not in _OPEN_STATUSES:
        return False
    opens = min(window) if window else 0
    if order.end:
        return max(timeline.days(order.end)) >= max(timeline.today, opens)
    if window and order.due and max(timeline.days(order.due)) < opens:
        return False
    return order.when is None or max(timeline.days(order.when)) >= _EARLIEST_OPEN_ORDER

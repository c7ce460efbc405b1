"""Decides which of a model's actions are worth suggesting today."""

from collections.abc import Collection, Mapping

from cds.assessment.case import Case
from cds.assessment.inputs import Reading
from cds.assessment.result import Due
from cds.chart.chart import Unread
from cds.chart.items import Event, Result
from cds.chart.resources import MedicationAdministration, Procedure
from cds.chart.results import as_recorded
from cds.chart.timeline import Filed, Timeline, Window
from cds.chart.times import iso
from cds.core.values import extent
from cds.models.definition import Action
from cds.models.formulas import ALWAYS
from cds.models.model import Model

ORDERS_UNREAD = "Existing orders could not be read: check them before ordering."
_OPEN = ("active", "on-hold", "draft", "unknown", "")
_EARLIEST_OPEN_ORDER = -60


def add_actions(case: Case) -> None:
    model, report, timeline = case.model, case.report, case.timeline
    today, recorded = timeline.today, case.recorded()
    offered = [action for action in model.definition.actions if action.id in case.suggested]
    if report.outcome is None:
        usual = wanted(model, today, report.tier, case.readings, bool(case.doubts))
        offered += [action for action in usual if action.id not in case.suggested]
    for action in offered:
        period = next_window(model, action, today, recorded)
        if action.id in case.withdrawn or (action.measures and period is None):
            continue
        try:
            suggestion = due(timeline, action, period)
        except Unread as unread:
            if not unread.parts <= timeline.chart.failed.keys():
                raise
            # The tier does not rest on existing orders, so it is still worth giving.
            suggestion = unchecked(timeline, action, period)
            if ORDERS_UNREAD not in report.notes:
                report.notes.append(ORDERS_UNREAD)
        if suggestion:
            report.actions.append(suggestion)


def wanted(
    model: Model, today: int, tier: str | None, readings: Mapping[str, Reading], in_doubt: bool
) -> list[Action]:
    """The actions that fit this tier, day and patient, whatever has been done already."""

    def fits(action: Action) -> bool:
        if in_doubt and not action.always:
            return False
        if action.when:
            values = readings[action.when.input].values
            if not values or extent(values)[1] >= action.when.below:
                return False
        in_period = action.days[0] <= today <= action.days[1]
        return in_period and (action.tiers is None or tier in action.tiers)

    return list(filter(fits, model.definition.actions))


def next_window(
    model: Model, action: Action, today: int, recorded: Collection[str]
) -> Window | None:
    """The first stage window, not yet closed, that lacks a result which the action would give."""
    windows = [
        slot.days
        for slot in model.slots.values()
        if slot.input in action.measures and slot.name not in recorded and slot.days
    ]
    return min((window for window in windows if window[1] >= today), default=None)


def due(timeline: Timeline, action: Action, window: Window | None) -> Due | None:
    """None when the action is on order, or was done recently enough."""
    done: list[int] = []
    for name in (action.order, *action.done_by):
        concept = timeline.concept(name)
        is_drug = concept.entry.kind == "drug"
        # Only a duplicate drug order is worth looking up every Medication for.
        if is_drug and name == action.order:
            timeline.name_drugs((action.counts_from, timeline.today))
        for fact in (
            _latest_results(timeline, name) if concept.is_result else timeline.chart.items(name)
        ):
            day = timeline.days(fact.when)[0] if fact.when else None
            if day is not None and day > timeline.today:
                continue
            if isinstance(fact, Event):
                if fact.proposed and action.always:
                    continue  # An unsigned draft must not silence what every patient needs.
                if _is_open(timeline, fact, window):
                    return None
                # A drug that was ordered is not offered again once its dose's time has passed.
                counts = _was_done(fact) or (is_drug and fact.status == "active" and bool(fact.end))
            else:
                counts = True
            if counts and day is None and not (window or action.fresh_days):
                return None
            if counts and day is not None and day >= action.counts_from:
                done.append(day)
    if window or not done:
        return unchecked(timeline, action, window)
    age = timeline.today - max(done)
    return Due(action.id, age) if action.fresh_days and age >= action.fresh_days else None


def _latest_results(timeline: Timeline, name: str) -> list[Result]:
    """The last day's results that count as done, and any whose day is unclear."""
    shelf, is_panel = timeline.shelf(name), timeline.concept(name).entry.kind == "panel"

    def done(filed: list[Filed]) -> list[Result]:
        return [result for result, _ in filed if is_panel or as_recorded(result.part)]

    days = sorted(timeline.days_in(shelf, ALWAYS), reverse=True)
    return next(filter(None, (done(shelf.by_day[day]) for day in days)), []) + done(shelf.loose)


def unchecked(timeline: Timeline, action: Action, window: Window | None) -> Due:
    if window is None:
        return Due(action.id)
    start, end = (timeline.day_zero + int(max(day, timeline.today)) for day in window)
    return Due(action.id, period=(iso(start), iso(end)))


def _was_done(event: Event) -> bool:
    if isinstance(event.resource, MedicationAdministration | Procedure):
        return not event.proposed
    return event.status == "completed"


def _is_open(timeline: Timeline, order: Event, window: Window | None) -> bool:
    if (
        isinstance(order.resource, MedicationAdministration | Procedure)
        or order.status not in _OPEN
    ):
        return False
    if order.end:
        return timeline.days(order.end)[1] >= max(timeline.today, window[0] if window else 0)
    if window and order.due and timeline.days(order.due)[1] < window[0]:
        return False
    # Servers often leave old orders active for good.
    return order.when is None or timeline.days(order.when)[1] >= _EARLIEST_OPEN_ORDER

"""Day 0 is the first day of the latest course of treatment, or today while it is only planned."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from cds.assessment.result import NotApplicable
from cds.chart.events import codings
from cds.chart.items import Event
from cds.chart.resources import CodeableConcept, Procedure, Treatment
from cds.chart.times import Calendar
from cds.models.anchors.dating import Anchor, Dated, Dating
from cds.models.definition import CourseAnchor
from cds.terminology.index import plain_words

Purpose = Literal["ours", "other", "unclear", "unstated"]


class _Judge:
    """Tells from its codes whether a Procedure or order is the treatment that the model means."""

    def __init__(self, spec: CourseAnchor, dating: Dating) -> None:
        self.spec = spec
        self.chart = dating.chart
        self.lists = dating.chart.terminology.tables["list"]

    def has_modality(self, event: Event) -> bool:
        listed = self.lists.find(codings(event.resource))
        return self.spec.modality in listed or self.spec.other_modality not in listed

    def _of(self, given: CodeableConcept) -> Purpose:
        terminology, listed = self.chart.terminology, self.lists.find(given.coding)
        words = plain_words(" ".join(given.wording()))

        def is_among(name: str) -> bool:
            stems = terminology.concepts[name].entry.words
            return name in listed or any(f" {stem}" in f" {words}" for stem in stems)

        if is_among(self.spec.purposes):
            return "ours"
        if self.spec.neutral_purposes in listed:
            return "unstated"
        if any(terminology.systems.is_standard(coding.system) for coding in given.coding):
            return "other"
        return "unclear" if words or given.coding else "unstated"

    def purpose(self, events: Sequence[Event]) -> Purpose:
        """Both the disease and the site must fit: a metastasis in the spine is another site."""
        treatments = [e.resource for e in events if isinstance(e.resource, Treatment)]
        sides = [
            {self._of(reason) for t in treatments for reason in self.chart.reasons(t)},
            {self._of(site) for t in treatments for site in t.body_site},
        ]
        if any("other" in side and "ours" not in side for side in sides):
            return "other"
        if any("ours" in side for side in sides):
            return "ours"
        return "unclear" if any("unclear" in side for side in sides) else "unstated"


def _events(items: Sequence[Dated]) -> list[Event]:
    return [item.fact for item in items if isinstance(item.fact, Event)]


def _plans(spec: CourseAnchor, dating: Dating, after: float | None) -> list[Event]:
    calendar = dating.calendar
    prepared = [e for e in dating.chart.events(spec.procedure) if e.status == "preparation"]
    ordered = [e for e in dating.happened(spec.order) if e.status in ("active", "")]

    def is_current(plan: Event) -> bool:
        if plan.when is None:
            return after is None
        day = dating.day(plan.when)
        is_new = after is None or day > after
        return is_new and calendar.at(plan.when).today - day <= spec.plan_lasts

    return list(filter(is_current, prepared + ordered))


def _orders_for(spec: CourseAnchor, dating: Dating, delivered: list[Event]) -> list[Event]:
    """Those that the Procedures are based on. The intent is often on the order alone."""
    procedures = (event.resource for event in delivered if isinstance(event.resource, Procedure))
    named = {dating.chart.address_of(basis) for done in procedures for basis in done.based_on}
    return (
        [order for order in dating.happened(spec.order) if order.source in named] if named else []
    )


def _last_day(spec: CourseAnchor, dating: Dating, item: Dated, calendar: Calendar) -> int:
    (event,) = _events([item])
    if event.end:
        return dating.day(event.end, calendar.at(item.when))
    is_running = event.status == "in-progress" and getattr(event.resource, "performed_period", None)
    return min(item.day + spec.unended_lasts, dating.calendar.today) if is_running else item.day


def course(spec: CourseAnchor, dating: Dating) -> Anchor:
    treatment = dating.chart.terminology.concepts[spec.procedure].entry.title.lower()
    judge, stated = _Judge(spec, dating), dating.stated(spec.date)
    delivered = list(filter(judge.has_modality, dating.happened(spec.procedure)))
    dated = dating.in_order(delivered)
    courses = dating.runs(dated, spec.same_within, partial(_last_day, spec, dating))
    latest, last_day = courses[-1] if courses else ([], 0)

    plans = []
    if not latest:
        plans = _plans(spec, dating, None)
    elif dating.calendar.today - last_day > spec.same_within:
        # What is ordered soon after a delivery belongs to that course, such as a boost.
        is_other = judge.purpose(_events(latest)) == "other"
        plans = _plans(spec, dating, last_day + (0 if is_other else spec.same_within))
    plans = list(filter(judge.has_modality, plans))
    if stated and not latest and (delivered or plans):
        events = delivered + plans
        anchor = dating.anchor_at(stated, events)
    elif delivered and not latest:
        events, anchor = delivered, dating.unanchored(delivered, spec.date)
    elif plans:
        calendar = dating.calendar.at(next((item.when for item in dating.in_order(plans)), None))
        sources = sorted({plan.source for plan in plans})
        events, anchor = plans, Anchor(calendar.today, calendar, sources, planned=True)
        anchor.events = [plan for plan in plans if judge.purpose([plan]) != "other"]
    elif latest:
        events = _events(latest)
        ours = [item for item in latest if judge.purpose(_events([item])) != "other"]
        anchor = dating.anchor_at((ours or latest)[0])
        anchor.events = [*_events(ours), *_orders_for(spec, dating, _events(ours))]
    else:
        raise NotApplicable(f"No {treatment} is recorded or planned.", [spec.procedure, spec.order])

    purpose = judge.purpose(events)
    if purpose == "other":
        reason = f"The latest {treatment} is recorded as for another site or disease."
        raise NotApplicable(reason, [spec.procedure, spec.order])
    if purpose == "unclear" and anchor.day is not None:
        anchor.asks = spec.confirmed_by
    return anchor

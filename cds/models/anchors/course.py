"""The `course` anchor: day 0 is the first day of the latest course of treatment.

Deliveries within `same_within` days of each other are one course. While a course is only ordered
or being prepared, day 0 is today. The course must be for the disease and site that the model means.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import ClassVar, Literal, TypeAlias

from msgspec.structs import replace

from cds.chart.chart import Chart
from cds.chart.dates import Calendar, When
from cds.chart.items import Event, Item
from cds.chart.resource_types import codings
from cds.chart.resources import CodeableConcept, Procedure, Treatment
from cds.chart.timeline import Timeline
from cds.models.anchors.anchor import (
    Anchor,
    DayZero,
    NotApplicable,
    day_zero_at,
    day_zero_unknown,
    sign_text,
)
from cds.models.anchors.history import Dated, Distances, History, Run, dates_of
from cds.models.findings import latest
from cds.terminology.index import plain_words

Purpose: TypeAlias = Literal["ours", "other", "unclear", "unstated"]
"""What a treatment is recorded as being for. `ours` is what the model means, and `unclear` is a
local code or free text that we cannot place."""


class CourseAnchor(Anchor):
    kind: Literal["course"]
    procedure: str
    order: str
    other_modality: str
    """A list of codes for kinds of the treatment that do not count, such as brachytherapy."""
    modality: str
    """A list of codes that count even beside one of those."""
    purposes: str
    """A list of the diseases and body sites that the model means."""
    neutral_purposes: str
    """A list of the reasons that say nothing of the disease, such as "radiotherapy session"."""
    same_within: int
    plan_lasts: int
    """For how many days an order that has not been carried out still counts as a plan."""
    unended_lasts: int
    """How many days a course in progress is taken to last, if it has no end."""
    confirmed_by: str
    """The input to ask for when the purpose is unclear."""

    concept_kinds: ClassVar[dict[str, str]] = {"order": "order", "procedure": "procedure"}

    def concepts(self) -> list[str]:
        return [self.procedure, self.order, self.date]

    def code_lists(self) -> list[str]:
        return [self.modality, self.other_modality, self.purposes, self.neutral_purposes]

    def needed_inputs(self) -> list[str]:
        return [self.confirmed_by]

    def stand_in_events(self) -> list[str]:
        return [self.procedure]

    def distances(self) -> Distances:
        limits = [self.same_within, self.unended_lasts, self.unended_lasts + self.same_within]
        return Distances(between_records=[*limits, 0], before_today=[*limits, self.plan_lasts])

    def compared_dates(self, from_today: Timeline, diagnoses: Sequence[Item]) -> list[When]:
        chart = from_today.chart
        # Orders are fetched only if `day_zero` turns out to need them.
        orders = chart.events(self.order) if chart.is_read(self.order) else ()
        return dates_of([*chart.events(self.procedure), *orders])

    def is_surely_for_another(self, chart: Chart, order: Event) -> bool:
        treatment = order.resource
        if not isinstance(treatment, Treatment):
            return False
        # A reason that is only referred to has not been read, and may be ours.
        stated = replace(treatment, reason_code=()) if treatment.reason_reference else treatment
        is_other = self._purpose(chart, [replace(order, resource=stated)]) == "other"
        return is_other or not self._is_our_modality(chart, order)

    def day_zero(self, history: History) -> DayZero:
        found, events = self._latest_course(history)
        purpose = self._purpose(history.chart, events)
        if purpose == "other":
            raise self._none(history, "The latest {} is recorded as for another site or disease.")
        if purpose == "unclear" and found.day is not None:
            return replace(found, asks=self.confirmed_by)
        return found

    def _latest_course(self, history: History) -> tuple[DayZero, list[Event]]:
        """Its day 0, and all of its records, whatever they are for."""
        delivered = self._of_our_modality(history, history.timeline.happened(self.procedure))
        last_day = partial(self._last_day, history)
        courses = history.runs(history.in_order(delivered), self.same_within, last_day)
        if courses:
            if plans := self._plans_after(history, courses[-1]):
                return self._planned(history, plans), plans
            return self._delivered(history, courses[-1]), _events(courses[-1].members)

        plans = self._plans(history, after=None)
        if not (delivered or plans):
            return self._from_signs(history)
        if stated := history.stated.get(self.date):
            return day_zero_at(history, stated, delivered + plans), delivered + plans
        if delivered:
            return day_zero_unknown(history, delivered, asks=self.date), delivered
        return self._planned(history, plans), plans

    def _from_signs(self, history: History) -> tuple[DayZero, list[Event]]:
        """A recent sign, such as a charge for planning, is a plan only once that is confirmed."""
        signs = self._recent(history, self.any_signs_seen(history.timeline), after=None)
        if not signs:
            raise self._none(history, "No {} is recorded or planned.")
        sign = sign_text(history.timeline, latest(history.timeline, signs))
        note = f"No course is ordered or recorded, but the record has {sign}."
        return replace(self._planned(history, signs), asks=self.confirmed_by, notes=(note,)), signs

    def _none(self, history: History, reason: str) -> NotApplicable:
        treatment = history.timeline.concept(self.procedure).entry.title.lower()
        return NotApplicable(reason.format(treatment), [self.procedure, self.order])

    def _delivered(self, history: History, course: Run) -> DayZero:
        """The course starts with its first delivery that is not for something else."""
        ours = [each for each in course.members if not self._is_other(history, _events([each]))]
        found = day_zero_at(history, (ours or course.members)[0])
        return replace(found, events=[*_events(ours), *self._orders_for(history, _events(ours))])

    def _planned(self, history: History, plans: list[Event]) -> DayZero:
        first = history.earliest(plans)
        calendar = history.calendar.at(first.when if first else None)
        sources = sorted({plan.source for plan in plans})
        ours = [plan for plan in plans if not self._is_other(history, [plan])]
        return DayZero(calendar.today, calendar, sources, events=ours, planned=True)

    def _plans_after(self, history: History, course: Run) -> list[Event]:
        """The plans for a new course, once the given one is over or if it is for something else."""
        is_over = history.calendar.today - course.last_day > self.same_within
        if self._is_other(history, _events(course.members)):
            if is_over:
                return self._plans(history, after=course.last_day)
            # An order that does not say what it is for may be the other course's own.
            plans = self._plans(history, after=course.members[0].day)
            return [plan for plan in plans if self._purpose(history.chart, [plan]) == "ours"]
        if not is_over:
            return []
        # What is ordered soon after a delivery, such as a boost, belongs to that course.
        return self._plans(history, after=course.last_day + self.same_within)

    def _plans(self, history: History, after: float | None) -> list[Event]:
        """The recent orders and preparations. With a day `after`, only those dated after it."""
        prepared = [e for e in history.chart.events(self.procedure) if e.status == "preparation"]
        ordered = [e for e in history.timeline.happened(self.order) if e.status in ("active", "")]
        return self._recent(history, prepared + ordered, after)

    def _recent(self, history: History, plans: list[Event], after: float | None) -> list[Event]:
        def is_current(plan: Event) -> bool:
            if plan.when is None:
                return after is None
            day = history.day(plan.when)
            is_recent = history.calendar.at(plan.when).today - day <= self.plan_lasts
            return is_recent and (after is None or day > after)

        return self._of_our_modality(history, filter(is_current, plans))

    def _orders_for(self, history: History, delivered: list[Event]) -> list[Event]:
        """The orders that the Procedures are based on. The intent is often on the order alone."""
        procedures = (e.resource for e in delivered if isinstance(e.resource, Procedure))
        named = {history.chart.address_of(basis) for done in procedures for basis in done.based_on}
        if not named:
            return []
        return [order for order in history.timeline.happened(self.order) if order.source in named]

    def _last_day(self, history: History, delivery: Dated, calendar: Calendar) -> int:
        (event,) = _events([delivery])
        if event.end:
            return history.day(event.end, calendar.at(delivery.when))
        if event.status == "in-progress" and getattr(event.resource, "performed_period", None):
            return min(delivery.day + self.unended_lasts, history.calendar.today)
        return delivery.day

    def _of_our_modality(self, history: History, events: Iterable[Event]) -> list[Event]:
        return [event for event in events if self._is_our_modality(history.chart, event)]

    def _is_our_modality(self, chart: Chart, event: Event) -> bool:
        listed = chart.terminology.tables["list"].find(codings(event.resource))
        return self.modality in listed or self.other_modality not in listed

    def _is_other(self, history: History, events: Sequence[Event]) -> bool:
        return self._purpose(history.chart, events) == "other"

    def _purpose(self, chart: Chart, events: Sequence[Event]) -> Purpose:
        """Neither the disease nor the site may be another: a metastasis in the spine is one."""
        treatments = [e.resource for e in events if isinstance(e.resource, Treatment)]
        diseases = {self._purpose_of(chart, r) for t in treatments for r in chart.reasons(t)}
        sites = {self._purpose_of(chart, site) for t in treatments for site in t.body_site}
        if any("other" in found and "ours" not in found for found in (diseases, sites)):
            return "other"
        if "ours" in diseases | sites:
            return "ours"
        return "unclear" if "unclear" in diseases | sites else "unstated"

    def _purpose_of(self, chart: Chart, given: CodeableConcept) -> Purpose:
        terminology = chart.terminology
        listed = terminology.tables["list"].find(given.coding)
        words = plain_words(" ".join(given.wording()))
        word_starts = terminology.concepts[self.purposes].entry.words
        if self.purposes in listed or any(f" {start}" in f" {words}" for start in word_starts):
            return "ours"
        if self.neutral_purposes in listed:
            return "unstated"
        if any(terminology.systems.is_standard(coding.system) for coding in given.coding):
            return "other"
        return "unclear" if words or given.coding else "unstated"


def _events(deliveries: Sequence[Dated]) -> list[Event]:
    return [each.item for each in deliveries if isinstance(each.item, Event)]

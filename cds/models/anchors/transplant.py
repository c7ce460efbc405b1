"""The `transplant` anchor: day 0 is the start of the latest allogeneic transplant.

Procedures within `same_within` days of each other are one transplant. Day 0 is, in order of
preference: the latest allogeneic transplant, the stated date, or the latest transplant of unstated
type. An autologous transplant never gives day 0. While one is only planned, today is day 0.

A date that a clinician enters while looking at a recorded transplant is about that transplant, and
is no sign of another one.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from msgspec.structs import replace
from pydantic import Field

from cds.chart.dates import When, readable
from cds.chart.entries import Entered
from cds.chart.items import Event, Item
from cds.chart.timeline import Timeline
from cds.core.markdown import escape, listed
from cds.core.toml_files import is_unset
from cds.models.anchors.anchor import (
    Anchor,
    DayZero,
    DonorRule,
    NotApplicable,
    day_zero_at,
    day_zero_unknown,
    sign_text,
)
from cds.models.anchors.history import (
    Dated,
    Distances,
    History,
    dates_of,
)
from cds.models.anchors.transplant_plans import PlanRule, TransplantPlans
from cds.models.findings import latest
from cds.models.phrases import inline
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model

_LATER_ONE = (
    "A later transplant of unstated type is also recorded. If it was allogeneic, this assessment "
    "describes the wrong one."
)
_OTHER_DATE = (
    "A clinician entered {} as the transplant's date, but day 0 is that of the recorded "
    "transplant. If the record is wrong, or there has been another transplant, correct the EHR."
)


class _Transplants(NamedTuple):
    """A patient's dated transplants, earliest first. Each is a list of its Procedures."""

    allogeneic: list[list[Dated]]
    autologous: list[list[Dated]]
    untyped: list[list[Dated]]


class TransplantAnchor(Anchor):
    kind: Literal["transplant"]
    allogeneic: str
    autologous: str
    untyped: str
    status: str
    """A Condition that says the patient has had a transplant, but not when."""
    same_within: int
    episode_starts: int
    """After an earlier transplant, facts from before this day describe that one."""
    second_note: str
    plan: PlanRule | None = Field(None, exclude_if=is_unset)
    donor_relation: str = "donor-relation"
    donor_named_by: list[str] = [
        "cd34-dose",
        "mnc-dose",
        "donor-type",
        "donor-relation",
        "donor-sex",
    ]

    concept_kinds: ClassVar[dict[str, str]] = {
        "allogeneic": "procedure",
        "autologous": "procedure",
        "untyped": "procedure",
        "status": "condition",
    }

    def concepts(self) -> list[str]:
        return [self.allogeneic, self.autologous, self.untyped, self.status, self.date]

    def later_concepts(self) -> list[str]:
        return [self.donor_relation]

    def plan_concepts(self) -> list[str]:
        return [*self._orders(), *self.graft_concepts()]

    def _orders(self) -> list[str]:
        return [self.plan.order] if self.plan else []

    def graft_concepts(self) -> list[str]:
        return self.plan.done_by if self.plan else []

    def mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        yield from super().mistakes(definition, terminology)
        if self.plan and terminology.concepts[self.plan.order].entry.kind != "order":
            yield f"anchor.plan.order: '{self.plan.order}' is not a concept of kind order"
        for name in self.graft_concepts():
            if not terminology.concepts[name].is_result:
                yield f"anchor.plan.done_by: '{name}' is not a result"

    def code_lists(self) -> list[str]:
        # A site's file may drop an input that the plan names, so these need only be concepts.
        return [*self.donor_named_by, *self.not_yet_known(), *self.assumed_while_planned()]

    def donor_rule(self) -> DonorRule:
        return DonorRule(self.donor_relation, self.donor_named_by)

    def stand_in_events(self) -> list[str]:
        return [self.allogeneic]

    def distances(self) -> Distances:
        return Distances([self.same_within])

    def compared_dates(self, from_today: Timeline, diagnoses: Sequence[Item]) -> list[When]:
        return dates_of(self._procedures(from_today) or self._without_procedure(from_today))

    def check_possible(self, from_today: Timeline) -> None:
        if not self._procedures(from_today) and not from_today.happened(self.status):
            raise self._no_transplant()

    def _no_transplant(self) -> NotApplicable:
        absent = self.allogeneic, self.autologous, self.untyped, self.status, *self._orders()
        return NotApplicable("No transplant is recorded.", absent)

    def day_zero(self, history: History) -> DayZero:
        procedures = self._procedures(history.timeline)
        transplants = self._transplants(history, procedures)
        stated = self._stated_date(history, transplants)

        if transplants.allogeneic:
            latest = transplants.allogeneic[-1]
            current = [p for p in latest if not _is(p, self.autologous)] or latest
            found = day_zero_at(history, current[0], _items(current))
            if stated and self._redates(history, stated, latest):
                found, stated = _beside_entered_date(found, stated), None
        elif stated:
            current = [stated]
            # It rests on the same records as before the date was stated, to be the same episode.
            earlier_evidence = self._undated(history, procedures)
            earlier_evidence += _items(transplants.untyped[-1]) if transplants.untyped else []
            earlier_evidence = earlier_evidence or self._orders_for_it(history)
            found = day_zero_at(history, stated, earlier_evidence)
            others = [one for one in transplants.untyped if not self._redates(history, stated, one)]
            transplants = transplants._replace(untyped=others)
        elif transplants.untyped:
            current = transplants.untyped[-1]
            found = day_zero_at(history, current[0], _items(current))
        else:
            return self._without_a_date(history, procedures)

        if self._earlier(transplants, current[0].day):
            previous = self._earlier([transplants.allogeneic, transplants.untyped], current[0].day)
            found = self.as_second(found, previous)
        if stated and _was_planned_before(history, stated, current[-1].day + self.same_within):
            stated = None
        if self._has_later(transplants, stated, current[-1].day):
            found = replace(found, firm=False, notes=(*found.notes, _LATER_ONE))
        return found

    def as_second(self, found: DayZero, previous: int | None) -> DayZero:
        notes = (*found.notes, self.second_note)
        starts = self.episode_starts
        if previous and found.day and found.provisional:
            # However soon the plan follows, what was recorded around the last graft describes that.
            starts = max(starts, min(previous + self.same_within + 1 - found.day, 0))
        return replace(found, episode_starts=starts, previous=previous, notes=notes)

    def _procedures(self, from_today: Timeline) -> list[Event]:
        concepts = self.allogeneic, self.autologous, self.untyped
        return [event for concept in concepts for event in from_today.happened(concept)]

    def _without_procedure(self, from_today: Timeline) -> list[Event]:
        return from_today.happened(self.status) or self.any_signs_seen(from_today)

    def _transplants(self, history: History, procedures: list[Event]) -> _Transplants:
        """One allogeneic code makes a transplant allogeneic, whatever else it is coded as."""
        transplants = _Transplants([], [], [])
        for members, _ in history.runs(history.in_order(procedures), self.same_within):
            if any(_is(procedure, self.allogeneic) for procedure in members):
                transplants.allogeneic.append(members)
            elif any(_is(procedure, self.autologous) for procedure in members):
                transplants.autologous.append(members)
            else:
                transplants.untyped.append(members)
        return transplants

    def _stated_date(self, history: History, transplants: _Transplants) -> Dated | None:
        """None also if it is that of an autologous transplant, or of a plan and nothing more."""
        stated = history.stated.get(self.date)
        if stated is None:
            return None
        days = (procedure.day for members in transplants.autologous for procedure in members)
        if any(abs(day - stated.day) <= self.same_within for day in days):
            return None
        if self.plan and _was_planned_before(history, stated, stated.day):
            return stated if TransplantPlans(self, history.timeline).records_of_done() else None
        return stated

    def _redates(self, history: History, stated: Dated, transplant: list[Dated]) -> bool:
        """Whether a clinician entered the date for this transplant, with no later one planned."""
        if not isinstance(stated.item, Entered):
            return False
        if {procedure.source for procedure in transplant}.isdisjoint(
            stated.item.entry.episode.sources
        ):
            return False
        last_day = transplant[-1].day + self.same_within
        plans = TransplantPlans(self, history.timeline).records
        is_another_planned = any(not p.is_fulfilled_by(history.calendar, last_day) for p in plans)
        return stated.day <= last_day or not is_another_planned

    def _orders_for_it(self, history: History) -> list[Item]:
        records = TransplantPlans(self, history.timeline).records
        return [record.item for record in records if isinstance(record.item, Event)]

    def _undated(self, history: History, procedures: list[Event]) -> list[Item]:
        """The undated Procedures. With no Procedure at all: the status Conditions, or the signs."""
        if not procedures:
            return [*self._without_procedure(history.timeline)]
        return [procedure for procedure in procedures if procedure.when is None]

    def _without_a_date(self, history: History, procedures: list[Event]) -> DayZero:
        evidence = [
            item
            for item in self._undated(history, procedures)
            if isinstance(item, Event) and self.autologous not in item.concepts
        ]
        if procedures and not evidence:
            absent = [self.allogeneic, *self._orders()]
            raise NotApplicable("Only an autologous transplant is recorded.", absent)
        plans = TransplantPlans(self, history.timeline)
        # A search for a donor asks for a date only as long as nothing more definite is planned.
        if not evidence or (not plans.records_of_done() and plans.day_zero()):
            raise self._no_transplant()
        found = day_zero_unknown(history, evidence, asks=self.date)
        if procedures or history.timeline.happened(self.status):
            return found
        sign = sign_text(history.timeline, latest(history.timeline, evidence))
        note = (
            f"No transplant is coded, but the record has {sign}. If there has been an "
            "allogeneic transplant, give its date."
        )
        return replace(found, notes=(note,))

    def _earlier(self, types: Iterable[list[list[Dated]]], first_day: int) -> int | None:
        """The day of the last transplant of these types before the one on `first_day`."""
        last_days = (members[-1].day for of_a_type in types for members in of_a_type)
        return max((day for day in last_days if day < first_day - self.same_within), default=None)

    def _has_later(self, transplants: _Transplants, stated: Dated | None, last_day: int) -> bool:
        """Whether something that may be an allogeneic transplant came after this one."""
        starts = [members[0] for members in transplants.untyped] + ([stated] if stated else [])
        return any(start.day > last_day + self.same_within for start in starts)

    def takes_plans(self) -> bool:
        return self.plan is not None

    def not_yet_known(self) -> list[str]:
        return self.plan.not_yet_known if self.plan else []

    def assumed_while_planned(self) -> dict[str, str]:
        return self.plan.assumes if self.plan else {}

    def may_be_planned(self, from_today: Timeline) -> bool:
        """A date that a clinician entered counts too, since it may have replaced a planned one."""
        if self.plan is None:
            return False
        is_entered = any(isinstance(each, Entered) for each in from_today.chart.results(self.date))
        return is_entered or bool(TransplantPlans(self, from_today).records)

    def planned(self, from_today: Timeline) -> DayZero | None:
        return TransplantPlans(self, from_today).day_zero()

    def page_paragraphs(self, model: "Model") -> list[str]:
        return [*([self.plan.page_text(model)] if self.plan else []), *self._on_donors(model)]

    def _on_donors(self, model: "Model") -> list[str]:
        if not model.donor_concepts:
            return []
        facts = listed([inline(model.label(name)) for name in self.donor_named_by], "or")
        return [
            "Of the relatives who have results, the donor is the one whom an entry names; else the "
            f"`focus` of the {escape(facts)}; else the one marked as the donor; else the only one "
            "with the stated relation; else the only one, unless their relation contradicts the "
            "stated one. With no donor, inputs range over the relatives, and the card asks "
            "who it was."
        ]


def _beside_entered_date(found: DayZero, entered: Dated) -> DayZero:
    if entered.day == found.day:
        return found
    note = _OTHER_DATE.format(readable(date.fromordinal(entered.day).isoformat()))
    return replace(found, notes=(*found.notes, note))


def _was_planned_before(history: History, stated: Dated, day: int) -> bool:
    """Whether the date was stated in advance, and before the given day."""
    calendar, made = history.calendar, stated.item.when
    return made is not None and calendar.days(made)[1] < min(stated.day, day)


def _is(procedure: Dated, concept: str) -> bool:
    return isinstance(procedure.item, Event) and concept in procedure.item.concepts


def _items(procedures: Sequence[Dated]) -> list[Item]:
    return [procedure.item for procedure in procedures]

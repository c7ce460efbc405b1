"""The `transplant` anchor: day 0 is the start of the latest allogeneic transplant.

Procedures within `same_within` days of each other are one transplant. Day 0 is, in order of
preference: the latest allogeneic transplant, the stated date, or the latest transplant of unstated
type. An autologous transplant never gives day 0.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from cds.chart.dates import When
from cds.chart.items import Event, Item
from cds.chart.timeline import Timeline
from cds.core.markdown import escape, listed
from cds.models.anchors.anchor import (
    Anchor,
    DayZero,
    DonorRule,
    NotApplicable,
    day_zero_at,
    day_zero_unknown,
    sign_text,
)
from cds.models.anchors.history import Dated, Distances, History, dates_of
from cds.models.findings import latest
from cds.models.phrases import inline

if TYPE_CHECKING:
    from cds.models.model import Model

_LATER_ONE = (
    "A later transplant of unstated type is also recorded. If it was allogeneic, this assessment "
    "describes the wrong one."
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

    def code_lists(self) -> list[str]:
        return self.donor_named_by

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
            absent = self.allogeneic, self.autologous, self.untyped, self.status
            raise NotApplicable("No transplant is recorded.", absent)

    def day_zero(self, history: History) -> DayZero:
        procedures = self._procedures(history.timeline)
        transplants = self._transplants(history, procedures)
        stated = self._stated_date(history, transplants)

        if transplants.allogeneic:
            latest = transplants.allogeneic[-1]
            current = [p for p in latest if not _is(p, self.autologous)] or latest
            found = day_zero_at(history, current[0], _items(current))
        elif stated:
            current = [stated]
            # It rests on the same records as before the date was stated, to be the same episode.
            earlier_evidence = self._undated(history, procedures)
            earlier_evidence += _items(transplants.untyped[-1]) if transplants.untyped else []
            found = day_zero_at(history, stated, earlier_evidence)
        elif transplants.untyped:
            current = transplants.untyped[-1]
            found = day_zero_at(history, current[0], _items(current))
        else:
            return self._without_a_date(history, procedures)

        if self._has_earlier(transplants, current[0].day):
            found = replace(found, episode_starts=self.episode_starts, notes=(self.second_note,))
        if self._has_later(transplants, stated, current[-1].day):
            found = replace(found, firm=False, notes=(*found.notes, _LATER_ONE))
        return found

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
        """None also if the stated date is that of an autologous transplant."""
        stated = history.stated.get(self.date)
        days = (procedure.day for members in transplants.autologous for procedure in members)
        if stated and any(abs(day - stated.day) <= self.same_within for day in days):
            return None
        return stated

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
        if not evidence:
            raise NotApplicable("Only an autologous transplant is recorded.", [self.allogeneic])
        found = day_zero_unknown(history, evidence, asks=self.date)
        if procedures or history.timeline.happened(self.status):
            return found
        sign = sign_text(history.timeline, latest(history.timeline, evidence))
        note = (
            f"No transplant is coded, but the record has {sign}. If there has been an "
            "allogeneic transplant, give its date."
        )
        return replace(found, notes=(note,))

    def _has_earlier(self, transplants: _Transplants, first_day: int) -> bool:
        last_days = (members[-1].day for of_a_type in transplants for members in of_a_type)
        return any(day < first_day - self.same_within for day in last_days)

    def _has_later(self, transplants: _Transplants, stated: Dated | None, last_day: int) -> bool:
        """Whether something that may be an allogeneic transplant came after this one."""
        starts = [members[0] for members in transplants.untyped] + ([stated] if stated else [])
        return any(start.day > last_day + self.same_within for start in starts)

    def page_paragraphs(self, model: "Model") -> list[str]:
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


def _is(procedure: Dated, concept: str) -> bool:
    return isinstance(procedure.item, Event) and concept in procedure.item.concepts


def _items(procedures: Sequence[Dated]) -> list[Item]:
    return [procedure.item for procedure in procedures]

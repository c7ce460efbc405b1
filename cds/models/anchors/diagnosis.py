"""The `diagnosis` anchor: day 0 is the first diagnosis, and the baseline lasts until treatment."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec.structs import replace

from cds.chart.dates import When
from cds.chart.items import Event, Item
from cds.chart.timeline import Timeline
from cds.core.markdown import listed
from cds.models.anchors.anchor import (
    Anchor,
    BaselineEnd,
    DateDoubt,
    DayZero,
    NotApplicable,
    day_zero_at,
    day_zero_unknown,
)
from cds.models.anchors.history import Distances, History, dates_of
from cds.models.findings import Finding, find, find_any
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model

_NO_ONSET = (
    "The diagnosis has no onset date, so the day it was recorded is assumed to be the day of "
    "diagnosis."
)
_MAY_BE_A_RELAPSE = (
    "Treatment is recorded from long before this diagnosis was written down, so it may be a "
    "relapse. The model holds only for the first diagnosis."
)


class DiagnosisAnchor(Anchor):
    kind: Literal["diagnosis"]
    not_baseline: list[Finding]
    """Diagnoses that are not the start of the disease, such as one coded "in relapse"."""
    baseline_ends: list[str]
    """The treatments after whose start results no longer count."""
    doubts_recorded_date: list[Finding] = []
    """Signs that the disease is older than the day on which it was recorded."""

    can_recur: ClassVar[bool] = False

    def concepts(self) -> list[str]:
        return [*(finding.concept for finding in self.not_baseline), self.date]

    def later_concepts(self) -> list[str]:
        return self.baseline_ends

    def findings(self) -> list[Finding]:
        return [*self.not_baseline, *self.doubts_recorded_date]

    def mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        yield from super().mistakes(definition, terminology)
        if not any(source.has_window for source in definition.inputs.values()):
            yield "inputs: a diagnosis anchor needs an input that is picked from a window of days"

    def distances(self) -> Distances:
        return Distances([0])

    def compared_dates(self, from_today: Timeline, diagnoses: Sequence[Item]) -> list[When]:
        return dates_of(diagnoses)

    def day_zero(self, history: History) -> DayZero:
        if stated := history.stated.get(self.date):
            return day_zero_at(history, stated, history.diagnoses)
        first = self._first_diagnoses(history)
        with_onset = [item for item in first if not _is_dated_by_recording(item)]
        start = history.earliest(with_onset or first)
        if start is None:
            return day_zero_unknown(history, first, asks=self.date)
        found = day_zero_at(history, start)
        if with_onset:
            return found
        return replace(found, is_assumed=True, firm=False, notes=(_NO_ONSET,))

    def _first_diagnoses(self, history: History) -> list[Item]:
        """Those of the earliest day, or all if none is dated, that can be the disease's start."""
        later_stages = [
            item for finding in self.not_baseline for item in find(history.timeline, finding).items
        ]
        dated = history.in_order(history.diagnoses)
        earliest = [each.item for each in dated if each.day == dated[0].day] or history.diagnoses
        first = [
            item
            for item in earliest
            if not any(item.resource is later.resource for later in later_stages)
        ]
        if not first:
            # A Condition's status has no date. So a patient who was covered, and whose Condition
            # has since been updated to "in remission", looks the same: hence `ended`.
            reason = "The record starts in remission or relapse, so it has no baseline."
            raise NotApplicable(reason, ended=True)
        return first

    def date_doubt(self, timeline: Timeline, day_zero: DayZero) -> DateDoubt:
        if not day_zero.is_assumed:
            return DateDoubt()
        signs = find_any(timeline, self.doubts_recorded_date)
        return DateDoubt(_MAY_BE_A_RELAPSE if signs.may_hold else None, signs.gaps)

    def baseline_end(self, timeline: Timeline, last_day_read: float) -> BaselineEnd:
        """The day on which treatment began.

        An order begins treatment on its dosing dates or, if it has none, on the day it was placed.
        """
        timeline = timeline.limited_to((0, math.inf))
        starts = [
            timeline.days(when)
            for concept in self.baseline_ends
            for event in timeline.happened(concept)
            for when, _ in event.schedule or [(event.when, None)]
            if when
        ]
        slack = timeline.slack
        may_be_from_day_zero = [max(first, -slack) for first, last in starts if last >= 0]
        surely_from_day_zero = [last - slack for first, last in starts if first >= 0]
        earliest = min(may_be_from_day_zero, default=math.inf)
        latest = min(surely_from_day_zero, default=math.inf)
        gaps = timeline.unnamed_drugs((0, min(latest + slack, last_day_read)))
        return BaselineEnd(earliest, latest, gaps)

    def page_paragraphs(self, model: "Model") -> list[str]:
        signs = [sign.text(model.terminology, self.label) for sign in self.doubts_recorded_date]
        if not signs:
            return []
        return [
            f"With only a recorded date, the card asks for `{self.date}` if there is "
            f"{listed(signs, 'or')}."
        ]


def _is_dated_by_recording(item: Item) -> bool:
    return isinstance(item, Event) and item.dated_by == "recorded"

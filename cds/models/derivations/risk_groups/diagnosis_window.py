"""Which results describe the disease at diagnosis, and not in remission, at relapse or later."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from cds.chart.dates import When, readable
from cds.chart.items import Event, Item
from cds.chart.timeline import Timeline
from cds.chart.values.measurements import as_recorded
from cds.core.toml_files import Strict

_RELAPSED = ("relapse", "recurrence")
_DAYS_IN_A_MONTH = 31


class Diagnosed(NamedTuple):
    """The days, counted from day 0, whose results are from diagnosis."""

    first: float
    last_normal: float
    """After this, treatment may have made a result normal, so only an abnormal one counts."""
    last: float
    when: When
    dated_by: str = ""
    """Words for the card, if the record does not give the day of diagnosis."""

    def why_not(self, timeline: Timeline, when: When | None, *, is_normal: bool) -> str | None:
        """Why a result does not count, if it does not, as the end of "this result ..."."""
        if when is None:
            return "has no date"
        first, last = timeline.days(when)
        if self.first <= first and last <= (self.last_normal if is_normal else self.last):
            return None
        return f"is not from the diagnosis of {readable(timeline.calendar.label(self.when))}"


class DiagnosisWindow(Strict):
    days_before: int = Field(ge=0)
    days_after: int = Field(ge=0)
    normal_days_after: int = Field(ge=0)
    workup_starts: int = Field(le=0)
    """From this day on, samples are taken to confirm remission before day 0."""
    relapse: str
    remission: str
    """The concepts of the Conditions that say that the disease has relapsed, or is in remission."""
    treatment: list[str] = []
    """The concepts of results that exist only once treatment has begun, whatever their values."""

    def around_diagnosis(
        self, timeline: Timeline, diagnoses: Sequence[Item], abnormal: Sequence[When]
    ) -> Diagnosed | None:
        """`abnormal` has the times of the samples that show active disease."""
        conditions = [item for item in diagnoses if isinstance(item, Event)]
        relapses = [c for c in conditions if self.relapse in c.concepts or c.status in _RELAPSED]
        ends = self._day_before(timeline, relapses, -1)
        samples = _up_to(timeline, abnormal, ends)
        dated = [c for c in conditions if c.when and c not in relapses]
        earliest = min(dated, key=lambda c: _rank(timeline, c), default=None)
        if earliest and _is_onset(timeline, earliest):
            is_late = self._is_treated_before(timeline, earliest, dated)
            return None if is_late else self._from_onset(timeline, earliest, samples, ends)
        if timeline.episode_starts > -math.inf or not all(c.when for c in relapses):
            return None
        ends = self._day_before(
            timeline, self._remissions(dated), min(ends, self.workup_starts - 1)
        )
        return self._unless_late(timeline, self._without_onset(timeline, earliest, samples, ends))

    def _treated(self, timeline: Timeline) -> list[When]:
        """The times of the results that show that the disease was already being treated."""
        results = (result for name in self.treatment for result in timeline.chart.results(name))
        return [r.when for r in results if r.when and any(map(as_recorded, r.parts))]

    def _is_treated_before(self, timeline: Timeline, onset: Event, dated: Sequence[Event]) -> bool:
        assert onset.when
        days = timeline.calendar.days
        signs = self._treated(timeline) + [c.when for c in self._remissions(dated) if c.when]
        return any(days(when)[1] < days(onset.when)[0] for when in signs)

    def _unless_late(self, timeline: Timeline, found: Diagnosed | None) -> Diagnosed | None:
        """None if there is a sign of treatment sooner than a diagnosis of that date allows."""
        if found is None:
            return None
        days = timeline.calendar.days
        soonest = days(found.when)[1] + self.normal_days_after
        return None if any(days(when)[0] < soonest for when in self._treated(timeline)) else found

    def _remissions(self, conditions: Sequence[Event]) -> list[Event]:
        return [c for c in conditions if self.remission in c.concepts or c.status == "remission"]

    def _day_before(self, timeline: Timeline, changes: Sequence[Event], latest: float) -> float:
        """The last day that is surely before a relapse or remission, which may be charted late."""
        days = [timeline.days(each.when)[0] - self.days_before for each in changes if each.when]
        return min([latest, *days])

    def _from_onset(
        self, timeline: Timeline, condition: Event, samples: Sequence[When], ends: float
    ) -> Diagnosed | None:
        """If the disease showed earlier and not at its "onset", that may be a remission's date."""
        assert condition.when
        found = self._around(timeline, condition.when, ends)
        days = [day for when in samples if (day := timeline.days(when)[0]) <= found.last]
        return None if days and max(days) < found.first else found

    def _without_onset(
        self, timeline: Timeline, earliest: Event | None, samples: Sequence[When], ends: float
    ) -> Diagnosed | None:
        """A diagnosis may be recorded long after it was made, but not long before."""
        recorded = earliest.when if earliest else None
        if recorded:
            ends = min(ends, timeline.days(recorded)[1] + self.days_after)
        samples = _up_to(timeline, samples, ends)
        if samples:
            found = self._around(timeline, samples[0], ends, "the first abnormal sample")
            # Two abnormal samples far apart may be an earlier disorder and then this one.
            return found if timeline.days(samples[-1])[0] <= found.last else None
        if earliest and recorded and _is_dated_closely(timeline, recorded):
            is_early = timeline.days(recorded)[1] <= ends
            return self._around(timeline, recorded, ends, "its first record") if is_early else None
        return None

    def _around(self, timeline: Timeline, when: When, ends: float, dated_by: str = "") -> Diagnosed:
        first, last = timeline.days(when)
        last_normal = max(first + timeline.slack + self.normal_days_after, last)
        return Diagnosed(
            first - self.days_before,
            min(last_normal, ends),
            min(last + self.days_after, ends),
            when,
            dated_by,
        )


def _up_to(timeline: Timeline, times: Sequence[When], last: float) -> list[When]:
    return sorted((when for when in times if timeline.days(when)[1] <= last), key=timeline.days)


def _rank(timeline: Timeline, condition: Event) -> int:
    """The last day that it can be. An onset is preferred to a record from about the same time."""
    assert condition.when
    return timeline.days(condition.when)[1] - _DAYS_IN_A_MONTH * _is_onset(timeline, condition)


def _is_dated_closely(timeline: Timeline, when: When) -> bool:
    first, last = timeline.calendar.days(when)
    return last - first < _DAYS_IN_A_MONTH


def _is_onset(timeline: Timeline, condition: Event) -> bool:
    when = condition.when
    return (
        when is not None and condition.dated_by != "recorded" and _is_dated_closely(timeline, when)
    )

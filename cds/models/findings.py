"""Findings: the things that a definition looks for in a record, and the search for them.

A finding names a concept, and may narrow it to a window of days, an answer or a limit. For
example, `{ concept = "atg-drug", days = [-14, 0] }` is that drug in the two weeks up to day 0.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Literal, NamedTuple

from msgspec import Struct

from cds.chart.items import Event, Item, Result
from cds.chart.resource_types import codings
from cds.chart.resources import UNCODED
from cds.chart.timeline import ResultsByDay, Timeline, Window
from cds.chart.values.measurements import Rejected, stated_answers
from cds.core.markdown import escape, listed
from cds.core.toml_files import Strict
from cds.core.values import Values, extent
from cds.models.phrases import inline, on_days, with_unit
from cds.models.spans import ALWAYS, Span
from cds.terminology.index import Concept, Terminology, plain_words


class Part(Strict):
    """A component that the same Observation must have, such as a variant's gene."""

    concept: str
    answer: str


class Finding(Strict):
    concept: str
    days: Span = ALWAYS
    answer: str | None = None
    above: float | None = None
    below: float | None = None
    setting: str | None = None
    """The site setting that may replace `above` or `below`."""
    status: list[str] = []
    mentions: list[str] = []
    undated: Literal["unsure", "counts", "ignored"] = "unsure"
    part: Part | None = None
    of_anchor: bool = False
    """Looks only among the Procedures and orders that day 0 rests on, whatever their days."""

    @property
    def is_beyond_either(self) -> bool:
        """No number is both above 5.5 and below 3, so such limits mean one or the other."""
        return self.above is not None and self.below is not None and self.above >= self.below

    def is_met_by(self, values: Values, concept: Concept) -> bool:
        """Whether a result has the answer or passes the limit, whichever of `values` it is."""
        if self.answer is not None and (limit := concept.entry.detection_limit) is not None:
            low, high = extent(values)
            return low >= limit if self.answer == "yes" else high < limit
        if self.answer is not None:
            return values == (self.answer,)
        is_above = self.above is None or extent(values)[0] > self.above
        is_below = self.below is None or extent(values)[1] < self.below
        return is_above or is_below if self.is_beyond_either else is_above and is_below

    def text(self, terminology: Terminology, anchor_label: str) -> str:
        """The finding in Markdown, such as `albumin under 3 g/dL on days 0 to 7`."""
        concept = terminology.concepts[self.concept]
        text = inline(concept.entry.title)
        if self.answer:
            text += f" ({inline(concept.answers[self.answer])})"
        if self.part:
            part = terminology.concepts[self.part.concept]
            text += f" whose {inline(part.entry.title)} is {part.answers[self.part.answer]}"
        if self.status:
            text += f" with status {listed(self.status, 'or')}"
        if self.mentions:
            text += " whose text mentions " + listed([f'"{m}"' for m in self.mentions], "or")
        limits = [
            f" {word} {with_unit(f'{limit:,g}', concept)}"
            for word, limit in (("over", self.above), ("under", self.below))
            if limit is not None
        ]
        text += (" or" if self.is_beyond_either else " and").join(limits)
        return escape(text + (f" at {anchor_label}" if self.of_anchor else on_days(self.days)))


@lru_cache(maxsize=1024)
def finding_of(
    concept: str, days: Window = ALWAYS, answer: str | None = None, below: float | None = None
) -> Finding:
    """A finding that no definition spells out. It is cached, as making one costs a validation."""
    return Finding(concept=concept, days=days, answer=answer, below=below)


class UnusableResult(NamedTuple):
    result: Result
    reason: str


class Found(Struct, frozen=True):
    """What the search for one finding turned up."""

    items: Sequence[Item] = ()
    unsure: Sequence[Item] = ()
    """The items that would count, but whose dates do not show whether they are in the window."""
    values: dict[str, Values] = {}
    """By source, the value of each result in `items` or `unsure`."""
    read: Sequence[Result] = ()
    """Every usable result that was looked at, whether or not it met the finding."""
    unusable: Sequence[UnusableResult] = ()
    gaps: tuple[str, ...] = ()
    """What could not be read, and might have been the finding."""

    @property
    def may_hold(self) -> bool:
        return bool(self.items or self.unsure)


_NOTHING = Found()


def find(timeline: Timeline, finding: Finding, *, every: bool = False) -> Found:
    """Searches the chart. For results it stops at the latest day that has one, unless `every`."""
    concept = timeline.concept(finding.concept)
    if finding.of_anchor:
        table = timeline.chart.terminology.tables["procedure"]
        events = timeline.anchor_events
        return Found([e for e in events if concept.id in table.find(codings(e.resource))])
    if finding.days[0] >= 0 and timeline.is_of_a_plan:
        return _NOTHING  # Today only stands in for day 0, so nothing has happened since then.
    timeline = timeline.limited_to(finding.days)
    if concept.is_result:
        return _find_results(timeline, finding, every)
    return _find_events(timeline, finding, concept)


def find_any(timeline: Timeline, findings: Iterable[Finding]) -> Found:
    """The first of the findings that may hold, with the gaps met on the way to it."""
    gaps: tuple[str, ...] = ()
    for finding in findings:
        found = find(timeline, finding)
        gaps += found.gaps
        if found.may_hold:
            return Found(found.items, found.unsure, gaps=gaps)
    return Found(gaps=gaps)


def latest(timeline: Timeline, items: Sequence[Item]) -> Item:
    """An undated item is the earliest. Ties go by source, so the record's order never matters."""

    def order(item: Item) -> tuple[float, float, str]:
        clock = item.when.timestamp() if isinstance(item.when, datetime) else 0
        return timeline.days(item.when)[0] if item.when else -1e9, clock, item.source

    return max(items, key=order)


def _is_in_window(timeline: Timeline, finding: Finding, item: Item) -> bool | None:
    """None if the item's date cannot tell."""
    if item.when is not None:
        return timeline.falls_in(item, finding.days)
    if finding.undated == "unsure":
        return True if finding.days == ALWAYS else None
    return finding.undated == "counts"


def _find_events(timeline: Timeline, finding: Finding, concept: Concept) -> Found:
    sure, unsure = [], []
    for event in timeline.chart.events(finding.concept):
        if event.proposed or not _fits(event, finding):
            continue
        is_inside = _is_in_window(timeline, finding, event)
        if is_inside:
            sure.append(event)
        elif is_inside is None:
            unsure.append(event)
    if concept.entry.kind == "drug" and not sure:
        return Found(sure, unsure, gaps=timeline.unnamed_drugs(finding.days))
    return Found(sure, unsure)


def _fits(event: Event, finding: Finding) -> bool:
    if finding.status and event.status not in finding.status:
        return False
    if not finding.mentions:
        return True
    wording = plain_words(" ".join(getattr(event.resource, "code", UNCODED).wording()))
    return any(plain_words(phrase) in wording for phrase in finding.mentions)


class _Checked(Struct, gc=False):
    """One result, held against a finding."""

    result: Result
    is_surely_inside: bool
    values: Values = ()
    meets: bool = False
    why_unusable: str | None = None


def _find_results(timeline: Timeline, finding: Finding, every: bool) -> Found:
    results = timeline.results(finding.concept)
    if results.is_empty:
        return _NOTHING
    checked = list(_checked_results(timeline, finding, results, every))
    meeting = [check for check in checked if check.meets]
    return Found(
        items=[check.result for check in meeting if check.is_surely_inside],
        unsure=[check.result for check in meeting if not check.is_surely_inside],
        values={check.result.source: check.values for check in meeting},
        read=[check.result for check in checked if not check.why_unusable],
        unusable=[UnusableResult(c.result, c.why_unusable) for c in checked if c.why_unusable],
    )


def _checked_results(
    timeline: Timeline, finding: Finding, results: ResultsByDay, every: bool
) -> Iterator[_Checked]:
    """Goes back a day at a time, and then through the results that have no exact day."""
    part = finding.part
    for day in sorted(timeline.days_with_results(results, finding.days), reverse=True):
        is_met = False
        for result, filed in results.on_day[day]:
            if part is None or _has_part(timeline, result, part):
                check = _check(timeline, finding, result, filed, True)
                is_met = is_met or check.meets
                yield check
        if is_met and not every:
            break
    for result, filed in results.others:
        is_inside = _is_in_window(timeline, finding, result)
        if is_inside is not False and (part is None or _has_part(timeline, result, part)):
            yield _check(timeline, finding, result, filed, bool(is_inside))


def _check(
    timeline: Timeline, finding: Finding, result: Result, filed: str, is_surely_inside: bool
) -> _Checked:
    try:
        values = timeline.read(finding.concept, result, filed)
    except Rejected as rejection:
        return _Checked(result, is_surely_inside, why_unusable=str(rejection))
    meets = bool(values) and finding.is_met_by(values, timeline.concept(finding.concept))
    return _Checked(result, is_surely_inside, values, meets)


def _has_part(timeline: Timeline, result: Result, wanted: Part) -> bool:
    table = timeline.chart.terminology.tables["result"]
    concept = timeline.concept(wanted.concept)
    return any(
        wanted.answer in stated_answers(concept, part)
        for part in result.resource.component
        if concept.id in table.find(part.code.coding)
    )

"""Looks for a definition's findings: a diagnosis, a drug in a window, a result past a limit."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from cds.chart.events import codings
from cds.chart.items import Event, Item, Result
from cds.chart.resources import UNCODED
from cds.chart.results import Rejected, stated_answers
from cds.chart.timeline import Timeline
from cds.core.values import Values, extent
from cds.models.definition import Finding, Part
from cds.models.formulas import ALWAYS
from cds.terminology.index import Concept, plain_words


@dataclass(slots=True)
class Found:
    facts: list[Item] = field(default_factory=list)
    unsure: list[Item] = field(default_factory=list)
    """Facts that would count, but whose date does not show whether they fall in the window."""
    values: dict[str, Values] = field(default_factory=dict)
    """By source, the value of each result that counts."""
    read: list[Result] = field(default_factory=list)
    rejected: list[tuple[Result, str]] = field(default_factory=list)


def find(timeline: Timeline, finding: Finding, *, every: bool = False) -> Found:
    """Of results, only the latest day's are looked for, unless `every` one is wanted."""
    found = Found()
    concept = timeline.concept(finding.concept)
    if finding.of_anchor:
        table = timeline.chart.terminology.tables["Procedure"]
        events = timeline.anchor_events
        return Found([e for e in events if concept.id in table.find(codings(e.resource))])
    undated = {"unsure": None, "counts": True, "ignored": False}[finding.undated]
    if finding.days == ALWAYS and undated is None:
        undated = True

    def placed(fact: Item) -> bool | None:
        return undated if fact.when is None else timeline.falls_in(fact, finding.days)

    def look_at(result: Result, filed: str, inside: bool | None) -> None:
        if finding.part and not _has_part(timeline, result, finding.part):
            return
        try:
            values = timeline.read(finding.concept, result, filed)
        except Rejected as rejection:
            found.rejected.append((result, str(rejection)))
            return
        found.read.append(result)
        if values and meets(values, finding, concept):
            found.values[result.source] = values
            (found.facts if inside else found.unsure).append(result)

    if concept.is_result:
        shelf = timeline.shelf(finding.concept)
        if not (shelf.by_day or shelf.loose):
            return found
        for day in sorted(timeline.days_in(shelf, finding.days), reverse=True):
            for result, filed in shelf.by_day[day]:
                look_at(result, filed, True)
            if found.facts and not every:
                break
        for result, filed in shelf.loose:
            if (inside := placed(result)) is not False:
                look_at(result, filed, inside)
        return found

    for event in timeline.chart.events(finding.concept):
        if event.proposed or not _describes(event, finding):
            continue
        if (inside := placed(event)) is not False:
            (found.facts if inside else found.unsure).append(event)
    if concept.entry.kind == "drug" and not found.facts:
        timeline.name_drugs(finding.days)
    return found


def _describes(event: Event, finding: Finding) -> bool:
    if finding.status and event.status not in finding.status:
        return False
    if not finding.mentions:
        return True
    wording = plain_words(" ".join(getattr(event.resource, "code", UNCODED).wording()))
    return any(plain_words(phrase) in wording for phrase in finding.mentions)


def _has_part(timeline: Timeline, result: Result, wanted: Part) -> bool:
    table, concept = (
        timeline.chart.terminology.tables["Observation"],
        timeline.concept(wanted.concept),
    )
    return any(
        wanted.answer in stated_answers(concept, part)
        for part in result.resource.component
        if concept.id in table.find(part.code.coding)
    )


def meets(values: Values, finding: Finding, concept: Concept) -> bool:
    """Whether every value that the result allows does."""
    if finding.answer is not None and (limit := concept.entry.detection_limit) is not None:
        low, high = extent(values)
        return low >= limit if finding.answer == "yes" else high < limit
    if finding.answer is not None:
        return values == (finding.answer,)
    above, below = finding.above, finding.below
    is_above = above is None or extent(values)[0] > above
    is_below = below is None or extent(values)[1] < below
    return is_above or is_below if finding.is_beyond_either else is_above and is_below


def may_hold(timeline: Timeline, findings: Iterable[Finding]) -> bool:
    """Whether the record has any of these, or one that it dates too vaguely to tell."""
    return any(found.facts or found.unsure for found in map(partial(find, timeline), findings))


def latest(timeline: Timeline, facts: list[Item]) -> Item:
    def order(fact: Item) -> tuple[float, float, str]:
        clock = fact.when.timestamp() if isinstance(fact.when, datetime) else 0
        return timeline.days(fact.when)[0] if fact.when else -1e9, clock, fact.source

    return max(facts, key=order)

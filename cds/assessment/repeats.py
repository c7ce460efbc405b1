"""Tells a new diagnosis from an old one that was coded again.

An admission's billing codes are filed after discharge, with no onset. So the relapse that led to
a transplant can look like a relapse after it.
"""

import math

from cds.assessment.case import Case
from cds.assessment.describing import quote
from cds.assessment.findings import Found, find
from cds.chart.chart import Chart
from cds.chart.contained import contained_resource
from cds.chart.events import as_event
from cds.chart.items import Event, Item
from cds.chart.resources import Condition, Encounter
from cds.chart.times import readable
from cds.terminology.index import ANY_ENCOUNTER

_BEFORE_DAY_ZERO = {"days": (-math.inf, -1), "undated": "ignored"}


def set_repeats_aside(case: Case, found: Found) -> list[str]:
    """Takes the repeats out of `found`, with a note. Returns the concepts that it had to read."""
    no_onset = [
        f for f in (*found.facts, *found.unsure) if isinstance(f, Event) and f.dated_by != "onset"
    ]
    earlier = _coded_before(case) if no_onset else []
    if not earlier:
        return []
    repeats = set()
    for fact in sorted(no_onset, key=lambda event: event.source):
        same = [e.source for e in earlier if not set(e.concepts).isdisjoint(fact.concepts)]
        starts = (encounter.when for encounter in _encounters_of(case.timeline.chart, fact))
        if same and any(start and case.timeline.days(start)[1] < 0 for start in starts):
            repeats.add(fact.source)
            _note(case, fact, min(same))
    found.facts = [fact for fact in found.facts if fact.source not in repeats]
    found.unsure = [fact for fact in found.unsure if fact.source not in repeats]
    return [ANY_ENCOUNTER]


def _encounters_of(chart: Chart, diagnosis: Event) -> list[Event]:
    """The Encounter that it names or, if it names none, the only one that lists it."""
    assert isinstance(diagnosis.resource, Condition)
    reference = diagnosis.resource.encounter
    if reference and (reference.reference or "").startswith("#"):
        inside = contained_resource(diagnosis.resource, reference.reference or "")
        return [as_event(inside, ())] if isinstance(inside, Encounter) else []
    encounters = chart.events(ANY_ENCOUNTER)
    if reference:
        return [event for event in encounters if event.source == chart.address_of(reference)]
    listing = [
        event
        for event in encounters
        if isinstance(event.resource, Encounter)
        and any(chart.address_of(d.condition) == diagnosis.source for d in event.resource.diagnosis)
    ]
    return listing if len(listing) == 1 else []


def _coded_before(case: Case) -> list[Event]:
    """The diagnoses from before day 0 that would exclude the patient had they come after it."""
    rules = filter(case.model.may_repeat, case.model.definition.exclusions)
    findings = (rule.model_copy(update=_BEFORE_DAY_ZERO) for rule in rules)
    facts: list[Item] = [fact for rule in findings for fact in find(case.timeline, rule).facts]
    return [fact for fact in facts if isinstance(fact, Event)]


def _note(case: Case, repeat: Event, original: str) -> None:
    assert isinstance(repeat.resource, Condition)
    named = (case.model.concept(name).entry.title for name in repeat.concepts)
    codes = ", ".join(quote(c.code) for c in repeat.resource.code.coding[:2] if c.code)
    day = case.timeline.date(repeat.when)
    note = (
        f"{max(named, key=len)} was coded again{f' on {readable(day)}' if day else ''} "
        f"({codes}; {repeat.source}), with no onset, for an encounter that began before day 0. "
        f"It is taken to repeat {original}. If it is new, this assessment no longer applies."
    )
    if note not in case.report.notes:
        case.report.notes.append(note)

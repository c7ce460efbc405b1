"""Tells a new diagnosis from an old one that was coded again.

An admission's billing codes are filed after discharge, with no onset. So the relapse that led to
a transplant can look like a relapse after it.
"""

import math

from cds.assessment.case import Case
from cds.assessment.describing import quote
from cds.assessment.findings import Found, find
from cds.chart.facts import Event, Fact
from cds.chart.resources import Condition
from cds.chart.times import readable
from cds.terminology.index import ANY_ENCOUNTER

_BEFORE_DAY_ZERO = {"days": (-math.inf, -1), "undated": "ignored"}


def set_repeats_aside(case: Case, found: Found) -> list[str]:
    """Takes the repeats out of `found`, with a note. Returns the concepts that it had to read."""
    timeline, chart = case.timeline, case.timeline.chart
    billed = {
        fact.source: (fact, encounter)
        for fact in (*found.facts, *found.unsure)
        if isinstance(fact, Event) and fact.dated_by != "onset"
        if isinstance(fact.resource, Condition)
        and (encounter := chart.address_of(fact.resource.encounter))
    }
    earlier = _coded_before(case) if billed else []
    if not earlier:
        return []
    begun_before = {
        encounter.source
        for encounter in chart.events(ANY_ENCOUNTER)
        if encounter.when and timeline.days(encounter.when)[1] < 0
    }
    repeats = set()
    for source, (fact, encounter) in sorted(billed.items()):
        same = [e.source for e in earlier if not set(e.concepts).isdisjoint(fact.concepts)]
        if same and encounter in begun_before:
            repeats.add(source)
            _note(case, fact, min(same))
    found.facts = [fact for fact in found.facts if fact.source not in repeats]
    found.unsure = [fact for fact in found.unsure if fact.source not in repeats]
    return [ANY_ENCOUNTER]


def _coded_before(case: Case) -> list[Event]:
    """The diagnoses from before day 0 that would exclude the patient had they come after it."""
    rules = filter(case.model.may_repeat, case.model.definition.exclusions)
    findings = (rule.model_copy(update=_BEFORE_DAY_ZERO) for rule in rules)
    facts: list[Fact] = [fact for rule in findings for fact in find(case.timeline, rule).facts]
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

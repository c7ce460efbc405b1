"""Adds the findings that qualify an answer without changing its tier."""

import math

from cds.assessment.case import Case
from cds.assessment.describing import describe_result, quote
from cds.assessment.findings import Found, find, latest, may_hold
from cds.chart.items import Item, Result
from cds.chart.results import as_recorded
from cds.chart.timeline import Timeline
from cds.chart.times import readable
from cds.models.definition import Finding, Notice
from cds.models.formulas import ALWAYS


def add_notices(case: Case) -> None:
    timeline, report = case.timeline, case.report
    for notice in case.model.definition.notices:
        if case.anchor.day is None and not (notice.always or notice.days == ALWAYS):
            continue
        found = find(timeline, notice)
        facts = _counted(timeline, found)
        if not facts:
            if notice.unreadable_lead and found.rejected:
                _add_unreadable(case, notice, [result for result, _ in found.rejected])
        elif notice.note not in report.notes and not may_hold(timeline, notice.unless):
            report.notes.append(notice.note)
            if notice.lead:
                fact = latest(timeline, facts)
                _add_lead(case, _lead(case, notice, found, fact), [fact])
            case.firm &= notice.firm
            case.withdrawn.update(notice.withdraws)
            case.suggested.update(notice.suggests)


def _counted(timeline: Timeline, found: Found) -> list[Item]:
    """With a vague day 0, news that may be from the window is told rather than hidden."""
    return found.facts + [fact for fact in found.unsure if fact.when and timeline.slack]


def _dated(timeline: Timeline, text: str, fact: Item, joiner: str = " ") -> str:
    day = timeline.date(fact.when)
    return f"{text}{joiner}{readable(day)}" if day else text


def _value(case: Case, name: str, found: Found, result: Result) -> str:
    concept, values = case.model.concept(name), found.values[result.source]
    return describe_result(case.timeline, concept, result, values).text


def _lead(case: Case, notice: Notice, found: Found, fact: Item) -> str:
    text = notice.lead or ""
    if notice.lead_with == "value" and isinstance(fact, Result):
        valued = f"{text} {_value(case, notice.concept, found, fact)}"
        return _dated(case.timeline, valued, fact, " on ")
    return text if notice.lead_with == "nothing" else _dated(case.timeline, text, fact)


def _add_lead(case: Case, lead: str, facts: list[Item]) -> None:
    case.report.lead_sources += sorted({fact.source for fact in facts})
    case.report.lead = f"{case.report.lead}. {lead}" if case.report.lead else lead


def _add_unreadable(case: Case, notice: Notice, results: list[Item]) -> None:
    result = latest(case.timeline, results)
    assert isinstance(result, Result)
    assert notice.unreadable_lead
    title = case.model.concept(notice.concept).entry.title
    said = _dated(case.timeline, f'"{quote(as_recorded(result.part))}"', result, " on ")
    case.report.notes.append(f"{title} is recorded as {said}, which could not be interpreted.")
    _add_lead(case, notice.unreadable_lead, [result])


def add_unscored_results(case: Case) -> None:
    """A staged score rests on its stages' windows, so a later result is news beside its tier."""
    model, report, timeline = case.model, case.report, case.timeline
    if not (model.stages and report.stage):
        return
    closes = max(stage.days[1] for stage in model.stages.values())
    last_used = model.stages[report.stage].days[1] if report.tier else closes
    if timeline.today <= last_used:
        return
    inputs = dict.fromkeys(slot.input for slot in model.slots.values() if slot.stage)
    first_days = dict.fromkeys(inputs, last_used + 1)
    # A test that only says yes or no is not an input, but is news once no stage is to come.
    tests = (panel for name in inputs for panel in model.concept(name).entry.panels)
    first_days |= {test: closes + 1 for test in tests if model.concept(test).answers}
    newest: list[Item] = []
    told = []
    for name, first_day in first_days.items():
        found = find(timeline, Finding(concept=name, days=(first_day, math.inf)))
        if facts := _counted(timeline, found):
            newest.append(result := latest(timeline, facts))
            assert isinstance(result, Result)
            text = f"{model.label(name)} {_value(case, name, found, result)}"
            told.append(_dated(timeline, text, result, " on "))
    if newest:
        lead = _dated(timeline, "Unscored results", latest(timeline, newest), " from ")
        _add_lead(case, lead, newest)
        report.notes.append(
            f"No result from after day {last_used:g} is in this score, so judge these yourself: "
            f"{'; '.join(told)}."
        )

"""Findings that qualify an answer without changing its tier, such as a positive test since."""

import math
from collections.abc import Sequence

from cds.assessment.assessment import Assessment
from cds.assessment.case import Case, Lead, Remarks
from cds.assessment.input_values import describe_result, is_bare_code
from cds.chart.dates import readable
from cds.chart.items import Item, Result
from cds.chart.timeline import Timeline
from cds.chart.values.measurements import as_recorded
from cds.models.definition import Notice
from cds.models.findings import Found, find, find_any, finding_of, latest
from cds.models.phrases import inline, quote
from cds.models.spans import ALWAYS


def notices(case: Case) -> Remarks:
    """The remarks of the definition's notices. Of several with one note, the first counts."""
    timeline, remarks = case.timeline, Remarks()
    for notice in case.model.definition.notices:
        if case.day_zero.day is None and not (notice.always or notice.days == ALWAYS):
            continue
        found = find(timeline, notice)
        if found.gaps:
            remarks += Remarks(gaps=found.gaps)
        if items := _may_be_in_window(timeline, found):
            if notice.note not in remarks.notes:
                remarks += _given(case, notice, found, latest(timeline, items))
        elif notice.unreadable_lead and found.unusable:
            remarks += _unreadable(case, notice, notice.unreadable_lead, found)
    return remarks


def _given(case: Case, notice: Notice, found: Found, item: Item) -> Remarks:
    exception = find_any(case.timeline, notice.unless)
    if exception.may_hold:
        return Remarks(gaps=exception.gaps)
    return Remarks(
        notes=(notice.note,),
        leads=(Lead(_lead_text(case, notice, found, item), [item.source]),) if notice.lead else (),
        gaps=exception.gaps,
        firm=notice.firm,
        suggested=tuple(notice.suggests),
        withdrawn=tuple(notice.withdraws),
    )


def _lead_text(case: Case, notice: Notice, found: Found, item: Item) -> str:
    text = notice.lead or ""
    if notice.lead_with == "nothing":
        return text
    if notice.lead_with == "value" and isinstance(item, Result):
        value = _value_text(case, notice.concept, found, item)
        return _with_date(case.timeline, f"{text} {value}", " on ", item)
    return _with_date(case.timeline, text, " ", item)


def _unreadable(case: Case, notice: Notice, lead: str, found: Found) -> Remarks:
    """A result that cannot be interpreted may be the very one that the notice is about."""
    result = latest(case.timeline, [unusable.result for unusable in found.unusable])
    assert isinstance(result, Result)
    title = case.model.concept(notice.concept).entry.title
    value = "a code" if is_bare_code(result) else f'"{quote(as_recorded(result.part))}"'
    said = _with_date(case.timeline, value, " on ", result)
    note = f"{title} is recorded as {said}, which could not be interpreted."
    return Remarks(notes=(note,), leads=(Lead(lead, [result.source]),))


def results_after_the_score(case: Case, answer: Assessment) -> Remarks:
    """A score with stages rests on their windows, so a result from after them is news."""
    model, timeline = case.model, case.timeline
    if answer.stage is None:
        return Remarks()
    last_stage_ends = max(stage.days[1] for stage in model.stages.values())
    last_used = model.stages[answer.stage].days[1] if answer.tier else last_stage_ends
    if timeline.today <= last_used:
        return Remarks()

    newest: list[Result] = []
    by_date: dict[str, list[str]] = {}
    for name, first_day in _first_unscored_days(case, last_used, last_stage_ends).items():
        found = find(timeline, finding_of(name, days=(first_day, math.inf)))
        if items := _may_be_in_window(timeline, found):
            result = latest(timeline, items)
            assert isinstance(result, Result)
            text = f"{inline(model.label(name))} {_value_text(case, name, found, result)}"
            newest.append(result)
            by_date.setdefault(_with_date(timeline, "", " on ", result), []).append(text)
    if not newest:
        return Remarks()
    lead = _with_date(timeline, "Unscored results", " from ", latest(timeline, newest))
    results = "; ".join(", ".join(texts) + on for on, texts in by_date.items())
    note = f"Judge these yourself, as the score stops at day {last_used:g}: {results}."
    return Remarks(notes=(note,), leads=(Lead(lead, sorted({r.source for r in newest})),))


def _first_unscored_days(case: Case, last_used: float, last_stage_ends: float) -> dict[str, float]:
    """By concept, the day from which its results are news."""
    model = case.model
    inputs = {slot.input: last_used + 1 for slot in model.slots.values() if slot.stage}
    # A test that only says yes or no is not an input, but it is news once no stage is to come.
    panels = (panel for name in inputs for panel in model.concept(name).entry.panels)
    return inputs | {test: last_stage_ends + 1 for test in panels if model.concept(test).answers}


def _may_be_in_window(timeline: Timeline, found: Found) -> Sequence[Item]:
    """If day 0 is vague, a dated item that may be in the window is told rather than hidden."""
    if not timeline.slack:
        return found.items
    return [*found.items, *(item for item in found.unsure if item.when)]


def _with_date(timeline: Timeline, text: str, joiner: str, item: Item) -> str:
    day = timeline.date(item.when)
    return f"{text}{joiner}{readable(day)}" if day else text


def _value_text(case: Case, name: str, found: Found, result: Result) -> str:
    concept, values = case.model.concept(name), found.values[result.source]
    return describe_result(case.timeline, concept, result, values).text

"""Day 0 is the diagnosis, and the baseline lasts until treatment begins."""

import math
from collections.abc import Sequence

from cds.assessment.anchors.dating import Anchor, Dating
from cds.assessment.findings import find
from cds.assessment.result import NotApplicable
from cds.assessment.timeline import Timeline
from cds.chart.facts import Event, Fact
from cds.models.definition import DiagnosisAnchor

_ASSUMED = (
    "The diagnosis has no onset date, so the day it was recorded is assumed to be the day of "
    "diagnosis."
)


def diagnosis(spec: DiagnosisAnchor, dating: Dating, diagnoses: Sequence[Fact]) -> Anchor:
    if stated := dating.stated(spec.date):
        return dating.anchor_at(stated, diagnoses)
    any_day = Timeline(dating.chart, dating.calendar, dating.calendar.today)
    later_on = [fact for finding in spec.not_baseline for fact in find(any_day, finding).facts]
    dated = dating.in_order(diagnoses)
    first = [item.fact for item in dated if item.day == dated[0].day] or diagnoses
    fresh = [fact for fact in first if not any(fact.resource is f.resource for f in later_on)]
    if not fresh:
        raise NotApplicable("The record starts in remission or relapse, so it has no baseline.")
    if not dated:
        return dating.unanchored(fresh, spec.date)
    with_onset = [
        fact for fact in fresh if not (isinstance(fact, Event) and fact.dated_by == "recorded")
    ]
    anchor = dating.anchor_at(dating.in_order(with_onset or fresh)[0])
    if not with_onset:
        anchor.notes.append(_ASSUMED)
        anchor.firm = False
    return anchor


def baseline_end(spec: DiagnosisAnchor, dating: Dating, timeline: Timeline, reach: float) -> float:
    """The day on which treatment began, if it has by day `reach`."""
    starts = [
        dating.day(when, timeline.calendar) - timeline.day_zero
        for concept in spec.baseline_ends
        for event in dating.happened(concept)
        for when in (event.when, event.due)
        if when and timeline.days(when)[0] <= reach and timeline.days(when)[1] >= 0
    ]
    end = min((day for day in starts if day >= 0), default=math.inf)
    timeline.name_drugs((0, min(end, reach)))
    return end

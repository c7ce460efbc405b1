"""Day 0 is the diagnosis, and the baseline lasts until treatment begins."""

import math
from collections.abc import Sequence

from cds.assessment.findings import find
from cds.assessment.result import NotApplicable
from cds.chart.items import Event, Item
from cds.chart.timeline import Cutoff, Timeline
from cds.models.anchors.dating import Anchor, Dating
from cds.models.definition import DiagnosisAnchor

_ASSUMED = (
    "The diagnosis has no onset date, so the day it was recorded is assumed to be the day of "
    "diagnosis."
)


def diagnosis(spec: DiagnosisAnchor, dating: Dating, diagnoses: Sequence[Item]) -> Anchor:
    if stated := dating.stated(spec.date):
        return dating.anchor_at(stated, diagnoses)
    later_on = [
        fact for finding in spec.not_baseline for fact in find(dating.timeline, finding).facts
    ]
    dated = dating.in_order(diagnoses)
    first = [item.fact for item in dated if item.day == dated[0].day] or diagnoses
    fresh = [fact for fact in first if not any(fact.resource is f.resource for f in later_on)]
    if not fresh:
        # A Condition's status has no date, so this is also how the disease's own course looks.
        reason = "The record starts in remission or relapse, so it has no baseline."
        raise NotApplicable(reason, ended=True)
    if not dated:
        return dating.unanchored(fresh, spec.date)
    with_onset = [
        fact for fact in fresh if not (isinstance(fact, Event) and fact.dated_by == "recorded")
    ]
    anchor = dating.anchor_at(dating.in_order(with_onset or fresh)[0])
    if not with_onset:
        anchor.notes.append(_ASSUMED)
        anchor.firm, anchor.is_assumed = False, True
    return anchor


def baseline_end(spec: DiagnosisAnchor, timeline: Timeline, reach: float) -> Cutoff:
    """The day on which treatment began, if it has by day `reach`.

    An order begins treatment on its dosing dates, or where it has none, on the day it was placed.
    """
    starts = [
        timeline.days(when)
        for concept in spec.baseline_ends
        for event in timeline.chart.events(concept)
        if not event.proposed and timeline.calendar.has_come(event.when)
        for when, _ in event.schedule or [(event.when, None)]
        if when
    ]
    slack = timeline.slack
    cutoff = Cutoff(
        min((max(first, -slack) for first, last in starts if last >= 0), default=math.inf),
        min((last - slack for first, last in starts if first >= 0), default=math.inf),
    )
    timeline.name_drugs((0, min(cutoff.latest + slack, reach)))
    return cutoff

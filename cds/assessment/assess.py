"""The one function that every interface calls. It has no network, clock or database."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, tzinfo
from functools import partial

from cds.assessment.absent_types import note_absent_types, note_unseen_reason
from cds.assessment.attempt import attempt
from cds.assessment.case import Case
from cds.assessment.eligibility import anchor_of, main_diagnosis, qualifying
from cds.assessment.result import Assessment, NotApplicable
from cds.assessment.today import EARLIEST_CLOCK, ward_calendar
from cds.assessment.vague_dates import Readings
from cds.chart.chart import Chart
from cds.chart.items import Item
from cds.chart.timeline import Timeline
from cds.chart.times import Calendar, iso
from cds.models.anchors import distances
from cds.models.anchors.dating import Anchor, Dating
from cds.models.model import Model


def assess(
    model: Model,
    chart: Chart,
    as_of: date,
    zone: tzinfo | None = None,
    *,
    looking_back: bool = False,
) -> Assessment:
    """`as_of` is a day or the present moment; `zone` is the site's, if it has set one.

    `looking_back` asks what the model would have said beforehand, so that nothing which ended the
    episode removes the patient.

    Raises `Unread` when the answer needs a part of the record that the chart lacks.
    """
    try:
        from_today, diagnoses = _diagnosed(model, chart, as_of, zone)
    except NotApplicable as ruled_out:
        return _not_applicable(model, chart, Calendar(as_of, zone), ruled_out)
    answer_from = partial(_attempt, model, chart, diagnoses, looking_back)

    readings = Readings(model, answer_from)
    for found in _anchors(model, from_today, diagnoses, looking_back):
        if isinstance(found, Anchor):
            readings.add(found)
        elif not readings.outside:
            readings.outside.append(_not_applicable(model, chart, from_today.calendar, found))
        if readings.is_undecided():
            break
    return readings.answer()


def _diagnosed(
    model: Model, chart: Chart, as_of: date, zone: tzinfo | None
) -> tuple[Timeline, list[Item]]:
    """The chart as seen from the ward's today, and the diagnoses that qualify the patient."""

    def on(calendar: Calendar) -> tuple[Timeline, list[Item]]:
        from_today = Timeline(chart, calendar, calendar.today, model.definition.specimens)
        return from_today, qualifying(model, from_today)

    if zone or not isinstance(as_of, datetime):
        return on(Calendar(as_of, zone))
    # Only a patient who may be covered is worth finding the record's offset for.
    from_today, diagnoses = on(Calendar(as_of, None, EARLIEST_CLOCK))
    ward = ward_calendar(model, chart, as_of, diagnoses)
    return (from_today, diagnoses) if ward.today == from_today.calendar.today else on(ward)


def _anchors(
    model: Model, from_today: Timeline, diagnoses: Sequence[Item], looking_back: bool
) -> Iterator[Anchor | NotApplicable]:
    """Day 0, or why there is none, for each way of reading the partial dates that it rests on."""
    untried, seen = [(0, 0)], {(0, 0)}
    for steps in untried:
        dating = Dating(from_today, *steps, looking_back=looking_back)
        try:
            yield anchor_of(model, dating, diagnoses)
        except NotApplicable as ruled_out:
            yield ruled_out
        for alternative in dating.alternatives(*distances(model.definition.anchor)):
            if alternative not in seen:
                seen.add(alternative)
                untried.append(alternative)


def _blank(model: Model, chart: Chart, calendar: Calendar) -> Assessment:
    as_of, mappings = iso(calendar.today), model.terminology.version
    report = Assessment(model.id, chart.patient_id, "incomplete", as_of, model.version, mappings)
    report.merged = list(chart.person.retired)
    return report


def _gaps(chart: Chart, concepts: frozenset[str]) -> list[str]:
    return [gap.text for gap in chart.gaps if not concepts.isdisjoint(gap.concepts)]


def _not_applicable(
    model: Model, chart: Chart, calendar: Calendar, ruled_out: NotApplicable
) -> Assessment:
    report = _blank(model, chart, calendar)
    report.status, report.reason, report.ended = "not-applicable", ruled_out.reason, ruled_out.ended
    report.gaps = sorted({*ruled_out.gaps, *_gaps(chart, ruled_out.absent)})
    note_unseen_reason(model, chart, report, ruled_out.absent)
    return report


def _attempt(
    model: Model, chart: Chart, diagnoses: Sequence[Item], looking_back: bool, anchor: Anchor
) -> Assessment:
    draft = _blank(model, chart, anchor.calendar)
    try:
        report = attempt(Case(model, chart, anchor, draft, looking_back=looking_back))
    except NotApplicable as ruled_out:
        report = _not_applicable(model, chart, anchor.calendar, ruled_out)
        report.anchor = draft.anchor
        return report
    report.diagnosis = main_diagnosis(model, diagnoses)
    note_absent_types(model, chart, report)
    if report.outcome is None:
        report.gaps = sorted({*report.gaps, *_gaps(chart, model.deciding_concepts)})
    return report

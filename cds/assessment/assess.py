"""The one function that every interface calls. It has no network, clock or database."""

import math
from collections.abc import Iterator, Sequence
from datetime import date, datetime, tzinfo
from functools import partial

from msgspec.structs import replace

from cds.assessment.absent_types import with_absent_types, with_unseen_reason
from cds.assessment.actions import usual_actions, with_actions
from cds.assessment.assessment import AnchorDate, Assessment, PredictedEvent
from cds.assessment.case import Case, Remarks
from cds.assessment.eligibility import (
    check_period,
    day_zero_of,
    has_died,
    main_diagnosis,
    qualifying,
)
from cds.assessment.exclusions import check_not_over, check_population
from cds.assessment.notices import notices, results_after_the_score
from cds.assessment.outcome import find_outcome
from cds.assessment.plans import (
    can_be_done_early,
    gives_way_to_a_plan,
    notices_before_day_zero,
    with_word_of_the_plan,
    with_word_of_unnamed_results,
    without_asking_early,
)
from cds.assessment.tiers import with_donor, with_score
from cds.assessment.today import EARLIEST_CLOCK, ward_calendar
from cds.assessment.vague_dates import answer_for_all
from cds.chart.chart import Chart, DaysKnown, Unread
from cds.chart.dates import Calendar, When, iso
from cds.chart.items import Item
from cds.chart.timeline import Timeline
from cds.chart.values.specimens import unread_specimens
from cds.models.anchors.anchor import DayZero, NotApplicable
from cds.models.anchors.history import History, PartialDate, choices, statements_of
from cds.models.model import Model


def assess(
    model: Model,
    chart: Chart,
    as_of: date,
    zone: tzinfo | None = None,
    *,
    looking_back: bool = False,
) -> Assessment:
    """`as_of` is a day or the present moment. `zone` is the site's, if it has set one.

    `looking_back` asks what the model would have said beforehand, as a study does. A death, a
    discharge or the predicted event after day 0 then does not remove the patient.

    Raises `Unread` when the answer needs a part of the record that the chart does not hold yet.
    """
    try:
        from_today, diagnoses = _diagnosed(model, chart, as_of, zone)
    except NotApplicable as ruled_out:
        return _not_applicable(model, chart, Calendar(as_of, zone), ruled_out)
    answer = _assess_as_recorded(model, from_today, diagnoses, looking_back)
    if looking_back or not model.definition.anchor.takes_plans():
        return answer
    return _with_plan(model, from_today, diagnoses, answer)


def _with_plan(
    model: Model, from_today: Timeline, diagnoses: Sequence[Item], done: Assessment
) -> Assessment:
    """`done` is the answer for the transplant that has taken place, or that none has."""
    chart = from_today.chart
    # At signing, the question is about the transplant that is being ordered.
    gives_way = gives_way_to_a_plan(done) or bool(chart.drafts)
    if has_died(chart, DayZero(None, from_today.calendar, ())):
        return done
    try:
        plan = model.definition.anchor.planned(from_today)
    except Unread as unread:
        # A card that stands anyway is not lost for the sake of a note.
        if gives_way or not unread.parts <= chart.failed.keys():
            raise
        return done
    if plan is None:
        return done
    if not gives_way:
        return with_word_of_the_plan(model, done, plan)
    planned = _assess_from(model, chart, diagnoses, False, plan)
    return done if done.ended and planned.status == "not-applicable" else planned


def _assess_as_recorded(
    model: Model, from_today: Timeline, diagnoses: Sequence[Item], looking_back: bool
) -> Assessment:
    chart = from_today.chart
    dates = model.definition.anchor.date_concepts()
    statements = {name: statements_of(from_today, name) for name in dates}
    history = partial(History, from_today, diagnoses, statements, looking_back=looking_back)
    assess_from = partial(_assess_from, model, chart, diagnoses, looking_back)
    try:
        day_zero = day_zero_of(model, history())
    except NotApplicable as ruled_out:
        return _not_applicable(model, chart, from_today.calendar, ruled_out)
    except PartialDate as vague:
        stated = [statement for found in statements.values() for statement in found]
        compared = [when for s in stated for when in (s.date, s.result.when) if when]
        compared += model.definition.anchor.compared_dates(from_today, diagnoses)
        possible = _possible_day_zeros(model, from_today, history, vague.when, compared)
        return answer_for_all(model, possible, assess_from, looking_back=looking_back)
    return assess_from(day_zero)


def _diagnosed(
    model: Model, chart: Chart, as_of: date, zone: tzinfo | None
) -> tuple[Timeline, list[Item]]:
    """The chart as seen from the ward's today, and the diagnoses that qualify the patient."""

    def on(calendar: Calendar) -> tuple[Timeline, list[Item]]:
        from_today = Timeline(chart, calendar, calendar.today, model.definition.specimens)
        return from_today, qualifying(model, from_today)

    if zone or not isinstance(as_of, datetime):
        return on(Calendar(as_of, zone))
    # Finding the ward's time offset means reading more of the record. So first rule out those who
    # have no diagnosis even on the clock that is furthest ahead, which is nearly everyone.
    from_today, diagnoses = on(Calendar(as_of, None, EARLIEST_CLOCK))
    ward = ward_calendar(model, chart, as_of, diagnoses)
    return (from_today, diagnoses) if ward.today == from_today.calendar.today else on(ward)


def _possible_day_zeros(
    model: Model,
    from_today: Timeline,
    history: partial[History],
    vague: When,
    compared: Sequence[When],
) -> Iterator[DayZero | Assessment]:
    """For each reading of the partial dates: day 0, or the answer that the model does not apply."""
    distances = model.definition.anchor.distances()
    for choice in choices(vague, compared, from_today.calendar, distances):
        try:
            yield day_zero_of(model, history(choice))
        except NotApplicable as ruled_out:
            yield _not_applicable(model, from_today.chart, from_today.calendar, ruled_out)


def _assess_from(
    model: Model, chart: Chart, diagnoses: Sequence[Item], looking_back: bool, day_zero: DayZero
) -> Assessment:
    model = model.while_planned if day_zero.provisional else model
    case = Case(model, chart, diagnoses, day_zero, looking_back=looking_back)
    try:
        answer = _answer(case)
    except Unread as unread:
        latest = case.timeline.day_zero
        unread.days_known = DaysKnown(latest - day_zero.slack, latest, day_zero.calendar.today)
        raise
    except NotApplicable as ruled_out:
        answer = _not_applicable(model, chart, day_zero.calendar, ruled_out)
        if day_zero.provisional and model.donor_concepts:
            # Another donor can still be chosen.
            answer = replace(answer, donor=case.donor.person, candidates=case.donor.candidates)
        if looking_back:
            # A study counts patients by their reason, so that must not name their records.
            answer = replace(answer, reason=ruled_out.reason, reason_sources=ruled_out.sources)
    else:
        answer = replace(answer, diagnosis=main_diagnosis(model, diagnoses))
        answer = with_absent_types(model, chart, answer)
    return replace(answer, anchor=_anchor_date(case), provisional=day_zero.provisional)


def _answer(case: Case) -> Assessment:
    """Raises `NotApplicable` for a patient who gets no card."""
    remarks = check_population(case)
    outcome, outcome_remarks = find_outcome(case)
    if not case.looking_back:
        # An event in the period's last days keeps its card for a while after the period ends.
        last_day, today = case.model.definition.population.last_day, case.timeline.today
        if not (outcome and today - outcome.days_ago <= last_day):
            check_period(case.model, today)
    if outcome:
        return _after_outcome(case, outcome)
    return _risk(case, remarks + outcome_remarks + check_not_over(case))


def _after_outcome(case: Case, outcome: PredictedEvent) -> Assessment:
    """The predicted event has happened, so the card gives that result in place of a tier."""
    definition = case.model.definition
    answer = replace(
        _blank(case.model, case.timeline.chart, case.timeline.calendar),
        status="not-applicable",
        ended=True,
        reason=_with_sources(outcome.event, outcome.sources[:1]),
        outcome=outcome,
    )
    suggested = definition.after_outcome.suggests if outcome.is_recent else []
    return with_actions(case, answer, [a for a in definition.actions if a.id in suggested])


def _risk(case: Case, checks: Remarks) -> Assessment:
    """The tier or what is missing for one, and everything that the card says beside it."""
    model, day_zero, chart = case.model, case.day_zero, case.timeline.chart
    draft = _blank(model, chart, day_zero.calendar)
    answer = replace(draft, notes=list(dict.fromkeys([*day_zero.notes, *checks.notes])))
    if day_zero.day is None:
        confirmation = model.definition.population.confirmed_by
        asked = (confirmation, *model.definition.anchor.also_ask, day_zero.asks)
        missing = [doubt for doubt in checks.doubts if doubt in asked]
        answer = replace(answer, missing=missing, deciding=missing)
    else:
        answer = with_donor(case, with_score(case, answer, checks))
        answer = with_word_of_unnamed_results(case, answer)

    news = results_after_the_score(case, answer) + notices(case) + _if_outdated(case, answer)
    news += notices_before_day_zero(case)
    leads = filter(None, [day_zero.lead, *(lead.text for lead in news.leads)])
    is_top = answer.tier == model.top_tier and not answer.borderline
    answer = replace(
        answer,
        firm=is_top and model.definition.firm and day_zero.firm and news.firm,
        lead=". ".join(leads) or None,
        lead_sources=[source for lead in news.leads for source in lead.sources],
        notes=[*answer.notes, *news.notes],
    )
    actions = usual_actions(case, answer.tier, news, is_in_doubt=bool(checks.doubts))
    if day_zero.provisional:
        answer = without_asking_early(case, answer)
        actions = list(filter(can_be_done_early, actions))
    answer = with_actions(case, answer, actions)

    gaps = {*answer.gaps, *checks.gaps, *news.gaps, *_gaps_in(chart, model.deciding_concepts)}
    gaps.update(unread_specimens(chart) if model.definition.specimens else ())
    return replace(answer, gaps=sorted(gaps))


def _if_outdated(case: Case, answer: Assessment) -> Remarks:
    """A tier says what the risk was at day 0. After `firm_until` it can no longer guide care."""
    definition = case.model.definition
    if not answer.tier or case.timeline.today + case.day_zero.slack <= definition.firm_until:
        return Remarks()
    note = f"This figure applied at day 0, the {definition.anchor.label}. It is not today's risk."
    return Remarks(notes=(note,), firm=False)


def _anchor_date(case: Case) -> AnchorDate:
    found = case.day_zero
    return AnchorDate(
        day=case.timeline.today if found.counted_from else None,
        date=iso(found.day) if found.day and not found.slack else None,
        sources=list(found.sources),
        planned=found.planned,
        planned_for=found.planned_for,
        previous=iso(found.previous) if found.previous else None,
        label=found.label,
        after=found.after,
        episode_starts=int(found.episode_starts) if math.isfinite(found.episode_starts) else None,
    )


def _blank(model: Model, chart: Chart, calendar: Calendar) -> Assessment:
    return Assessment(
        model=model.id,
        patient=chart.patient_id,
        status="incomplete",
        as_of=iso(calendar.today),
        model_version=model.version,
        mappings_version=model.terminology.version,
        at_signing=bool(chart.drafts),
        merged=list(chart.person.retired),
    )


def _not_applicable(
    model: Model, chart: Chart, calendar: Calendar, ruled_out: NotApplicable
) -> Assessment:
    answer = replace(
        _blank(model, chart, calendar),
        status="not-applicable",
        reason=_with_sources(ruled_out.reason, ruled_out.sources),
        ended=ruled_out.ended,
        gaps=sorted({*ruled_out.gaps, *_gaps_in(chart, ruled_out.absent)}),
    )
    return with_unseen_reason(model, chart, answer, ruled_out.absent)


def _with_sources(reason: str, sources: Sequence[str]) -> str:
    return f"{reason} ({', '.join(sources)})" if sources else reason


def _gaps_in(chart: Chart, concepts: frozenset[str]) -> list[str]:
    """What could not be read, and might have held one of the concepts."""
    return [gap.text for gap in chart.gaps if not concepts.isdisjoint(gap.concepts)]

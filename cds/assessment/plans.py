"""What is different about an assessment that is made before its transplant has taken place."""

from msgspec.structs import replace

from cds.assessment.assessment import Assessment
from cds.assessment.case import Case, Lead, Remarks
from cds.chart.dates import parse_when, readable
from cds.models.anchors.anchor import DayZero
from cds.models.definition import Action, Notice
from cds.models.findings import find, latest
from cds.models.model import Model

LAST_DAY_OF_ASKING = 100
"""After this day, an assessment that lacks a tier no longer has a card."""
_RECENT_DAYS = 28


def gives_way_to_a_plan(done: Assessment) -> bool:
    """A plan is assessed only where the transplant that has been done, if any, has no card."""
    if done.outcome:
        return not done.outcome.is_recent
    if done.status == "incomplete" and done.anchor and done.anchor.date is None:
        return (done.anchor.day or 0) > LAST_DAY_OF_ASKING
    return done.status == "not-applicable"


def with_word_of_the_plan(model: Model, done: Assessment, plan: DayZero) -> Assessment:
    """So that nobody takes the tier of the last transplant for that of the next."""
    if not (plan.provisional and done.anchor and done.anchor.date):
        return done
    note = (
        f"Another {model.definition.anchor.label} is planned. This describes the one of "
        f"{readable(done.anchor.date)}."
    )
    return replace(done, notes=[*done.notes, note])


def without_asking_early(case: Case, answer: Assessment) -> Assessment:
    """What nobody can know yet stays missing, but is not asked for."""
    later = [
        name for name in case.model.definition.anchor.not_yet_known() if name in answer.missing
    ]
    deciding = [name for name in answer.deciding if name not in later]
    return replace(answer, not_yet_known=later, deciding=deciding)


def with_word_of_unnamed_results(case: Case, answer: Assessment) -> Assessment:
    """Only where that leaves one of the donor's inputs missing."""
    if set(answer.missing).isdisjoint(case.model.donor_concepts) or not case.leaves_out_unnamed():
        return answer
    note = (
        'Values given for "the donor" before this donor was chosen are not used, as they may be '
        "another relative's."
    )
    return replace(answer, notes=[*answer.notes, note])


def notices_before_day_zero(case: Case) -> Remarks:
    """What the notices about the days after a transplant can already find while it is planned."""
    remarks = Remarks()
    for notice in case.model.definition.notices if case.day_zero.provisional else ():
        if notice.days[0] < 0 or notice.of_anchor or notice.concept in case.model.inputs:
            continue
        if case.model.concept(notice.concept).is_result:
            remarks += _recent_news(case, notice)
        elif _is_ordered_for_its_days(case, notice):
            remarks += Remarks(notes=(notice.note,))
    return remarks


def _recent_news(case: Case, notice: Notice) -> Remarks:
    """Only the lead, since the note speaks of the time after the transplant."""
    found = find(case.timeline, notice.model_copy(update={"days": (-_RECENT_DAYS, 0)}))
    if not (notice.lead and found.items):
        return Remarks()
    item = latest(case.timeline, found.items)
    day = case.timeline.date(item.when)
    return Remarks(leads=(Lead(f"{notice.lead} {readable(day or '')}", [item.source]),))


def _is_ordered_for_its_days(case: Case, notice: Notice) -> bool:
    """An order's dosing dates are counted from the day for which the transplant is planned."""
    timeline, planned_for = case.timeline, parse_when(case.day_zero.planned_for)
    if planned_for is None:
        return False
    first, last = (day - timeline.day_zero for day in timeline.calendar.days(planned_for))
    window = notice.days[0] + last, notice.days[1] + first
    events = timeline.limited_to(window).chart.events(notice.concept)
    orders = (event for event in events if event.schedule and not event.proposed)
    return any(timeline.falls_in(order, window) for order in orders)


def can_be_done_early(action: Action) -> bool:
    """Today stands in for day 0, but that must not start what follows the transplant."""
    return action.days[0] < 0

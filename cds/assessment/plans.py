"""What is different about an assessment that is made before its transplant has taken place."""

from msgspec.structs import replace

from cds.assessment.assessment import Assessment
from cds.assessment.case import Case
from cds.chart.dates import readable
from cds.models.anchors.anchor import DayZero
from cds.models.definition import Action
from cds.models.model import Model

LAST_DAY_OF_ASKING = 100
"""After this day, an assessment that lacks a tier no longer has a card."""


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


def can_be_done_early(action: Action) -> bool:
    """Today stands in for day 0, but that must not start what follows the transplant."""
    return action.days[0] < 0

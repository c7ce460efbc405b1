"""Makes one answer of those that a partial date, such as `2026-05`, allows."""

from collections.abc import Sequence

from cds.assessment.anchors.dating import Anchor
from cds.assessment.result import AnchorDate, Assessment
from cds.models.model import Model

_VAGUE = "The record dates day 0 only to a month or year."


def is_alike(first: Anchor, second: Anchor) -> bool:
    """Whether they were found in the same way, from the same records, on whichever day."""

    def way(anchor: Anchor) -> tuple[object, ...]:
        flags = anchor.day is None, anchor.planned, anchor.firm, anchor.episode_starts
        events = [event.source for event in anchor.events]
        return anchor.sources, events, anchor.asks, anchor.label, anchor.notes, flags

    return way(first) == way(second)


def _verdict(answer: Assessment) -> tuple[bool, str | None, str | None]:
    return answer.status == "not-applicable", answer.tier, answer.tier and answer.stage


def undecided(model: Model, answers: Sequence[Assessment]) -> Assessment:
    """The date decides: keep only what holds whichever day it was."""
    sample = next(a for a in reversed(answers) if a.status != "not-applicable")
    assert sample.anchor
    spec = model.definition.anchor
    asks = [
        spec.date,
        *(
            name
            for name in spec.also_ask
            if name in sample.deciding and name not in sample.narrowed
        ),
    ]
    always = {action.id for action in model.definition.actions if action.always}
    return Assessment(
        *(sample.model, sample.patient, "incomplete", sample.as_of),
        *(sample.model_version, sample.mappings_version),
        missing=asks,
        deciding=asks,
        anchor=AnchorDate(sample.anchor.day, sources=sample.anchor.sources),
        diagnosis=sample.diagnosis,
        merged=sample.merged,
        lead=sample.lead,
        notes=[_VAGUE],
        gaps=sample.gaps,
        actions=[due for due in sample.actions if due.action in always],
    )


def agreed(model: Model, answers: Sequence[Assessment], is_vague: bool) -> Assessment:
    """`is_vague` says that day 0 itself spans several days in one of the answers."""
    if len(set(map(_verdict, answers))) > 1:
        return undecided(model, answers)
    answer = answers[-1]
    if answer.anchor is None or answer.status == "not-applicable":
        return next((other for other in answers if other.outcome), answer)
    is_vague |= any(other.anchor and other.anchor.date != answer.anchor.date for other in answers)
    if is_vague and answer.tier is None:
        return undecided(model, answers)
    if is_vague:
        answer.anchor.date = None
        answer.notes.append(f"{_VAGUE} Every day that it can mean gives this answer.")
    answer.firm = all(other.firm for other in answers)
    answer.borderline = any(other.borderline for other in answers)
    answer.lead = next(filter(None, (other.lead for other in answers)), None)
    scores_differ = len({(a.score, a.score_range, *a.missing) for a in answers}) > 1
    if answer.tier and (scores_differ or (is_vague and answer.missing)):
        scores = [x for a in answers for x in a.score_range or (a.score,) if x is not None]
        answer.status, answer.score = "bounded", None
        answer.score_range = (min(scores), max(scores)) if scores else None
        answer.missing = sorted({model.definition.anchor.date, *answer.missing})
    return answer

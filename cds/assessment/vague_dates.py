"""Makes one answer of all those that a partial date, such as `2026-05`, allows.

A tier stands only if every possible day 0 gives it. Otherwise the card asks for the date.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence

from msgspec.structs import replace

from cds.assessment.assessment import AnchorDate, Assessment
from cds.assessment.eligibility import days_since
from cds.models.anchors.anchor import DayZero
from cds.models.model import Model

_VAGUE = "The record dates day 0 only to a month or year."
_A_MONTH = 31


def answer_for_all(
    model: Model,
    possible: Iterable[DayZero | Assessment],
    assess_from: Callable[[DayZero], Assessment],
    *,
    looking_back: bool,
) -> Assessment:
    """`possible` has a day 0 for each reading of the dates, or the answer that there is none.

    Those that differ only in their day are assessed together, as one day 0 that spans those days.
    """
    ruled_out: list[Assessment] = []
    groups: dict[Hashable, DayZero] = {}
    assessed: dict[Hashable, tuple[DayZero, Assessment]] = {}

    def answers() -> list[Assessment]:
        for key, day_zero in groups.items():
            if key not in assessed or assessed[key][0] is not day_zero:
                assessed[key] = day_zero, assess_from(day_zero)
        return ruled_out + [answer for _, answer in assessed.values()]

    for found in possible:
        count_before = len(ruled_out) + len(groups)
        if isinstance(found, DayZero):
            key = _how_found(model, found, looking_back)
            groups[key] = _spanning(groups[key], found) if key in groups else found
        elif not ruled_out:
            ruled_out.append(found)
        # A second way of finding day 0 mostly gives another answer, which spares trying the rest.
        is_another_way = 0 < count_before < len(ruled_out) + len(groups)
        if is_another_way and _disagree(answers(), groups.values()):
            break
    if _disagree(final := answers(), groups.values()):
        return _asking_for_the_date(model, final)
    return _agreed(model, final, spans_days=any(group.slack for group in groups.values()))


def _how_found(model: Model, found: DayZero, looking_back: bool) -> Hashable:
    """Equal for two that were found in the same way, from the same records, on whichever day."""
    is_past = not looking_back and days_since(found) > model.definition.population.last_day
    records = frozenset(found.sources), frozenset(event.source for event in found.events)
    remarks = found.asks, found.label, found.notes, found.firm, found.planned
    return found.day is None, is_past, found.episode_starts, records, remarks


def _spanning(old: DayZero, new: DayZero) -> DayZero:
    """Widens `old` to take in the day of `new`."""
    if old.day and new.day and not old.day - old.slack <= new.day <= old.day:
        first, last = min(old.day - old.slack, new.day), max(old.day, new.day)
        when = old.when if old.when is new.when else None
        return replace(old, day=last, slack=last - first, when=when)
    if old.qualified_on and new.qualified_on and new.qualified_on > old.qualified_on:
        return replace(old, qualified_on=new.qualified_on)
    return old


def _applies(answer: Assessment) -> bool:
    return answer.status != "not-applicable"


def _disagree(answers: Sequence[Assessment], day_zeros: Iterable[DayZero]) -> bool:
    verdicts = {(_applies(each), each.tier, each.stage if each.tier else None) for each in answers}
    if len(verdicts) > 1:
        return True
    # Records that are months apart are different episodes, even if they happen to share a tier.
    days = [day_zero.day for day_zero in day_zeros if day_zero.day]
    return _applies(answers[0]) and len(days) > 1 and max(days) - min(days) > _A_MONTH


def _asking_for_the_date(model: Model, answers: Sequence[Assessment]) -> Assessment:
    """Keeps only what holds whichever day it was."""
    sample = next(filter(_applies, reversed(answers)))
    assert sample.anchor
    anchor = model.definition.anchor
    unknown = set(sample.deciding) - sample.narrowed.keys()
    asks = [anchor.date, *(name for name in anchor.also_ask if name in unknown)]
    always = {action.id for action in model.definition.actions if action.always}
    return Assessment(
        model=sample.model,
        patient=sample.patient,
        status="incomplete",
        as_of=sample.as_of,
        model_version=sample.model_version,
        mappings_version=sample.mappings_version,
        missing=asks,
        deciding=asks,
        anchor=AnchorDate(
            sample.anchor.day, sources=sample.anchor.sources, after=sample.anchor.after
        ),
        diagnosis=sample.diagnosis,
        merged=sample.merged,
        lead=sample.lead,
        lead_sources=sample.lead_sources,
        notes=[_VAGUE],
        gaps=sample.gaps,
        actions=[due for due in sample.actions if due.action in always],
    )


def _agreed(model: Model, answers: Sequence[Assessment], spans_days: bool) -> Assessment:
    """For answers with one tier, or with none. `spans_days` says if any day 0 spans several."""
    answer = answers[-1]
    if answer.anchor is None or not _applies(answer):
        return next((other for other in answers if other.outcome), answer)
    is_vague = spans_days or len({each.anchor and each.anchor.date for each in answers}) > 1
    if is_vague and answer.tier is None:
        return _asking_for_the_date(model, answers)
    if is_vague:
        note = f"{_VAGUE} Every day that it can mean gives this answer."
        undated = replace(answer.anchor, date=None)
        answer = replace(answer, anchor=undated, notes=[*answer.notes, note])
    leading = next((other for other in answers if other.lead), answer)
    answer = replace(
        answer,
        firm=all(other.firm for other in answers),
        borderline=any(other.borderline for other in answers),
        lead=leading.lead,
        lead_sources=leading.lead_sources,
    )
    return _with_range_of_scores(model, answer, answers, is_vague) if answer.tier else answer


def _with_range_of_scores(
    model: Model, answer: Assessment, answers: Sequence[Assessment], is_vague: bool
) -> Assessment:
    """If the date can change the score, though not the tier, it is one of the missing inputs."""
    scores_differ = len({(each.score, each.score_range, *each.missing) for each in answers}) > 1
    if not (scores_differ or (is_vague and answer.missing)):
        return answer
    scores = [x for each in answers for x in each.score_range or (each.score,) if x is not None]
    return replace(
        answer,
        status="bounded",
        score=None,
        score_range=(min(scores), max(scores)) if scores else None,
        missing=sorted({model.definition.anchor.date, *answer.missing}),
    )

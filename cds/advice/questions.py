"""How the tiers of models that answer the same question are put together.

Two indexes of survival in one disease answer the same *question*, and say so in their definitions.
They share one card and one alert. A model is *muted* while a better validated one gives a tier
that its definition names: it is still shown, but does not warn.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeAlias

from cds.advice import wording
from cds.assessment.assessment import Assessment
from cds.models.model import Model

Answers: TypeAlias = Mapping[Model, Assessment]
"""One patient's assessment by each of several models."""


def by_question(models: Iterable[Model], apart: Collection[str] = ()) -> list[list[Model]]:
    """A model with no `question`, or whose id is in `apart`, is a group of its own."""
    groups: dict[tuple[bool, str], list[Model]] = {}
    for model in models:
        question = None if model.id in apart else model.definition.question
        groups.setdefault((bool(question), question.id if question else model.id), []).append(model)
    return list(groups.values())


def applying(group: Iterable[Model], found: Answers) -> Answers:
    return {m: found[m] for m in group if m in found and found[m].status != "not-applicable"}


def muting(model: Model, answers: Answers) -> Model | None:
    """The better validated model whose tier keeps this one from warning, if there is one."""
    question = model.definition.question
    if not (question and question.muted_by):
        return None
    rule = question.muted_by
    return next(
        (m for m, a in answers.items() if m.id == rule.model and a.tier in rule.tiers), None
    )


def warning(answers: Answers) -> list[Model]:
    """The models whose tier makes a warning and an alert."""
    return [model for model, found in answers.items() if found.firm and not muting(model, answers)]


def name_of(model: Model) -> str:
    question = model.definition.question
    return question.name if question else model.definition.short_title


def disagree(answers: Answers) -> bool:
    """Whether two tiers lie in wholly different parts of their models' scales.

    The middle one of three tiers covers the middle third, so it agrees with the second of four.
    """
    parts = [_part_of_scale(model, found.tier) for model, found in answers.items() if found.tier]
    return len(parts) > 1 and max(start for start, _ in parts) >= min(end for _, end in parts)


def _part_of_scale(model: Model, tier: str) -> tuple[float, float]:
    """Where a tier starts and ends, if the model's tiers divide 0 to 1 equally."""
    tiers = list(model.definition.tiers)
    return tiers.index(tier) / len(tiers), (tiers.index(tier) + 1) / len(tiers)


def summary(answers: Answers) -> str:
    """Every model's tier in one line, or the one model's own summary."""
    tiers = {model: found for model, found in answers.items() if found.tier}
    if len(tiers) < 2:
        model, found = next(iter((tiers or answers).items()))
        others = [name_of(other) for other in answers if other is not model and tiers]
        text = wording.summary(model, found)
        longer = f"{text}. No {' or '.join(others)} tier yet"
        return longer if others and len(longer) <= wording.LONGEST_SUMMARY else text
    model, found = next(iter(tiers.items()))
    assert model.definition.question
    lead = next((f"{a.lead}. " for a in answers.values() if a.lead), "")
    said = ", ".join(f"{a.tier} by {name_of(m)}" for m, a in tiers.items())
    title = model.definition.question.title + wording.at_day_zero(model, found)
    tiers_text = f"{title}: {said}"
    wordings = [f"{tiers_text}. The models disagree"] * disagree(answers) + [tiers_text]
    return wording.after_lead(lead, wordings)


def comparison(answers: Answers, summary: str) -> Iterator[str]:
    """What to make of the tiers together, as far as the summary does not say."""
    if disagree(answers) and "disagree" not in summary:
        yield "The models disagree, so weigh both."
    for model, found in answers.items():
        if found.firm and (other := muting(model, answers)):
            yield (
                f"{name_of(model)}'s {found.tier} tier is not a warning while the better "
                f"validated {name_of(other)} says {answers[other].tier}."
            )

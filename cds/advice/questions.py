"""Models that answer one question, such as two indexes of survival, speak with one voice."""

from collections.abc import Collection, Iterable, Mapping
from itertools import combinations
from typing import TypeAlias

from cds.advice import wording
from cds.assessment.result import Assessment
from cds.models.model import Model

Answers: TypeAlias = Mapping[Model, Assessment]
"""Those of the models that answer one question and apply to the patient."""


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
    """Those whose tier makes a warning and an alert."""
    return [model for model, found in answers.items() if found.firm and not muting(model, answers)]


def name_of(model: Model) -> str:
    question = model.definition.question
    return question.name if question else model.definition.short_title


def disagree(answers: Answers) -> bool:
    """Whether two tiers lie in wholly different parts of their models' scales.

    The middle one of three tiers covers the middle third, so it agrees with the second of four.
    """
    places = [
        (list(model.definition.tiers).index(found.tier), len(model.definition.tiers))
        for model, found in answers.items()
        if found.tier
    ]
    return any(
        (i + 1) * m <= j * n or (j + 1) * n <= i * m for (i, n), (j, m) in combinations(places, 2)
    )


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
    text = f"{lead}{title}: {said}{'. The models disagree' * disagree(answers)}"
    return text[: wording.LONGEST_SUMMARY]


def comparison(answers: Answers) -> str:
    """What to make of the tiers together; nothing if they agree."""
    sentences = ["The models disagree, so weigh both."] * disagree(answers)
    for model, found in answers.items():
        if found.firm and (other := muting(model, answers)):
            sentences.append(
                f"{name_of(other)} is the better validated, so while it says "
                f"{answers[other].tier}, {name_of(model)}'s {found.tier} tier is not a warning."
            )
    return " ".join(sentences)

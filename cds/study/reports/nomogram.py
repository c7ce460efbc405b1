"""Works out a nomogram: a logistic formula as points that are added up by hand.

Each input has a *ruler*, whose *marks* show the points that its values earn. The input with the
widest effect spans 100 points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.special import logit

from cds.study.cohort.members import Member
from cds.study.fit.candidates import Predictor
from cds.study.fit.level_wording import in_unit

MOST_POINTS = 100
SCORE_MARKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
_SAMPLES_OF_A_CURVE = 200

Marks: TypeAlias = list[tuple[float, str]]


class _Effects(NamedTuple):
    """What one input adds to the logit. It becomes a ruler once the size of a point is known."""

    label: str
    marks: Marks
    least: float
    greatest: float


@dataclass(frozen=True)
class Ruler:
    label: str
    marks: Marks
    """Each is a number of points, and the value that earns them."""
    length: float


@dataclass(frozen=True)
class Nomogram:
    rulers: list[Ruler]
    lowest: float
    """The logit of a patient with no points."""
    per_point: float

    def points(self, log_odds: float) -> float:
        return (log_odds - self.lowest) / self.per_point


def nomogram(
    intercept: float,
    weights: Sequence[tuple[Predictor, float]],
    patients: Sequence[Member],
    previous: tuple[float, Sequence[float]] | None = None,
) -> Nomogram:
    """`previous` is the coefficient of the stage before, and the patients' logits there."""
    # The terms of one input, such as age and its curve, share a ruler.
    by_slots: dict[tuple[str, ...], list[tuple[Predictor, float]]] = {}
    for candidate, weight in weights:
        by_slots.setdefault(tuple(candidate.slots), []).append((candidate, weight))
    effects = [_effects(group, patients) for group in by_slots.values()]
    if previous:
        factor, logits = previous
        seen = [score for score in SCORE_MARKS if min(logits) <= logit(score) <= max(logits)]
        marks = [(factor * logit(score), f"{score:g}") for score in seen]
        least, greatest = sorted([factor * min(logits), factor * max(logits)])
        effects.insert(0, _Effects("Score at the stage before", marks, least, greatest))
    per_point = max(each.greatest - each.least for each in effects) / MOST_POINTS
    rulers = [
        Ruler(
            each.label,
            sorted(((effect - each.least) / per_point, text) for effect, text in each.marks),
            (each.greatest - each.least) / per_point,
        )
        for each in effects
    ]
    return Nomogram(rulers, intercept + sum(each.least for each in effects), per_point)


def _round_numbers(values: Sequence[float]) -> list[float]:
    low, high = min(values), max(values)
    whole = all(float(value).is_integer() for value in values)
    ticks = MaxNLocator(7, steps=[1, 2, 5, 10], integer=whole).tick_values(low, high)
    return [float(tick) for tick in ticks if low <= tick <= high]


def _effects(group: Sequence[tuple[Predictor, float]], patients: Sequence[Member]) -> _Effects:
    first, _ = group[0]
    model, label = first.model, first.name

    def effect(*values: str | float) -> float:
        point = dict(zip(first.slots, values, strict=True))
        return sum(weight * candidate.value(point) for candidate, weight in group)

    if first.terms[0].codes:
        names = first.categories(effect)
        return _Effects(label, list(names.items()), min(names), max(names))
    seen = [float(patient.values[first.slots[0]]) for patient in patients]
    marks = [(effect(x), f"{x:,g}") for x in _round_numbers(seen)]
    trace = [effect(float(x)) for x in np.linspace(min(seen), max(seen), _SAMPLES_OF_A_CURVE)]
    trace += [x for x, _ in marks]
    unit = in_unit(model, first.inputs[0], "").strip()
    return _Effects(f"{label} ({unit})" if unit else label, marks, min(trace), max(trace))

"""Works out and draws a nomogram: a logistic formula as points that are added up by hand.

Each input has a *ruler*, whose *marks* show the points that its values earn. The input with the
widest effect spans 100 points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from textwrap import fill
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import logit

from cds.study.cohort.members import Member
from cds.study.fit.candidates import Predictor
from cds.study.reports.plots import ORANGE, image, labelled_rows

MOST_POINTS = 100
SCORE_MARKS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99)
_SAMPLES_OF_A_CURVE = 200
_POINTS_PER_LETTER = 1.05
_LONGEST_MARK = 14


class _Effects(NamedTuple):
    """What one input adds to the logit. It becomes a ruler once the size of a point is known."""

    label: str
    marks: list[tuple[float, str]]
    least: float
    greatest: float


@dataclass(frozen=True)
class Ruler:
    label: str
    marks: list[tuple[float, str]]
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
    name = first.inputs[0]
    unit = (
        "x upper limit" if model.inputs[name].over_upper_limit else model.concept(name).entry.unit
    )
    return _Effects(f"{label} ({unit})" if unit else label, marks, min(trace), max(trace))


def _placed(marks: Sequence[tuple[float, str]]) -> list[tuple[float, str, int]]:
    """Returns the marks that have room, each with its side: above the line (-1) or below (1)."""
    placed, free_from = [], {-1: -np.inf, 1: -np.inf}
    for position, text in marks:
        half = _POINTS_PER_LETTER * len(text) / 2 + 0.5
        side = next((side for side, start in free_from.items() if position - half >= start), 0)
        if side and len(text) <= _LONGEST_MARK:
            free_from[side] = position + half
            placed.append((position, text, side))
    return placed


def _draw_ruler(axes: Axes, row: int, marks: Sequence[tuple[float, str]], length: float) -> None:
    axes.hlines(row, 0, length, color="black", linewidth=1)
    for position, text, side in _placed(marks):
        axes.vlines(position, row, row + 0.08 * side, color="black", linewidth=1)
        align = "top" if side > 0 else "bottom"
        axes.text(position, row + 0.11 * side, text, ha="center", va=align, fontsize=7.5)


def _draw_input_ruler(axes: Axes, row: int, ruler: Ruler) -> None:
    """A ruler that is too crowded to label has its points written out beneath it."""
    if len(_placed(ruler.marks)) == len(ruler.marks):
        _draw_ruler(axes, row, ruler.marks, ruler.length)
        return
    _draw_ruler(axes, row, [], ruler.length)
    axes.vlines([x for x, _ in ruler.marks], row, row - 0.08, color="black", linewidth=1)
    key = ";   ".join(f"{text} = {points:.0f}" for points, text in ruler.marks)
    axes.text(0, row + 0.11, fill(key, 110), va="top", fontsize=7.5)


def nomogram_plot(chart: Nomogram, threshold: float, *, is_probability: bool) -> str:
    outcome = "Probability" if is_probability else "Score (not a probability)"
    axes = labelled_rows(
        ["Points", *(r.label for r in chart.rulers), "Total points", outcome], 0.62
    )
    _draw_ruler(axes, 0, [(x, str(x)) for x in range(0, MOST_POINTS + 1, 10)], MOST_POINTS)
    for row, ruler in enumerate(chart.rulers, start=1):
        _draw_input_ruler(axes, row, ruler)
    total, row = sum(ruler.length for ruler in chart.rulers), len(chart.rulers) + 1
    shrink = MOST_POINTS / total
    ticks = MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(0, total)
    _draw_ruler(axes, row, [(x * shrink, f"{x:g}") for x in ticks if 0 <= x <= total], MOST_POINTS)
    scores = [(chart.points(logit(p)) * shrink, p) for p in SCORE_MARKS]
    marks = [(x, f"{p:.0%}" if is_probability else f"{p:g}") for x, p in scores]
    _draw_ruler(
        axes, row + 1, [(x, text) for x, text in marks if 0 <= x <= MOST_POINTS], MOST_POINTS
    )
    start = chart.points(logit(threshold))
    label = f"High tier, from {start:.0f} points"
    span = start * shrink, MOST_POINTS
    axes.fill_between(span, row, row + 1, color=ORANGE, alpha=0.15, linewidth=0, label=label)
    axes.set(xlim=(-7, MOST_POINTS + 7), xticks=[], ylim=(row + 1.9, -0.7))
    axes.spines["bottom"].set_visible(False)
    return image(axes, "lower right")

"""The geometry of the app's two pictures. Every position is a percentage of the picture's width.

A *gauge* shows a score, or its range, among the bands. The *bars* show what each input contributes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from cds.assessment.assessment import Assessment
from cds.models.model import Model
from cds.models.scores.bands import limits_of

_MARGIN = 2


class Zone(NamedTuple):
    """One band's part of a gauge."""

    name: str
    start: float
    end: float
    limit: float | None
    """The score at which the next band starts."""


class Gauge(NamedTuple):
    zones: list[Zone]
    low: float
    high: float


class Bar(NamedTuple):
    inputs: tuple[str, ...]
    effect: float
    start: float
    width: float


def gauge(model: Model, scores: Sequence[float], stage: str | None) -> Gauge:
    """`scores` is one score, or the two ends of a range."""
    bands, axis = model.definition.score.score_bands(stage), model.definition.score.axis()
    limits = limits_of(bands)

    def spaced(score: float) -> float:
        return math.log(max(score, 1e-6)) if axis == "logarithmic" else score

    marks = [spaced(mark) for mark in (*scores, *limits)]
    least, most = (0, 1) if axis == "zero-to-one" else (min(marks) - 1, max(marks) + 1)

    def place(score: float) -> float:
        return round(_MARGIN + (100 - 2 * _MARGIN) * (spaced(score) - least) / (most - least), 2)

    edges = [_MARGIN, *map(place, limits), 100 - _MARGIN]
    zones = map(Zone, (band.name for band in bands), edges, edges[1:], [*limits, None])
    return Gauge(list(zones), place(scores[0]), place(scores[-1]))


def contributions(found: Assessment) -> list[Bar]:
    """Bars from the middle: to the right for what raises the risk, to the left for the rest."""
    longest = max((abs(driver.effect) for driver in found.drivers), default=0) or 1
    bars = []
    moving = (driver for driver in found.drivers if round(driver.effect, 2))
    for driver in sorted(moving, key=lambda driver: -driver.effect):
        width = round((50 - _MARGIN) * abs(driver.effect) / longest, 2)
        start = 50 - width if driver.effect < 0 else 50
        bars.append(Bar(driver.inputs, driver.effect, start, width))
    return bars

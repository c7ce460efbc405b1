"""The geometry of a page's pictures, in percent of their width."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cds.assessment.result import Assessment
from cds.models.formulas import Band, Odds, Rules
from cds.models.model import Model

_MARGIN = 2


class Zone(NamedTuple):
    name: str
    start: float
    end: float
    limit: float | None
    """The score at which the next one starts."""


class Gauge(NamedTuple):
    zones: list[Zone]
    low: float
    high: float


class Bar(NamedTuple):
    inputs: tuple[str, ...]
    effect: float
    start: float
    width: float


def gauge(model: Model, scores: Sequence[float], bands: Sequence[Band]) -> Gauge:
    """A score, or its range, among the bands."""
    limits = [x for band in bands for x in (band.below, band.up_to) if x is not None]
    is_odds = isinstance(model.definition.score, Odds)
    scale: Callable[[float], float] = (lambda x: math.log(max(x, 1e-6))) if is_odds else float
    least, most = 0.0, 1.0
    if isinstance(model.definition.score, Odds | Rules):
        marks = [scale(x) for x in (*scores, *limits)]
        least, most = min(marks) - 1, max(marks) + 1

    def place(score: float) -> float:
        return round(_MARGIN + (100 - 2 * _MARGIN) * (scale(score) - least) / (most - least), 2)

    edges = [_MARGIN, *map(place, limits), 100 - _MARGIN]
    zones = map(Zone, (band.name for band in bands), edges, edges[1:], [*limits, None])
    return Gauge(list(zones), place(scores[0]), place(scores[-1]))


def contributions(found: Assessment) -> list[Bar]:
    """From the middle: to the right what raises the risk, and to the left what lowers it."""
    longest = max((abs(driver.effect) for driver in found.drivers), default=0) or 1
    bars = []
    for driver in sorted(found.drivers, key=lambda driver: -driver.effect):
        width = round((50 - _MARGIN) * abs(driver.effect) / longest, 2)
        bars.append(Bar(driver.inputs, driver.effect, 50 - width * (driver.effect < 0), width))
    return bars

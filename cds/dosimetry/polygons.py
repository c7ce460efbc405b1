"""The area that the contours on one slice enclose, and the points that lie in it.

A point is inside if it is within an odd number of contours. So a contour in another is a hole, one
in a hole is an island, and the direction in which each was drawn does not matter.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from cds.core.limits import TooLarge

Numbers: TypeAlias = NDArray[np.float64]

# Strips this thin, 0.25 mm across a whole body, give an area that is as good as exact.
_MOST_HEIGHTS = 2000
_MOST_STEPS = 500_000


class Region:
    """Each contour has a row of `x, y` for each corner, and its last corner joins its first."""

    def __init__(self, contours: Sequence[Numbers]) -> None:
        self.corners = np.concatenate(contours)
        self._ends = np.concatenate([part for c in contours for part in (c[1:], c[:1])])

    def area(self) -> float:
        """Between two corners' heights the width changes evenly, so its middle value is exact."""
        heights = np.unique(self.corners[:, 1])
        if len(heights) > _MOST_HEIGHTS:
            heights = np.linspace(heights[0], heights[-1], _MOST_HEIGHTS)
        line, x = self._crossings((heights[:-1] + heights[1:]) / 2)
        order = np.lexsort((x, line))
        line, x = line[order], x[order]
        return float((x[1::2] - x[::2]) @ np.diff(heights)[line[::2]])

    def holds(self, xs: Numbers, ys: Numbers) -> NDArray[np.bool_]:
        """Which points of a lattice are inside, with a row for each of `ys`. Both must ascend."""
        line, x = self._crossings(ys)
        width = len(xs) + 1
        crossed = np.bincount(line * width + np.searchsorted(xs, x), minlength=len(ys) * width)
        inside: NDArray[np.bool_] = crossed.reshape(-1, width)[:, :-1].cumsum(axis=1) % 2 == 1
        return inside

    def border(self, spacing: float) -> Numbers:
        """The corners, and points between them that are at most `spacing` apart."""
        sides = self._ends - self.corners
        counts = (np.hypot(*sides.T) // spacing).astype(np.intp) + 1
        side, step = _each_step(counts)
        points: Numbers = self.corners[side] + sides[side] * (step / counts[side])[:, None]
        return points

    def _crossings(self, ys: Numbers) -> tuple[NDArray[np.intp], Numbers]:
        """Wherever a side crosses a level line: the line's place in `ys`, and the `x` there."""
        (x0, y0), (x1, y1) = self.corners.T, self._ends.T
        first = np.searchsorted(ys, np.minimum(y0, y1))
        side, step = _each_step(np.searchsorted(ys, np.maximum(y0, y1)) - first)
        line = first[side] + step
        along = (ys[line] - y0[side]) / (y1 - y0)[side]
        return line, x0[side] + along * (x1 - x0)[side]


def _each_step(counts: NDArray[np.intp]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """For the counts 2, 0, 3 it gives the owners 0, 0, 2, 2, 2 and the steps 0, 1, 0, 1, 2."""
    if counts.sum() > _MOST_STEPS:
        raise TooLarge("the contours on one slice are too intricate to measure")
    owners = np.repeat(np.arange(len(counts)), counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]

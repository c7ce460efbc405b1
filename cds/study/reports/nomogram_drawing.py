"""Draws a nomogram from the top down, each ruler under its label and as wide as the picture."""

from collections.abc import Sequence
from functools import cache
from textwrap import wrap
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator
from scipy.special import logit

from cds.study.reports.canvas import LETTER_POINTS, NARROW, ORANGE, PALE, image
from cds.study.reports.nomogram import MOST_POINTS, SCORE_MARKS, Marks, Nomogram, Ruler

# Lengths are in printer's points, measured from the top left corner.
_INCH = 72
_LINE = 1.25 * LETTER_POINTS
_TICK, _GAP, _MARGIN = 4, 5, 10
_LETTERS_PER_INCH = 13
_LETTERS_IN_A_MARK = 14
_LINES_IN_A_MARK = 3
_SHORTEST_RULER = 10  # Of the nomogram's own points.


class _Label(NamedTuple):
    tick: float
    left: float
    width: float
    lines: list[str]
    is_above: bool


@cache
def _width_of(line: str) -> float:
    font = FontProperties(size=LETTER_POINTS)
    return float(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0])


def _mark_lines(text: str) -> list[str]:
    """A band's limits stay whole, on a line under its name."""
    name, bracket, limits = text.partition(" (")
    if bracket and "(" not in limits and limits.endswith(")"):
        return [*wrap(name, _LETTERS_IN_A_MARK), limits.removesuffix(")")]
    return wrap(text, _LETTERS_IN_A_MARK, break_long_words=False)


class _Sheet:
    def __init__(self, inches: float) -> None:
        self._figure = Figure()
        self.axes = self._figure.add_axes((0, 0, 1, 1))
        self.axes.set_axis_off()
        self._width, self._letters = inches * _INCH, int(inches * _LETTERS_PER_INCH)
        self.depth = 0.0
        """How far down the sheet has been drawn on."""

    def across(self, points: float) -> float:
        return _MARGIN + points / MOST_POINTS * (self._width - 2 * _MARGIN)

    def write(self, text: str, **style: Any) -> None:
        for line in wrap(text, self._letters):
            self._text(1, self.depth, line, **style)
            self.depth += _LINE

    def heading(self, text: str) -> None:
        self.depth += _GAP
        self.write(text, weight="bold")

    def has_room_for(self, marks: Marks) -> bool:
        return len(self._labels(marks)) == len(marks)

    def ruler(self, marks: Marks, length: float) -> float:
        """Leaves out the marks that have no room. Returns the depth of the ruler's line."""
        labels = self._labels(marks)
        above, below = (
            max((len(each.lines) for each in labels if each.is_above == side), default=0) * _LINE
            for side in (True, False)
        )
        line = self.depth + above + _TICK + 1
        ink: dict[str, Any] = {"color": "black", "linewidth": 1}
        self.axes.hlines(line, self.across(0), self.across(length), **ink)
        for tick, left, width, lines, is_above in labels:
            self.axes.vlines(tick, line, line + (-_TICK if is_above else _TICK), **ink)
            top = line - _TICK - len(lines) * _LINE if is_above else line + _TICK + 1
            for row, text in enumerate(lines):
                self._text(left + width / 2, top + row * _LINE, text, ha="center")
        self.depth = line + _TICK + below + 2
        return line

    def image(self) -> str:
        height = self.depth + _GAP
        self.axes.set(xlim=(0, self._width), ylim=(height, 0))
        self._figure.set_size_inches(self._width / _INCH, height / _INCH)
        return image(self._figure)

    def _labels(self, marks: Marks) -> list[_Label]:
        """Puts each above the line or, failing that, below it, and always inside the picture."""
        labels, free_from = [], {True: 0.0, False: 0.0}
        for points, text in marks:
            tick, lines = self.across(points), _mark_lines(text)
            width = max(map(_width_of, lines))
            left = min(max(tick - width / 2, 1), self._width - width - 1)
            sides = [is_above for is_above, start in free_from.items() if left >= start]
            if sides and len(lines) <= _LINES_IN_A_MARK:
                labels.append(_Label(tick, left, width, lines, sides[0]))
                free_from[sides[0]] = left + width + _GAP
        return labels

    def _text(self, x: float, top: float, text: str, **style: Any) -> None:
        baseline = top + LETTER_POINTS
        self.axes.text(x, baseline, text, fontsize=LETTER_POINTS, parse_math=False, **style)


def _draw_input(sheet: _Sheet, ruler: Ruler) -> None:
    """A ruler that is too short or too crowded to read has its points written out instead."""
    sheet.heading(ruler.label)
    if ruler.length >= _SHORTEST_RULER and sheet.has_room_for(ruler.marks):
        sheet.ruler(ruler.marks, ruler.length)
    else:
        # A value is never parted from its points by the end of a line.
        key = "; ".join(f"{text}\xa0=\xa0{points:.0f}" for points, text in ruler.marks)
        sheet.write(f"Points for {key}")


def _on_the_ruler(marks: Sequence[tuple[float, str]]) -> Marks:
    return [(points, text) for points, text in marks if 0 <= points <= MOST_POINTS]


def nomogram_plot(chart: Nomogram, threshold: float, is_probability: bool, width: float) -> str:
    sheet, tens = _Sheet(width), range(0, MOST_POINTS + 1, 10)
    sheet.heading("Points")
    top = sheet.ruler([(points, str(points)) for points in tens], MOST_POINTS)
    for ruler in chart.rulers:
        _draw_input(sheet, ruler)
    guides = [sheet.across(points) for points in tens]
    sheet.axes.vlines(guides, top, sheet.depth, color=PALE, linewidth=0.8, zorder=0)

    total = sum(ruler.length for ruler in chart.rulers)
    shrink = MOST_POINTS / total
    totals = MaxNLocator(10 if width > NARROW else 7, steps=[1, 2, 5, 10]).tick_values(0, total)
    sheet.heading("Total points")
    top = sheet.ruler(_on_the_ruler([(x * shrink, f"{x:g}") for x in totals]), MOST_POINTS)
    sheet.heading("Probability" if is_probability else "Score (not a probability)")
    form = ".0%" if is_probability else "g"
    scores = [(chart.points(logit(p)) * shrink, f"{p:{form}}") for p in SCORE_MARKS]
    bottom = sheet.ruler(_on_the_ruler(scores), MOST_POINTS)

    start = chart.points(logit(threshold))
    span = sheet.across(min(max(start * shrink, 0), MOST_POINTS)), sheet.across(MOST_POINTS)
    sheet.axes.fill_between(span, top, bottom, color=ORANGE, alpha=0.15, linewidth=0)
    sheet.write(f"High tier (shaded): {start:.1f} points or more.")
    return sheet.image()

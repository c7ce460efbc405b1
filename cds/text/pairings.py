"""Pairs a name with its number where only their order connects them.

That is so in `p53 and Ki-67 were 70% and 80%, respectively`, and under a table's row of headings.
The input's names are those in its word list `MARKER`.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from cds.text.tokens import END, PERCENT, SCALED, Token

_ROW = re.compile(r"^.*[|\t].*$", re.MULTILINE)
_CELL = re.compile(r"(?:^|(?<=[|\t]))[^|\t]*")
_REACH = 40


def paired_numbers(text: str, tokens: Sequence[Token]) -> dict[int, bool]:
    """The position of each number in such a list or row, and whether it is the input's."""
    return dict([*_in_lists(tokens), *_in_columns(text, tokens)])


def _in_lists(tokens: Sequence[Token]) -> Iterator[tuple[int, bool]]:
    for run in _runs(tokens):
        names = _names_before(tokens, run[0])
        is_ours = [any(token.has("MARKER") for token in name) for name in names[: len(run)]]
        is_ordered = any(t.has("respectively") for t in tokens[max(run[0] - 4, 0) : run[-1] + 12])
        if len(is_ours) == len(run) and any(is_ours):
            # Two numbers after two names may instead be two sites' results for the last name.
            is_clear = is_ordered or not tokens[run[-1] + 1].has("in", "at", "for", "on")
            for position, ours in zip(reversed(run), is_ours, strict=True):
                yield position, ours and is_clear


def _runs(tokens: Sequence[Token]) -> Iterator[list[int]]:
    """The positions of two or more numbers with only commas or `and` between them."""
    run: list[int] = []
    for position, token in enumerate(tokens):
        if token.has(PERCENT, SCALED) or (token.numeral and tokens[position + 1].has(",", "and")):
            run.append(position)
        elif not token.has(",", "and", "/", "ABOUT", "PER_UNIT"):
            if len(run) > 1 and tokens[run[-1]].has(PERCENT, SCALED):
                yield run
            run = []


def _names_before(tokens: Sequence[Token], position: int) -> list[list[Token]]:
    """The parts of the sentence between its commas, from the last back to any earlier value."""
    names: list[list[Token]] = [[]]
    for token in reversed(tokens[max(position - _REACH, 0) : position]):
        if token.has(END, PERCENT, SCALED, ";"):
            break
        if not token.has(",", "and"):
            names[-1].append(token)
        elif names[-1]:
            names.append([])
    return [name for name in names if not all(t.has("respectively", "was", "were") for t in name)]


def _in_columns(text: str, tokens: Sequence[Token]) -> Iterator[tuple[int, bool]]:
    starts = [token.start for token in tokens]

    def cells(row: re.Match[str]) -> list[range]:
        spans = (cell.span() for cell in _CELL.finditer(row[0]))
        return [range(*(bisect_left(starts, row.start() + at) for at in span)) for span in spans]

    for upper, lower in pairwise(_ROW.finditer(text)):
        headings, values = cells(upper), cells(lower)
        is_ours = [any(tokens[p].has("MARKER") for p in cell) for cell in headings]
        has_values = any(tokens[p].has(PERCENT, SCALED) for cell in headings for p in cell)
        if lower.start() - upper.end() > 2 or has_values or not any(is_ours):
            continue
        if len(headings) == len(values):
            yield from _column(tokens, values, is_ours)


def _column(
    tokens: Sequence[Token], cells: list[range], is_ours: list[bool]
) -> list[tuple[int, bool]]:
    """The numbers of a row, unless the cell under the input's name starts with no number."""
    pairs = list(zip(cells, is_ours, strict=True))
    if not any(ours and cell and tokens[cell[0]].numeral for cell, ours in pairs):
        return []
    return [(p, ours and p == cell[0]) for cell, ours in pairs for p in cell if tokens[p].numeral]

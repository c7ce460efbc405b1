"""Pairs a name with its number where only their order connects them.

That is so in `p53 and Ki-67 were 70% and 80%, respectively`, and under a table's row of headings.
The input's names are those in its word list `MARKER`.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise

from cds.text.tokens import CODE, END, NUMBER, OURS, PERCENT, POWER, SCALED, THEIRS, Token

_ROW = re.compile(r"^.*$", re.MULTILINE)
_CELL = re.compile(r"(?:^|(?<=[|\t]))[^|\t]*")
_REACH = 40


def with_pairings(text: str, tokens: Sequence[Token]) -> list[Token]:
    """The tokens, with each number in such a list or row tagged as `OURS` or `THEIRS`."""
    changed = dict([*_in_lists(tokens), *_in_tables(text, tokens)])
    return [changed.get(position, token) for position, token in enumerate(tokens)]


def _tagged(token: Token, is_ours: bool) -> Token:
    return token._replace(tags=token.tags | {OURS if is_ours else THEIRS})


def _any_has(tokens: Sequence[Token], *tags: str) -> bool:
    return any(token.has(*tags) for token in tokens)


def _in_lists(tokens: Sequence[Token]) -> Iterator[tuple[int, Token]]:
    for run in _runs(tokens):
        names = _names_before(tokens, run[0])[-len(run) :]
        is_ours = [_any_has(name, "MARKER") for name in names]
        if len(names) < len(run) or not any(is_ours) or _are_places(names):
            continue
        # Two numbers after two names may instead be two sites' results for the last name.
        is_ordered = _any_has(tokens[max(run[0] - 4, 0) : run[-1] + 12], "respectively")
        is_clear = is_ordered or not tokens[run[-1] + 1].has("in", "at", "for", "on")
        for position, ours in zip(run, is_ours, strict=True):
            yield position, _tagged(tokens[position], ours and is_clear)


def _runs(tokens: Sequence[Token]) -> Iterator[list[int]]:
    """The positions of two or more numbers with only units, commas or `and` between them."""
    run: list[int] = []
    for position, token in enumerate(tokens):
        if token.has(PERCENT, SCALED) or (token.numeral and tokens[position + 1].has(",", "and")):
            run.append(position)
        elif not token.has(",", "and", "/", "cells", "ABOUT", "PER_UNIT"):
            if len(run) > 1 and tokens[run[-1]].has(PERCENT, SCALED):
                yield run
            run = []


def _names_before(tokens: Sequence[Token], position: int) -> list[list[Token]]:
    """The parts of the sentence between its commas, since its start or an earlier value."""
    names: list[list[Token]] = [[]]
    for token in tokens[max(position - _REACH, 0) : position]:
        if token.has(END, PERCENT, SCALED, ";"):
            names = [[]]
        elif token.has(",", "and"):
            names.append([])
        elif not token.has("respectively", "BE"):
            names[-1].append(token)
    return [name for name in names if name]


def _are_places(names: list[list[Token]]) -> bool:
    """Whether the parts are like `Ki-67 in the node` and `the colon`, which name one test."""
    first, *others = names
    is_placed = any(a.has("MARKER", "INDEX") and b.has("in", "of") for a, b in pairwise(first))
    return is_placed and not any(_any_has(name, CODE, "OTHER", "MARKER") for name in others)


def _in_tables(text: str, tokens: Sequence[Token]) -> Iterator[tuple[int, Token]]:
    starts = [token.start for token in tokens]

    def cells(row: re.Match[str]) -> list[range]:
        spans = (cell.span() for cell in _CELL.finditer(row[0]))
        return [range(*(bisect_left(starts, row.start() + at) for at in span)) for span in spans]

    rows = (cells(row) for row in _ROW.finditer(text) if row[0].strip("-|:= \t\r"))
    for upper, lower in pairwise(rows):
        if len(upper) == len(lower) > 1:
            yield from _under(tokens, [tokens[cell.start : cell.stop] for cell in upper], lower)


def _under(
    tokens: Sequence[Token], headings: list[Sequence[Token]], cells: list[range]
) -> Iterator[tuple[int, Token]]:
    """The numbers of a row, if the row above it has the input's name and no values of its own."""
    if any(_any_has(heading, PERCENT, SCALED) for heading in headings):
        return
    for heading, cell in zip(headings, cells, strict=True):
        if _any_has(heading, "MARKER") and cell and tokens[cell[0]].numeral:
            numbers = (at for other in cells for at in other if tokens[at].numeral)
            yield from ((at, _tagged(tokens[at], False)) for at in numbers)
            yield cell[0], _in_unit_of(heading, tokens[cell[0]])
            return


def _in_unit_of(heading: Sequence[Token], token: Token) -> Token:
    """A bare number is the input's only if its heading has a power of ten or a percent sign."""
    power = next((part.numeral for part in heading if part.has(POWER)), None)
    if power and token.numeral:
        token = token._replace(numeral=token.numeral._replace(power=power.power))
    return _tagged(token, not token.has(NUMBER) or _any_has(heading, POWER, "%"))

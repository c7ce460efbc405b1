"""Chooses the words around a value that a clinician needs in order to judge it."""

from collections.abc import Sequence

from cds.text.tokens import END, LINE, Token

LONGEST_QUOTE = 200


def quote_around(tokens: Sequence[Token], position: int) -> tuple[int, int]:
    """The offsets of the token's sentence or, if that is too long, of the part nearest to it.

    Two tokens are taken before it for each one after, as a name or a denial mostly comes first.
    """
    first = last = position

    def fits(start: int, end: int, added: int) -> bool:
        is_inside = not tokens[added].has(END, LINE)
        return is_inside and tokens[end].end - tokens[start].start <= LONGEST_QUOTE

    while True:
        before = first, last
        for _ in range(2):
            first -= fits(first - 1, last, first - 1)
        last += fits(first, last + 1, last + 1)
        if (first, last) == before:
            return tokens[first].start, tokens[last].end

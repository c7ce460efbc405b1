"""Chooses the words around a value that a clinician needs in order to judge it."""

from collections.abc import Sequence

from cds.text.tokens import END, LINE, Token

LONGEST_QUOTE = 200
_FARTHEST_NAME = 120


def quote_around(tokens: Sequence[Token], position: int) -> tuple[int, int]:
    """The offsets of the token's sentence, widened to a number's name, as in a table's headings."""
    start, end = _sentence(tokens, position)
    near = range(max(position - _FARTHEST_NAME, 0), min(position + _FARTHEST_NAME, len(tokens)))
    names = [at for at in near if tokens[at].has("MARKER") and tokens[at].start < end]
    if not (tokens[position].numeral and names) or tokens[names[-1]].start >= start:
        return start, end
    start = _sentence(tokens, names[-1])[0]
    if end - start <= LONGEST_QUOTE:
        return start, end
    return tokens[names[-1]].start, tokens[position].end


def on_one_line(quote: str) -> str:
    """A slash divides a table's rows. A quote that is still too long loses its middle."""
    lines = [line for line in quote.splitlines() if line.strip()]
    is_table = all("|" in line for line in lines)
    words = " ".join((" / " if is_table else " ").join(lines).split())
    half = LONGEST_QUOTE // 2 - 2
    return words if len(words) <= LONGEST_QUOTE else f"{words[:half]} \u2026 {words[-half:]}"


def _sentence(tokens: Sequence[Token], position: int) -> tuple[int, int]:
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

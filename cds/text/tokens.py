"""The pieces that text is cut into, and the tags that every pattern may use.

A token is a listed phrase, a number with its bounds, a word or a punctuation mark. Its tags are its
own text in lower case, the names of the word lists that hold it, and any of those below.
"""

from typing import NamedTuple

ANY = "ANY"
END = "END"
"""The end of a sentence or of a form's row, and both ends of the text."""
LINE = "LINE"
"""A line break that may or may not end a sentence."""
CELL = "CELL"
"""A tab or a bar between a table's cells."""
CODE = "CODE"
"""An unlisted name such as `CD20` or `EMA`, which a number beside it may belong to."""
NUMBER, PERCENT, SCALED = "NUMBER", "PERCENT", "SCALED"
"""A number on its own, one with a percent sign, and one with a power of ten."""
BOUND = "BOUND"
"""A number with a comparator, which also has one of the three tags above."""
POWER = "POWER"
"""A power of ten with no number before it, as in the heading `Dose (x10^6/kg)`."""
OURS, THEIRS = "OURS", "THEIRS"
"""A number that its place in a list or table gives to this input, or to something else."""

BUILT_IN_TAGS = (ANY, END, LINE, CELL, CODE, NUMBER, PERCENT, SCALED, BOUND, POWER, OURS, THEIRS)


class Numeral(NamedTuple):
    """A number as it is written. `low` and `high` are equal unless it is a range."""

    low: float
    high: float
    power: int = 0
    comparator: str = ""


class Token(NamedTuple):
    start: int
    end: int
    tags: frozenset[str]
    numeral: Numeral | None = None

    def has(self, *tags: str) -> bool:
        return not self.tags.isdisjoint(tags)

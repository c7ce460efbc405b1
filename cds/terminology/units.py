"""Recognises a unit however it is spelt, and converts it by the concept's own table."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from cds.core.values import tidy
from cds.terminology.schema import ConceptEntry

_SUPERSCRIPTS = "\u2070\u00b9\u00b2\u00b3\u2074\u2075\u2076\u2077\u2078\u2079"
_CHARACTERS = str.maketrans(
    _SUPERSCRIPTS + "\u00b5\u03bc\u00d7{}[]()_", "0123456789" + "uux" + " " * 7
)
_SUPERSCRIPT_POWER = re.compile(f"10(?=[{_SUPERSCRIPTS}])")
_POWER = re.compile(r"^[x*]?10(?:\*\*|\*|\^|e\+?|exp)?0?(\d{1,2})(?!\d)")
_THOUSANDS = re.compile(r"^[x*]?(?:k|1,?000)(?=/)")
_CUBE = re.compile(r"(?:cubic|cu\.?)([cm]m)$|([cm]m)(?:\*\*|[*^])3$")
_LONGEST = 200
_WORD = re.compile(r"[a-z]+")


class Conversion(NamedTuple):
    factor: float
    logarithmic: bool = False

    def __call__(self, number: float) -> float:
        if self.logarithmic:
            return tidy(10 ** min(number, 99))
        return number if self.factor == 1 else tidy(number * self.factor)


def plain_spelling(unit: str, words: Mapping[str, str]) -> str:
    """One spelling for all of `x10E3/uL`, `10^3/mcL` and `thousand per microliter`."""
    text = _SUPERSCRIPT_POWER.sub("10*", unit).lower().translate(_CHARACTERS)
    text = _WORD.sub(lambda word: words.get(word[0], word[0]), text)
    text = _CUBE.sub(r"\1\g<2>3", "".join(text.split())).replace("mm3", "ul")
    return _POWER.sub(r"10*\1", _THOUSANDS.sub("10*3", text))


class Units:
    """The units that one quantity may come in, each with its conversion to the concept's unit."""

    def __init__(self, entry: ConceptEntry, words: Mapping[str, str]) -> None:
        factors = ({entry.unit: 1.0} if entry.unit else {}) | entry.units
        listed = {unit: Conversion(factor) for unit, factor in factors.items()}
        listed |= dict.fromkeys(entry.log_units, Conversion(1, logarithmic=True))
        plain = {plain_spelling(unit, words): to for unit, to in listed.items()}
        # Some spellings differ by case alone: G/L is 10^9 cells a litre, g/L is grams.
        self._exact = listed | {unit: Conversion(f) for unit, f in entry.cased_units.items()}
        self._by_spelling = lru_cache(64)(lambda unit: plain.get(plain_spelling(unit, words)))

    def find(self, unit: str) -> Conversion | None:
        return self._exact.get(unit) or (self._by_spelling(unit) if len(unit) < _LONGEST else None)

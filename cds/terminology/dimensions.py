"""Tells what a unit measures, so that a factor is asked for only where one can exist."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cds.terminology.index import Concept
from cds.terminology.units import plain_spelling

_VOLUME = r"(100)?[dcmun]?l|cc|[dc]?m3"
# As `plain_spelling` writes them. For one analyte, a factor turns moles into grams.
_MEASURED = {
    "number": r"|#|m|mil+|mio|tsd|tausend|[mgt]pt",
    "substance": r"[kdcmunpf]?(g|mol|eq|val)",
    "activity": r"[kmun]?(i?[ue]|kat)",
    "copies": r"copies|copias|kopien",
    "volume": _VOLUME,
    "dose": r"[cm]?gy|rads?",
    "share": r"%|\u2030|prozent|fraction",
    "time": r"(day|week|wk|month|mo|year|yr)s?",
    "cycles": r"cycles|ct|cq",
}
_PER = {"": r"", "volume": _VOLUME, "weight": r"k?g"}
_POWER_OF_TEN = re.compile(r"^10\*\d+")
_GRAMS_PERCENT = re.compile(r"(?<=g)%$")
_BARE_SYMBOL = re.compile(r"(?!log|ln)[^\W\d_][\w/.]*", re.IGNORECASE)


class Dimension(NamedTuple):
    measured: str
    per: str


def dimension(unit: str, words: Mapping[str, str]) -> Dimension | None:
    """None for an unfamiliar unit, a logarithm, and text that is no unit, such as `-40%`."""
    top, slash, bottom = _GRAMS_PERCENT.sub("/dl", plain_spelling(unit, words)).partition("/")
    measured, per = _kind(_POWER_OF_TEN.sub("", top), _MEASURED), _kind(bottom, _PER)
    if measured is None or per is None or not (bottom if slash else top):
        return None
    return Dimension(measured, per)


def _kind(text: str, patterns: Mapping[str, str]) -> str | None:
    return next((kind for kind, pattern in patterns.items() if re.fullmatch(pattern, text)), None)


def has_factor(unit: str, concept: Concept, words: Mapping[str, str]) -> bool:
    """Whether one factor can turn the unit into the quantity's own."""
    listed = filter(None, [concept.entry.unit, *concept.entry.units])
    own = {dimension(spelling, words) for spelling in listed} - {None}
    found = dimension(unit, words)
    if own:
        return found in own
    # A site's own quantity, such as a pressure: all that can be checked is the unit's form.
    return found is None and bool(_BARE_SYMBOL.fullmatch(re.sub(r"[][{}]", "", unit)))

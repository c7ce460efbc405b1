"""Says what an unknown unit measures, and finds the unit in a name, for `cds mappings gaps`."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cds.terminology.index import Concept
from cds.terminology.units import plain_spelling

_VOLUME = r"(100)?[dcmun]?l|cc|[dc]?m3"
# Units as `plain_spelling` writes them. Moles and grams are alike, as one factor converts them.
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
_BRACKETED = re.compile(r"\(((?:[^()]|\(\d+\))+)\)|\[([^][]+)\]")
_PER_KILOGRAM = re.compile(r"(?:/ ?|\bper )kg\b", re.IGNORECASE)
_MARK_OF_A_UNIT = re.compile(r"[/%]|\bper\b|^(?:cc|c?gy|cm3|percent)$", re.IGNORECASE)
_OUT_OF = re.compile(r"(?:\bout of |\bof |(?:\b[nx] ?)?/ ?)(6|8|10|12)\b", re.IGNORECASE)
_WHOLE_GRADE = re.compile(r"\b\d+ ?(?:/|of|out of) ?\d", re.IGNORECASE)
_MATCH = re.compile(r"\b(mis)?-?match", re.IGNORECASE)
_MOST_WORDS_IN_A_UNIT = 4


class Dimension(NamedTuple):
    """What a unit measures: `mg/dL` and `mmol/L` are both a substance per volume."""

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


def split_unit(name: str, words: Mapping[str, str]) -> tuple[str, str]:
    """A name without its unit, and the unit: `Dose (x10^6/kg)` gives `Dose` and `x10^6/kg`."""
    totals, counted = _OUT_OF.findall(name), {mis.lower() for mis in _MATCH.findall(name)}
    # "Matches (of 6)" is a count, whereas "Match 6 of 6" asks whether the match is full.
    if len(totals) == len(counted) == 1 and not _WHOLE_GRADE.search(name):
        return _OUT_OF.sub(" ", name), f"{counted.pop()}matches of {totals[0]}"
    parts = name.split()
    endings = (" ".join(parts[-count:]) for count in range(_MOST_WORDS_IN_A_UNIT, 0, -1))
    bracketed = [first or second for first, second in _BRACKETED.findall(name)]
    for unit in [*bracketed, *filter(_MARK_OF_A_UNIT.search, endings)]:
        found = dimension(unit, words)
        # "Ct" is what the test is called, as well as its unit.
        if found and found.measured != "cycles":
            rest = name.replace(unit, " ")
            if found == Dimension("number", "") and _PER_KILOGRAM.search(rest):
                return _PER_KILOGRAM.sub(" ", rest), f"{unit}/kg"
            if unit != "#":
                return rest, unit.strip()
    return name, "%" if "%" in name else ""

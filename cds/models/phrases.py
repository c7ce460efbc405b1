"""Small pieces of wording that cards, notes and model pages share."""

import math
import re
import tomllib
from functools import lru_cache
from pathlib import Path

from cds.models.spans import ALWAYS
from cds.terminology.index import Concept

_LONGEST_QUOTE = 80
_CAPITALISED = tomllib.loads(Path(__file__).with_name("capitalised.toml").read_text())["words"]
_MICRO = re.compile(r"\bu(?=(?:L|g|mol|kat)\b)")
_COUNTED_UNITS = ("years", "cycles")


def quote(text: str) -> str:
    """Text from the chart, cut down to one short line of printable characters."""
    if not (text := text[:400]).isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_QUOTE else line[: _LONGEST_QUOTE - 1] + "…"


def number_text(number: float) -> str:
    """Four significant digits, or a whole number with separators from 1,000 up."""
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


@lru_cache(maxsize=256)
def written_unit(unit: str | None) -> str:
    """A unit's code as people write it, such as `x10^9/L`."""
    return _MICRO.sub("\u00b5", unit or "").replace("10*", "x10^").replace("[IU]", "IU")


def amount_text(number: str, unit: str | None) -> str:
    """For example, `3.8 x10^6/kg` or `45%`."""
    if unit and number == "1" and unit in _COUNTED_UNITS:
        unit = unit.removesuffix("s")
    return f"{number}%" if unit == "%" else f"{number} {written_unit(unit)}".rstrip()


def with_unit(text: str, concept: Concept) -> str:
    """Adds the concept's own unit."""
    return amount_text(text, concept.entry.unit)


def inline(text: str) -> str:
    """A label as it reads inside a sentence: `Donor type` loses its capital, `LDH` keeps it."""
    word = text.partition(" ")[0].rstrip(",").removesuffix("'s")
    is_ordinary = len(word) > 1 and word.isalpha() and word[1:].islower()
    return text[0].lower() + text[1:] if is_ordinary and word not in _CAPITALISED else text


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def on_days(days: tuple[float, float]) -> str:
    """The end of a phrase, such as ` on days 3 to 4`. It is empty if every day counts."""
    low, high = days
    if days == ALWAYS:
        return ""
    if math.isinf(low):
        return f" up to day {high:g}"
    if low == high:
        return f" on day {low:g}"
    return f" from day {low:g}" if math.isinf(high) else f" on days {low:g} to {high:g}"

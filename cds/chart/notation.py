"""Numbers as people type them: `<10 U/L`, `GT 45`, `3,5`, `25-40%`."""

import math
import re
from typing import NamedTuple

_COMPARATORS = {
    "<": ("<", "lt", "less than", "below", "under"),
    "<=": ("<=", "=<", "\u2264", "le", "up to", "<or=", "< or ="),
    ">": (">", "gt", "greater than", "more than", "above", "over"),
    ">=": (">=", "=>", "\u2265", "ge", ">or=", "> or ="),
    "": ("=",),
}
_SIGNS = {spelling: sign for sign, spellings in _COMPARATORS.items() for spelling in spellings}
_SIGN = "|".join(map(re.escape, sorted(_SIGNS, key=len, reverse=True)))
_NUMBER = r"(?:\d+(?:[.,]\d+)*|\.\d+)(?:e[+-]?\d{1,2})?"
_AMOUNT = re.compile(rf"\s*({_SIGN})?\s*({_NUMBER})\s*(.*?)\s*", re.IGNORECASE)
_FROM_TO = re.compile(
    rf"\s*({_NUMBER})\s*(%?)\s*(?:[-\u2013\u2014]|to)\s*({_NUMBER}.*)", re.IGNORECASE
)
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_LONGEST = 80


class Amount(NamedTuple):
    numbers: tuple[float, ...]
    """Two when the notation is ambiguous: `1,200` is 1.2 in much of the world."""
    comparator: str
    unit: str


def parse_amount(text: str) -> Amount | None:
    match = _AMOUNT.fullmatch(text) if len(text) <= _LONGEST else None
    if not match:
        return None
    sign, digits, unit = match.groups()
    spellings = [digits.replace(",", "")] if _GROUPED.fullmatch(digits) else []
    if digits.count(",") + digits.count(".") < 2:
        spellings.append(digits.replace(",", "."))
    numbers = tuple(filter(math.isfinite, map(float, spellings)))
    return Amount(numbers, _SIGNS[sign.lower()] if sign else "", unit) if numbers else None


def parse_span(text: str) -> tuple[Amount, Amount] | None:
    """Both ends of `25-40%`, `25% to 40%` or `120-250 U/L`, each with the unit."""
    match = _FROM_TO.fullmatch(text) if len(text) <= _LONGEST else None
    low, high = (parse_amount(match[1]), parse_amount(match[3])) if match else (None, None)
    if not (match and low and high) or match[2] not in ("", high.unit):
        return None
    return low._replace(unit=high.unit), high


def parse_limit(text: str) -> Amount | None:
    """A reference range's top, as `<250` for `120-250` too; or `>120` where it has only a foot."""
    text = text[: _LONGEST + 1].strip().strip("()[]")
    if span := parse_span(text):
        return span[1]._replace(comparator="<=")
    amount = parse_amount(text)
    return amount if amount and amount.comparator else None

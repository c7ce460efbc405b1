"""Parses amounts that are written as text, such as `<10 U/L`, `GT 45`, `3,5` and `25-40%`.

An amount is a number with an optional comparator before it and an optional unit after it. A
notation that can mean two numbers gives both, and is never settled by a guess: `1,200` is 1200 in
some countries and 1.2 in others. The three parsers differ in what their sources may contain:

- `parse_amount` is for text in a patient's record.
- `parse_typed` is for a form, where the person can be asked to type the number again.
- `parse_cell` is for a cell of a spreadsheet.
"""

import math
import re
from typing import NamedTuple

_COMPARATORS = {
    "<": ("<", "lt", "less than", "below", "under"),
    "<=": ("<=", "=<", "\u2264", "le", "up to", "<or=", "< or ="),
    ">": (">", "gt", "greater than", "more than", "above", "over"),
    ">=": (">=", "=>", "\u2265", "ge", ">or=", "> or ="),
    "": ("=", ""),
}
_COMPARATOR_OF = {text: sign for sign, spellings in _COMPARATORS.items() for text in spellings}
_COMPARATOR = "|".join(map(re.escape, sorted(_COMPARATOR_OF, key=len, reverse=True)))
_NUMBER = r"(?:\d+(?:[.,]\d+)*|\.\d+)(?:e[+-]?\d{1,2})?"
_COMPARED = re.compile(rf"\s*((?a:{_COMPARATOR}))\s*(.*)", re.IGNORECASE | re.DOTALL)
_NUMBER_AND_UNIT = re.compile(rf"({_NUMBER})\s*(.*?)\s*", re.IGNORECASE)
_SPAN = re.compile(
    rf"\s*({_NUMBER})\s*(%?)\s*(?:[-\u2013\u2014]|to)\s*({_NUMBER}.*)", re.IGNORECASE
)
_TYPED = re.compile(r"-?(?:\d{1,12}(?:\.\d{0,12})?|\.\d{1,12})", re.ASCII)
_CELL = re.compile(r"[+-]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[+-]?\d+)?", re.IGNORECASE)
_GROUPED_BY_COMMAS = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_ROUND_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]000")
_LONGEST = 80


class Amount(NamedTuple):
    numbers: tuple[float, ...]
    """One number, or two if the notation is ambiguous. The reading as thousands comes first."""
    comparator: str
    """`<`, `<=`, `>`, `>=`, or empty for an exact number."""
    unit: str


def split_comparator(text: str) -> tuple[str, str]:
    """The comparator that the text starts with, and the rest: `GT 45` gives `(">", "45")`."""
    match = _COMPARED.fullmatch(text)
    assert match  # Both parts may be empty.
    return _COMPARATOR_OF[match[1].lower()], match[2]


def parse_amount(text: str) -> Amount | None:
    """Reads a value such as `<5 mg/dL`. Whatever follows the number is returned as its unit.

    A leading minus sign is not read, since in a result it may mean "negative".
    """
    if len(text) > _LONGEST:
        return None
    comparator, rest = split_comparator(text)
    match = _NUMBER_AND_UNIT.fullmatch(rest)
    return _amount(_readings(match[1]), comparator, match[2]) if match else None


def parse_typed(text: str) -> Amount | None:
    """Reads a form's value such as `<3.5`. It gives one number, since it refuses any comma."""
    comparator, digits = split_comparator(text.strip())
    return _amount([digits], comparator) if _TYPED.fullmatch(digits) else None


def parse_cell(text: str, *, has_decimal_comma: bool) -> Amount | None:
    """Reads a spreadsheet's value such as `>3,5` or `1e-3`, which has no unit.

    `has_decimal_comma` says that the file comes from a country where `1,200` is 1.2. Even then,
    `1,000` and `1.000` are ambiguous, because people seldom write 1 in that way.
    """
    comparator, digits = split_comparator(text.strip())
    if not _CELL.fullmatch(digits):
        return None
    as_decimal = digits.replace(",", ".")
    if _ROUND_THOUSANDS.fullmatch(digits):
        return _amount([as_decimal.replace(".", ""), as_decimal], comparator)
    return _amount([as_decimal] if has_decimal_comma else _readings(digits), comparator)


def parse_span(text: str) -> tuple[Amount, Amount] | None:
    """Both ends of `25-40%`, `25% to 40%` or `120-250 U/L`, each with the unit."""
    match = _SPAN.fullmatch(text) if len(text) <= _LONGEST else None
    if not match:
        return None
    low, low_unit, high = parse_amount(match[1]), match[2], parse_amount(match[3])
    if not (low and high) or low_unit not in ("", high.unit):
        return None
    return low._replace(unit=high.unit), high


def parse_limit(text: str) -> Amount | None:
    """The limit in a reference range's text: `<=250` for `120-250`, and `>120` for `>120`."""
    text = text[: _LONGEST + 1].strip().strip("()[]")
    if span := parse_span(text):
        _, high = span
        return high._replace(comparator="<=")
    amount = parse_amount(text)
    return amount if amount and amount.comparator else None


def _readings(digits: str) -> list[str]:
    """Each way to write the digits for `float`: a comma may group thousands or mark decimals."""
    readings = [digits.replace(",", "")] if _GROUPED_BY_COMMAS.fullmatch(digits) else []
    if digits.count(",") + digits.count(".") < 2:
        readings.append(digits.replace(",", "."))
    return readings


def _amount(readings: list[str], comparator: str, unit: str = "") -> Amount | None:
    numbers = tuple(filter(math.isfinite, map(float, readings)))
    return Amount(numbers, comparator, unit) if numbers else None

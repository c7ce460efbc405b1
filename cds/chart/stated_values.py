"""Reads a value that a person has written down, and makes an Observation of it.

A *stated* value is given outright: in the app's form, in the calculator, in a table of inputs or
in a worked example. They all come through here, so the same text means the same in each of them.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from cds.core.amounts import Amount, split_comparator
from cds.terminology.index import ANSWER_SYSTEM, INPUT_SYSTEM, Concept

_YES = re.compile(r"1([.,]0+)?|y|yes|t|true", re.IGNORECASE)
_NO = re.compile(r"0([.,]0+)?|n|no|f|false", re.IGNORECASE)
# Digits with any of the marks and spaces that people group them by, such as `1 200` or `1'200`.
_MEANT_AS_NUMBER = re.compile(r"[-+\u2212]?[\d.,][\d.,' \u00a0\u202f]*(?:[eE][+-]?\d+)?")


class Stated(NamedTuple):
    value: str | float
    """A number, an answer's code, an ISO date, or words that the chart reads as a result's text."""
    unit: str | None = None
    comparator: str | None = None
    """`<`, `<=`, `>` or `>=`, if the number is only a bound."""
    upper_limit: float | None = None
    """The top of the laboratory's reference range, in `unit`."""
    up_to: float | None = None
    """The top of an interval that starts at `value`: 40 for `25-40%`."""


class UnclearNumber(Exception):
    """The value is meant as a number, but it is malformed or could be either of two numbers."""


class UnclearLimit(UnclearNumber):
    """The upper limit is not one plain number."""


def read_stated(
    concept: Concept,
    text: str,
    parse: Callable[[str], Amount | None],
    *,
    unit: str | None = None,
    upper_limit: str = "",
) -> Stated:
    """Reads `text` as a value of `concept`. Raises `UnclearNumber` rather than guess.

    `parse` says how the source writes its digits: a form has no commas, while a spreadsheet may
    have decimal ones. Text that is not a number, such as `positive` or `5 mg/dL`, is kept as it
    is. Whether the value is plausible is not checked here.
    """
    limit = _read_limit(upper_limit, parse) if upper_limit else None
    if concept.entry.kind == "yes-no" and (answer := yes_or_no(text)) is not None:
        return Stated("yes" if answer else "no")
    comparator, digits = split_comparator(text)
    if not (concept.entry.plausible and _MEANT_AS_NUMBER.fullmatch(digits)):
        return Stated(text, unit, upper_limit=limit)
    match parse(text):
        case Amount(numbers=(number,)):
            return Stated(number, unit, comparator or None, limit)
    raise UnclearNumber


def _read_limit(text: str, parse: Callable[[str], Amount | None]) -> float:
    match parse(text):
        case Amount(numbers=(number,), comparator=""):
            return number
    raise UnclearLimit


def yes_or_no(text: str) -> bool | None:
    """Reads `1`, `Y`, `TRUE`, `0.0` and the like. Returns None for any other text."""
    if _YES.fullmatch(text):
        return True
    return False if _NO.fullmatch(text) else None


def stated_observation(concept: Concept, stated: Stated, day: str) -> dict[str, Any]:
    """Returns an Observation that gives the concept this value on an ISO day. It has no subject."""
    coding = {"system": INPUT_SYSTEM, "code": concept.id}
    observation = {
        "resourceType": "Observation",
        "status": "final",
        "code": {"coding": [coding], "text": concept.entry.title},
        "effectiveDateTime": day,
        **_value_element(concept, stated),
    }
    if stated.upper_limit is not None:
        high = {"value": stated.upper_limit, "unit": stated.unit}
        observation["referenceRange"] = [{"high": high}]
    return observation


def _value_element(concept: Concept, stated: Stated) -> dict[str, Any]:
    value, kind = stated.value, concept.entry.kind
    if isinstance(value, str):
        if value in concept.answers:
            coding = {"system": ANSWER_SYSTEM, "code": value}
            return {"valueCodeableConcept": {"coding": [coding], "text": concept.answers[value]}}
        return {"valueDateTime" if kind == "date" else "valueString": value}
    if stated.up_to is not None:
        ends = {"low": value, "high": stated.up_to}
        return {"valueRange": {end: _quantity(number, stated.unit) for end, number in ends.items()}}
    if kind == "count" and float(value).is_integer() and not stated.comparator:
        return {"valueInteger": int(value)}
    bound = {"comparator": stated.comparator} if stated.comparator else {}
    return {"valueQuantity": _quantity(value, stated.unit) | bound}


def _quantity(number: float, unit: str | None) -> dict[str, Any]:
    return {"value": number, "unit": unit} if unit else {"value": number}

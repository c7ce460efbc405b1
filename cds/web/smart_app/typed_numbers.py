"""Reads a number from a form. Every message is in the unit that the user chose.

A field named `ldh` may come with `ldh.sign` for a bound, `ldh.unit`, `ldh.limit` for the
laboratory's upper limit, and `ldh.sure` to confirm a number that was questioned.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cds.chart.stated_values import Stated, UnclearLimit, UnclearNumber, read_stated
from cds.core.amounts import parse_typed, split_comparator
from cds.models.phrases import amount_text, written_unit
from cds.web.smart_app.fields import Field

SIGNS = {"": "=", "<": "<", ">": ">", "<=": "\u2264", ">=": "\u2265"}
# In many countries a phone's number keyboard has only a comma. `1,500` could be either of two
# numbers, so a comma is read as a point only where it cannot be grouping thousands.
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d{0,2}$)|(?<=\b0),")
_NOT_A_NUMBER = "Enter a number, with a point for decimals and no commas or unit."


class InvalidField(Exception):
    """The message tells the clinician how to correct the field, or one `part` of it."""

    def __init__(self, message: str, part: str = "") -> None:
        super().__init__(message)
        self.message, self.part = message, part


class UnitQuestion(NamedTuple):
    amount: str
    """What is asked about. It is what confirming sends, so a changed number is asked about anew."""
    message: str
    is_confirmed: bool


def typed_unit(form: Mapping[str, str], asked: Field) -> str | None:
    """The unit chosen for this field or, failing that, for the same input in another stage."""
    stages = re.compile(rf"{re.escape(asked.concept.id)}@.+\.unit")
    names = [f"{asked.name}.unit", *filter(stages.fullmatch, form)]
    return next((form[name] for name in names if form.get(name)), None)


def read_number(form: Mapping[str, str], asked: Field) -> Stated:
    """Returns the number of a field that was filled in, or raises `InvalidField`."""
    unit, text = _unit(form, asked), _signed(form, asked)
    limit = form.get(f"{asked.name}.limit", "").strip() if asked.has_limit else ""
    no_limit = f"Enter the laboratory's upper limit too, as a plain number in {written_unit(unit)}."
    try:
        number, top = (_DECIMAL_COMMA.sub(".", each) for each in (text, limit))
        stated = read_stated(asked.concept, number, parse_typed, unit=unit, upper_limit=top)
    except UnclearLimit:
        raise InvalidField(no_limit, "limit") from None
    except UnclearNumber:
        raise InvalidField(_NOT_A_NUMBER) from None
    if isinstance(stated.value, str):
        raise InvalidField(_NOT_A_NUMBER)
    if not asked.units.is_plausible(stated.value, unit, stated.comparator):
        raise InvalidField(_implausible(asked, text, stated.value, unit))
    if asked.kind == "count" and (stated.comparator or not stated.value.is_integer()):
        raise InvalidField("Enter a whole number.")
    if asked.has_limit:
        if stated.upper_limit is None:
            raise InvalidField(no_limit, "limit")
        if not asked.units.is_plausible(stated.upper_limit, unit):
            message = _implausible(asked, limit, stated.upper_limit, unit)
            raise InvalidField(f"An upper limit of {message}", "limit")
    return stated


def unit_question(form: Mapping[str, str], asked: Field, stated: Stated) -> UnitQuestion | None:
    """Asks about a plausible number, or upper limit, that is usual only in another unit."""
    numbers = {"": stated.value, "An upper limit of ": stated.upper_limit}
    doubts = [
        (f"{lead}{amount_text(f'{number:.12g}', stated.unit)}", better)
        for lead, number in numbers.items()
        if isinstance(number, float) and (better := asked.units.better_unit(number, stated.unit))
    ]
    if not doubts:
        return None
    amount = ". ".join(amount for amount, _ in doubts)
    message = " ".join(f"{a} is unusual. Is it in {written_unit(unit)}?" for a, unit in doubts)
    return UnitQuestion(amount, message, form.get(f"{asked.name}.sure") == amount)


def _unit(form: Mapping[str, str], asked: Field) -> str | None:
    if not asked.units.offered:
        return None
    unit = typed_unit(form, asked) or asked.concept.entry.unit
    if unit not in asked.units.offered:
        raise InvalidField("Choose one of the listed units.")
    return unit


def _signed(form: Mapping[str, str], asked: Field) -> str:
    """A bound's sign is chosen beside the number, or typed before it."""
    text, sign = form[asked.name].strip(), form.get(f"{asked.name}.sign", "")
    typed_sign, _ = split_comparator(text)
    if sign not in SIGNS or (sign and typed_sign not in ("", sign)):
        raise InvalidField("The sign that is chosen is not the one that is typed.")
    return text if typed_sign else sign + text


def _implausible(asked: Field, text: str, number: float, unit: str | None) -> str:
    plausible, better = asked.units.plausible_in(unit), asked.units.better_unit(number, unit)
    message = f"{amount_text(text, unit)} is outside the plausible range, {plausible}."
    return f"{message} Is it in {written_unit(better)}?" if better else message

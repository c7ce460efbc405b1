"""Reads the upper limit of normal from a result's own reference ranges.

A result may have several ranges, for different ages and sexes. The limit is a set of values, which
has more than one if it cannot be told which range is the patient's.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from cds.chart.resources import Quantity, Range, ReferenceRange, Valued
from cds.chart.values.measurements import (
    Rejected,
    amount_in,
    amount_of,
    answers_in,
    measured,
    ranges_of,
)
from cds.core.amounts import Amount, parse_limit
from cds.core.values import Values, extent, union, within
from cds.terminology.index import Concept

_IN_A_YEAR = {"a": 1, "y": 1, "mo": 12, "w": 52.18, "d": 365.25}
"""How many of a unit of age make a year, by the first letters of its UCUM code or its name."""
_ROUNDING = 0.02


class Subject(NamedTuple):
    """Whom a result describes, as far as its reference ranges ask."""

    sex: str | None
    years: Values
    """Completed years on the day of the result."""


def upper_limits(
    concept: Concept, part: Valued, subject: Callable[[], Subject], sexes: Concept
) -> Values:
    """A range for the patient's age or sex is preferred to one that is for everybody.

    A range for a group that the patient may or may not be in stays a possibility beside it.
    `subject` is called only if a range asks, since the Patient may have to be fetched.
    """
    concept = concept.under_code(part.code.coding)
    by_closeness: dict[int, list[Values]] = {}
    possible = []
    for span in filter(_is_normal, ranges_of(part)):
        fits = _fits(span, subject, sexes)
        if False in fits or not (limit := _upper_limit(concept, part, span)):
            continue
        if None in fits:
            possible.append(limit)
        else:
            by_closeness.setdefault(len(fits), []).append(limit)
    closest = by_closeness[max(by_closeness)] if by_closeness else []
    assert concept.entry.plausible
    return within(union([*closest, *possible]), *concept.entry.plausible)


def _fits(
    span: ReferenceRange, subject: Callable[[], Subject], sexes: Concept
) -> list[bool | None]:
    """For each condition that the range sets, whether the patient meets it, or None if unknown."""
    fits = [_fits_sex(span, subject(), sexes)] if span.applies_to else []
    if span.age:
        fits.append(_fits_age(span.age, subject()))
    return fits


def _is_normal(span: ReferenceRange) -> bool:
    if span.modifier_extension or span.type is None:
        return not span.modifier_extension
    names = [*span.type.wording(), *(coding.code or "" for coding in span.type.coding)]
    return any(name.lower().startswith(("normal", "reference")) for name in names)


def _fits_sex(span: ReferenceRange, subject: Subject, sexes: Concept) -> bool | None:
    """Returns None if the range names no sex, or the patient's is unknown."""
    named = {sex for group in span.applies_to for sex in answers_in(sexes, group)}
    # HL7's own codes for a gender are words: `male`, or `M`.
    codings = (
        c for group in span.applies_to for c in group.coding if "gender" in (c.system or "").lower()
    )
    named.update(sex for c in codings for sex in sexes.answer_words.get((c.code or "").lower(), ()))
    return subject.sex in named if named and subject.sex else None


def _fits_age(ages: Range, subject: Subject) -> bool | None:
    if not subject.years:
        return None
    low, high = _years(ages.low, -math.inf), _years(ages.high, math.inf)
    if low is None or high is None:
        return None
    youngest, oldest = extent(subject.years)
    if oldest + 1 <= low or youngest > high:
        return False
    return True if low <= youngest and oldest <= high else None


def _years(age: Quantity | None, if_absent: float) -> float | None:
    if age is None or age.value is None:
        return if_absent
    amount, unit = amount_of(age), (age.code or age.unit or "a").lower()
    per_year = next((n for start, n in _IN_A_YEAR.items() if unit.startswith(start)), None)
    return amount.numbers[0] / per_year if amount and per_year else None


def _upper_limit(concept: Concept, part: Valued, span: ReferenceRange) -> Values:
    """Empty if the range contradicts itself, as `high` 120 with the text ">120" does."""
    low, high = (
        _converted(concept, part, amount_of(end), end) if end else ()
        for end in (span.low, span.high)
    )
    written = parse_limit(span.text or "")
    if written and not written.comparator.startswith("<"):
        return ()
    by_text = _converted(concept, part, written, span.high)
    if not high:
        return by_text
    top = extent(high)[1]
    if low and extent(low)[0] > top:
        return ()
    agrees = not by_text or within(by_text, top * (1 - _ROUNDING), top * (1 + _ROUNDING))
    return high if agrees else ()


def _converted(
    concept: Concept, part: Valued, amount: Amount | None, quantity: Quantity | None
) -> Values:
    """A limit in the concept's unit. One with no unit takes its `quantity`'s, or the result's."""
    if amount is None:
        return ()
    if amount.unit:
        quantity = None
    elif not (quantity and (quantity.unit or quantity.code)):
        own = amount_in(part)
        amount, quantity = amount._replace(unit=own.unit if own else ""), part.value_quantity
    try:
        return measured(concept, amount._replace(comparator=""), quantity)
    except Rejected:
        return ()

"""The upper limit of normal, from a result's own reference ranges."""

import math
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from cds.chart.notation import Amount, parse_limit
from cds.chart.pages import decoded
from cds.chart.resources import Quantity, Range, ReferenceRange, Valued
from cds.chart.results import Rejected, amount_in, amount_of, answers_in, measured
from cds.core.values import Values, extent, union, within
from cds.terminology.index import Concept

_ranges = msgspec.json.Decoder(list[ReferenceRange] | None).decode
_IN_A_YEAR = {"a": 1, "y": 1, "mo": 12, "w": 52.18, "d": 365.25}
"""By the first letters of an age's unit, in UCUM (`a`, `mo`, `wk`, `d`) or in words."""
_ROUNDING = 0.02


class Subject(NamedTuple):
    """Whom a result describes, as far as its reference ranges ask."""

    sex: str | None
    years: Values
    """Completed years on the day of the result."""


def upper_limits(
    concept: Concept, part: Valued, subject: Callable[[], Subject], sexes: Concept
) -> Values:
    """Of several ranges, those that name this patient's age or sex beat those that name nobody."""
    ranges = filter(_is_normal, decoded(_ranges, part.reference_range) or ())
    fitting = []
    for span in ranges:
        fits = [
            _fits_sex(span, subject(), sexes) if span.applies_to else None,
            _fits_age(span.age, subject()) if span.age else None,
        ]
        if False not in fits and (top := _top(concept, part, span)):
            # A range for a group that the patient may or may not be in stays a possibility.
            is_open = (span.applies_to and not fits[0]) or (span.age and not fits[1])
            fitting.append((math.inf if is_open else fits.count(True), top))
    best = max((rank for rank, _ in fitting if rank < math.inf), default=0)
    assert concept.entry.plausible
    return within(union(top for rank, top in fitting if rank >= best), *concept.entry.plausible)


def _is_normal(span: ReferenceRange) -> bool:
    if span.modifier_extension or span.type is None:
        return not span.modifier_extension
    names = [*span.type.wording(), *(coding.code or "" for coding in span.type.coding)]
    return any(name.lower().startswith(("normal", "reference")) for name in names)


def _fits_sex(span: ReferenceRange, subject: Subject, sexes: Concept) -> bool | None:
    """None where the range names no sex, or the patient's is unknown."""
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


def _top(concept: Concept, part: Valued, span: ReferenceRange) -> Values:
    """Nothing where the range contradicts itself, as `high` 120 with the text ">120" does."""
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
    """A limit with no unit has its `quantity`'s, or else the result's."""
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

"""Decides whether an antibody test's number is positive, by its flags and its reference ranges.

The number alone says nothing, since every assay has its own cut-off. A *zone* is a stretch of
numbers that the laboratory calls negative, equivocal or positive. A range with no such label is
the negative zone if it starts from zero. A titre such as `1:640` is read as its dilution, 640.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from cds.chart.resources import CodeableConcept, Quantity, ReferenceRange
from cds.core.amounts import Amount, parse_amount, parse_span
from cds.terminology.index import plain_words
from cds.terminology.units import plain_spelling

_NEGATIVE, _EQUIVOCAL, _POSITIVE = "negative", "equivocal", "positive"
_ANSWERS = {_NEGATIVE: "no", _POSITIVE: "yes"}
_TITRE = "titre"

# HL7's interpretation codes, and the words that laboratories send in their place.
_FLAGS = {
    _POSITIVE: "pos,positive,det,detected,rr,reactive",
    _NEGATIVE: "neg,negative,nd,not detected,nr,non reactive,nonreactive",
    _EQUIVOCAL: "e,equivocal,ind,indeterminate,borderline,wr,weakly reactive,qcf",
    "high": "h,hh,hu,high,critical high,above high normal",
    "abnormal": "a,aa,abn,abnormal,critical abnormal",
    "low": "l,ll,lu,low,below low normal",
    "normal": "n,normal",
}
_FLAG_OF = {word: flag for flag, words in _FLAGS.items() for word in words.split(",")}
# These compare the number with the normal range, so they assume that negative is normal.
_BY_COMPARISON = {"high": _POSITIVE, "abnormal": _POSITIVE, "low": _NEGATIVE, "normal": _NEGATIVE}

_LABEL = (
    r"\b(?:(?P<equivocal>equiv(?:ocal)?|borderline|indeterminate|inconclusive|gr[ae]y"
    r"|(?:weak(?:ly)?|low) (?:positive|reactive))"
    r"|(?P<negative>(?:sero)?neg(?:ative)?|no[nt][- ]?(?:reactive|detected|immune))"
    r"|(?P<positive>(?:sero)?pos(?:itive)?|reactive|detected|immune))\b"
)
_NUMBER = r"(?:\d+(?:[.,]\d+)?|\.\d+)"
_LIMIT = (
    rf"(?P<span>{_NUMBER} ?(?:[-\u2013\u2014]|to) ?{_NUMBER})"
    rf"|(?P<bound>(?:[<>](?:=| ?or ?=)?|[\u2264\u2265]|less than|greater than|up to) ?{_NUMBER})"
    rf"|(?P<end>{_NUMBER})(?: ?[a-z/]{{1,8}})? or (?P<side>less|below|greater|more|above)"
    r"|(?P<stray>\d)"
)
_LABELS = re.compile(_LABEL)
_LABELS_AND_LIMITS = re.compile(f"{_LABEL}|{_LIMIT}")
_ONE_IN = re.compile(r"(?<![\d.,])1 ?: ?(?=\d)")
_LABEL_FIRST = re.compile(rf"\s*(?P<label>{_LABEL})[\s:,;=(\[-]+(?P<amount>.*)", re.IGNORECASE)
_INDEX = "index"
# Laboratories have many names for a signal that is divided by the cut-off's.
_UNITS = re.compile(
    r"(?<![a-z])(?:[a-z']{1,5}/[a-z]?l|(?P<index>index(?:_val)?|ai|isr|iv|coi|ratio|s/co|od)"
    r"|(?P<titre>tit(?:re|er))|[aeir]?u)(?![a-z])|%"
)
_BRACKETS = str.maketrans("", "", "()[]{}")
_WIDEST_STEP = Decimal("0.15")
_LONGEST = 400
_ROUNDING = 0.1

_AnswerReader: TypeAlias = Callable[[CodeableConcept], tuple[str, ...]]


class Call(NamedTuple):
    """What a serology's number comes to."""

    answer: str | None
    why: str
    """The working or, with no answer, the reason. It holds no text from the chart."""


class _Zone(NamedTuple):
    label: str
    low: float
    high: float


def serology_amount(text: str) -> Amount | None:
    """Reads a value such as `312 U/mL`, `<1:10` or `Positive (312)`. A label joins the unit."""
    text = text[:_LONGEST]
    if labelled := _LABEL_FIRST.fullmatch(text):
        text = f"{labelled['amount']} {labelled['label']}"
    plain, is_titre = _ONE_IN.subn("", text)
    amount = parse_amount(plain)
    return amount._replace(unit=f"{_TITRE} {amount.unit}") if amount and is_titre else amount


def call(
    amount: Amount,
    flags: Sequence[CodeableConcept],
    answers_in: _AnswerReader,
    ranges: Sequence[ReferenceRange],
) -> Call:
    """The answer that the flags and ranges agree on. `amount` carries the result's unit.

    `answers_in` reads a flag that is not a usual one, which a site may have mapped as an answer.
    """
    flagged = {*_flags_in(flags, answers_in), *_labels_in(amount.unit)}
    zones = _zones(ranges, amount.unit)
    placed = _placed(amount, zones or [])
    if zones is None or (zones and not placed):
        # Without a negative range, a flag that compares with the range could mean either answer.
        flagged -= _BY_COMPARISON.keys()
    said = {_BY_COMPARISON.get(flag, flag) for flag in flagged} | ({placed} if placed else set())
    if _EQUIVOCAL in said:
        return Call(None, "it is equivocal, by its flag or its reference range")
    if len(said) > 1:
        return Call(None, "its flags and its reference range do not agree")
    # Most adults have these antibodies, and some laboratories call that normal.
    is_only_normal = flagged == {"normal"} and not placed and "<" not in amount.comparator
    if not said or is_only_normal:
        return Call(None, "it is a number with no flag or range that says positive or negative")
    return Call(_ANSWERS[said.pop()], _working(amount, flagged, placed, zones))


def _working(amount: Amount, flags: set[str], placed: str | None, zones: list[_Zone] | None) -> str:
    steps = [_position(placed, zones, amount)] if placed and zones else []
    steps += [f"flagged {' and '.join(sorted(flags))}"] if flags else []
    return f"from a number that is {', and '.join(steps)}"


def _position(placed: str, zones: list[_Zone], amount: Amount) -> str:
    prefix = "1:" if amount.unit.startswith(_TITRE) else ""
    if starts := [zone.low for zone in zones if zone.label == placed == _POSITIVE]:
        return f"in the positive range, which starts at {prefix}{min(starts):g}"
    end = max(zone.high for zone in zones if zone.label == _NEGATIVE)
    side = "in" if placed == _NEGATIVE else "above"
    return f"{side} the negative range, which ends at {prefix}{end:g}"


def _flags_in(flags: Sequence[CodeableConcept], answers_in: _AnswerReader) -> Iterator[str]:
    for flag in flags:
        texts = [*(coding.code or "" for coding in flag.coding), *flag.wording()]
        usual = [_FLAG_OF[words] for words in map(plain_words, texts) if words in _FLAG_OF]
        yield from usual or (name for name, said in _ANSWERS.items() if said in answers_in(flag))


def _labels_in(text: str) -> set[str]:
    return {match.lastgroup or "" for match in _LABELS.finditer(text[:_LONGEST].lower())}


def _placed(amount: Amount, zones: list[_Zone]) -> str | None:
    """The label of the amount's zone. Between zones or across them, it is equivocal."""
    low, high = _stretch(amount)
    if touched := [zone for zone in zones if zone.low <= high and low <= zone.high]:
        if amount.comparator == "<" and _is_next_step(touched[0].high, max(amount.numbers)):
            high = touched[0].high
        return _label_of(touched, low, high)
    if all(zone.label != _NEGATIVE for zone in zones):
        # Under a positive zone there may be an equivocal one, so only a flag can say negative.
        return None
    top = math.nextafter(max(zone.high for zone in zones), math.inf)
    return _POSITIVE if low > top or (low == top and amount.comparator) else _EQUIVOCAL


def _is_next_step(limit: float, number: float) -> bool:
    """Whether a report has no number between the two, so that `<18.0` means 17.9 or less."""
    if not 0 < limit < number:
        return False
    lower, upper = (Decimal(str(each)).normalize() for each in (limit, number))
    places = min(0, int(lower.as_tuple().exponent), int(upper.as_tuple().exponent))
    return upper - lower <= min(Decimal(10) ** places, lower * _WIDEST_STEP)


def _label_of(touched: list[_Zone], low: float, high: float) -> str:
    labels = {zone.label for zone in touched}
    is_inside = any(zone.low <= low and high <= zone.high for zone in touched)
    return labels.pop() if is_inside and len(labels) == 1 else _EQUIVOCAL


def _stretch(amount: Amount) -> tuple[float, float]:
    low, high = min(amount.numbers), max(amount.numbers)
    return {
        "<": (-math.inf, math.nextafter(high, -math.inf)),
        "<=": (-math.inf, high),
        ">": (math.nextafter(low, math.inf), math.inf),
        ">=": (low, math.inf),
    }.get(amount.comparator, (low, high))


def _zones(ranges: Sequence[ReferenceRange], unit: str) -> list[_Zone] | None:
    """None if one of the ranges cannot be understood."""
    zones = []
    for span in ranges:
        if not _is_comparable(span, unit) or (found := _zones_of(span)) is None:
            return None
        zones += found
    return [zone._replace(low=-math.inf) if zone.label == _NEGATIVE else zone for zone in zones]


def _is_comparable(span: ReferenceRange, unit: str) -> bool:
    """False for a range in another unit than the result's, or a titre's beside a number."""
    text = span.text or ""
    if len(text) > _LONGEST or span.modifier_extension:
        return False
    if any(map(str.isdigit, text)) and bool(_ONE_IN.search(text)) != unit.startswith(_TITRE):
        return False
    stated = [unit, *(end.unit or end.code or "" for end in (span.low, span.high) if end)]
    units = _units_in(text).union(*(_units_in(each) or _unknown_unit(each) for each in stated))
    return len(units) < 2


def _units_in(text: str) -> set[str]:
    found = _UNITS.finditer(text[:_LONGEST].lower().translate(_BRACKETS))
    return {match.lastgroup or plain_spelling(match[0], {}) for match in found}


def _unknown_unit(unit: str) -> set[str]:
    """A unit that is not a usual one matches only itself. A label or a flag is not a unit."""
    words = plain_words(_LABELS.sub("", unit[:_LONGEST].lower()))
    if words == "1":  # This is UCUM's unit for a pure number.
        return {_INDEX}
    return {words} if words and words not in _FLAG_OF else set()


def _zones_of(span: ReferenceRange) -> list[_Zone] | None:
    text = _ONE_IN.sub("", " ".join((span.text or "").lower().split()))
    labels = _labels_in(" ".join([text, *(span.type.wording() if span.type else ())]))
    low, high = _number(span.low), _number(span.high)
    if any(map(str.isdigit, text)):
        zones = _written_zones(text, labels)
        is_borne_out = high is None or any(
            math.isclose(high, zone.high, rel_tol=_ROUNDING) for zone in zones or ()
        )
        return zones if is_borne_out else None
    if low is None and high is None:
        return None if _POSITIVE in labels and _NEGATIVE not in labels else []
    return _one_zone(labels, low or 0, math.inf if high is None else high)


def _number(end: Quantity | None) -> float | None:
    amount = parse_amount(str(end.value)) if end else None
    return amount.numbers[-1] if amount else None


def _one_zone(labels: set[str], low: float, high: float) -> list[_Zone] | None:
    """With no label, a range such as `>10` may be what is normal or may be the cut-off."""
    if not labels and low <= 0 and high < math.inf:
        labels = {_NEGATIVE}
    return [_Zone(min(labels), low, high)] if len(labels) == 1 else None


def _written_zones(text: str, labels: set[str]) -> list[_Zone] | None:
    """Reads `negative: <18` or `<0.9 negative, 0.9-1.1 equivocal`, with the labels on one side."""
    matches = list(_LABELS_AND_LIMITS.finditer(text))
    names = [m.lastgroup or "" for m in matches if _LABELS.fullmatch(m[0])]
    limits = [_limit(m) for m in matches if not _LABELS.fullmatch(m[0])]
    stretches = [limit for limit in limits if limit]
    if len(stretches) < len(limits):
        return None
    if len(stretches) == 1:
        return _one_zone(labels, *stretches[0])
    do_alternate = len({bool(_LABELS.fullmatch(m[0])) for m in matches[::2]}) == 1
    if len(names) != len(stretches) or not do_alternate:
        return None
    return [_Zone(name, *stretch) for name, stretch in zip(names, stretches, strict=True)]


def _limit(match: re.Match[str]) -> tuple[float, float] | None:
    if span := parse_span(match["span"] or ""):
        return span[0].numbers[-1], span[1].numbers[-1]
    sign = "<=" if match["side"] in ("less", "below") else ">="
    amount = parse_amount(match["bound"] or f"{sign}{match['end'] or ''}")
    return _stretch(amount) if amount else None

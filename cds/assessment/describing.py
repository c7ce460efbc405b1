"""Puts what was read for an input into the words and fields of an assessment."""

from cds.assessment.inputs import Reading
from cds.assessment.result import InputValue, Rejection
from cds.chart.items import Result
from cds.chart.notation import parse_amount
from cds.chart.results import as_recorded
from cds.chart.timeline import Timeline
from cds.core.values import Interval, Value, Values, ends, tidy
from cds.terminology.index import Concept

_LONGEST_QUOTE = 80


def quote(text: str) -> str:
    """Chart text, as one short printable line."""
    if not (text := text[:400]).isprintable():
        text = "".join(character if character.isprintable() else " " for character in text)
    line = " ".join(text.split())
    return line if len(line) <= _LONGEST_QUOTE else line[: _LONGEST_QUOTE - 1] + "…"


def number_text(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def with_unit(text: str, concept: Concept) -> str:
    unit = concept.entry.unit
    if unit is None:
        return text
    written = unit.replace("10*", "x10^").replace("[IU]", "IU")
    return text + unit if unit == "%" else f"{text} {written}"


def _bound(stretch: Interval, concept: Concept) -> tuple[str | None, float]:
    """A comparator and number for a stretch that is open at one end of the plausible range."""
    assert concept.entry.plausible
    if stretch.low == concept.entry.plausible[0]:
        return "<=" if tidy(stretch.high) == stretch.high else "<", tidy(stretch.high)
    if stretch.high == concept.entry.plausible[1]:
        return ">=" if tidy(stretch.low) == stretch.low else ">", tidy(stretch.low)
    return None, tidy(stretch.low)


def _value_text(value: Value, concept: Concept) -> str:
    if isinstance(value, str):
        return concept.answers.get(value, value)
    if not isinstance(value, Interval):
        return number_text(value)
    comparator, number = _bound(value, concept)
    if comparator:
        return comparator + number_text(number)
    return f"{number_text(value.low)} to {number_text(value.high)}"


def describe(
    timeline: Timeline, concept: Concept, reading: Reading, band: str | None
) -> InputValue:
    values = reading.measured or reading.values
    texts = [_value_text(value, concept) for value in values]
    text = " or ".join(texts) if len(texts) <= 3 else f"{texts[0]} to {texts[-1]}"
    described = InputValue(
        with_unit(text, concept),
        sources=reading.sources,
        unit=concept.entry.unit,
        band=band,
        date=timeline.date(reading.when),
        original=quote(reading.original) if reading.original else None,
        derived=reading.derived,
    )
    first = values[0]
    if isinstance(first, Interval):
        described.comparator, described.value = _bound(first, concept)
    elif concept.entry.kind == "yes-no":
        described.value = first == "yes"
    else:
        described.value = int(first) if concept.entry.kind == "count" else first
    if reading.original and concept.entry.kind == "quantity":
        recorded = parse_amount(reading.original)
        if recorded is None and described.comparator and concept.entry.detection_limit:
            described.text = "Negative" if "<" in described.comparator else "Positive"
        else:
            described.converted = recorded is None or recorded.numbers != (described.value,)
    if reading.upper_limit:
        described.upper_limit = ends(reading.upper_limit[0])[0]
    return described


def describe_result(
    timeline: Timeline, concept: Concept, result: Result, values: Values
) -> InputValue:
    """One result that is not an input."""
    reading = Reading(values, [result.source], result.when, as_recorded(result.part))
    return describe(timeline, concept, reading, None)


def rejection(timeline: Timeline, name: str, result: Result, reason: str) -> Rejection:
    original = quote(as_recorded(result.part)) or None
    return Rejection(name, result.source, reason, original, timeline.date(result.when))

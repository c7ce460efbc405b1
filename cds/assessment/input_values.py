"""Puts what was read for an input into the words and fields of an assessment."""

from cds.assessment.assessment import InputValue, Rejection
from cds.assessment.readings import Reading
from cds.chart.items import Result
from cds.chart.timeline import Timeline
from cds.chart.values.measurements import as_recorded
from cds.core.amounts import parse_amount
from cds.core.values import Interval, Value, Values, ends, tidy
from cds.models.findings import UnusableResult
from cds.models.phrases import number_text, quote, with_unit
from cds.terminology.index import Concept

_MOST_VALUES_LISTED = 3


def describe(
    timeline: Timeline, concept: Concept, reading: Reading, band: str | None = None
) -> InputValue:
    values = reading.measured or reading.values
    comparator, value = _as_json(values[0], concept)
    text, converted = with_unit(_values_text(values, concept), concept), False
    if reading.original and concept.entry.kind == "quantity":
        recorded = parse_amount(reading.original)
        is_a_word = recorded is None or not (recorded.comparator or recorded.unit)
        if is_a_word and comparator and concept.entry.detection_limit:
            # The chart has a word or its code, such as "not detected", in place of a number.
            text = "Negative" if comparator in ("<", "<=") else "Positive"
        else:
            converted = recorded is None or recorded.numbers != (value,)
    return InputValue(
        text,
        value,
        sources=list(reading.sources),
        comparator=comparator,
        unit=concept.entry.unit,
        band=band,
        upper_limit=min(ends(reading.upper_limit[0])) if reading.upper_limit else None,
        date=timeline.date(reading.when),
        original=quote(reading.original) if reading.original else None,
        converted=converted,
        derived=reading.derived,
        author_name=reading.author_name,
    )


def describe_result(
    timeline: Timeline, concept: Concept, result: Result, values: Values
) -> InputValue:
    """For one result that is not an input."""
    reading = Reading(values, [result.source], result.when, as_recorded(result.part))
    return describe(timeline, concept, reading)


def rejection(timeline: Timeline, name: str, unusable: UnusableResult) -> Rejection:
    result, reason = unusable
    original = quote(as_recorded(result.part)) or None
    day = timeline.date(result.when)
    return Rejection(name, result.source, reason, original, day, is_bare_code(result))


def is_bare_code(result: Result) -> bool:
    """Whether its value is a code with no words, which would mean nothing to a clinician."""
    coded = result.part.value_codeable_concept
    return bool(coded and coded.coding and not coded.wording())


def _as_json(value: Value, concept: Concept) -> tuple[str | None, str | float | bool]:
    """The assessment's `comparator` and `value`."""
    if isinstance(value, Interval):
        return _as_bound(value, concept)
    if concept.entry.kind == "yes-no":
        return None, value == "yes"
    return None, int(value) if concept.entry.kind == "count" else value


def _as_bound(stretch: Interval, concept: Concept) -> tuple[str | None, float]:
    """A stretch that reaches one end of the plausible range is a bound, such as "<5".

    "<5" is stored as ending at the last float below 5, so an end that is not round was exclusive.
    """
    assert concept.entry.plausible
    lowest, highest = concept.entry.plausible
    if stretch.low == lowest:
        return "<=" if tidy(stretch.high) == stretch.high else "<", tidy(stretch.high)
    if stretch.high == highest:
        return ">=" if tidy(stretch.low) == stretch.low else ">", tidy(stretch.low)
    return None, tidy(stretch.low)


def _values_text(values: Values, concept: Concept) -> str:
    texts = [_value_text(value, concept) for value in values]
    return " or ".join(texts) if len(texts) <= _MOST_VALUES_LISTED else f"{texts[0]} to {texts[-1]}"


def _value_text(value: Value, concept: Concept) -> str:
    if isinstance(value, str):
        return concept.answers.get(value, value)
    if not isinstance(value, Interval):
        return number_text(value)
    comparator, number = _as_bound(value, concept)
    if comparator:
        return comparator + number_text(number)
    return f"{number_text(value.low)} to {number_text(value.high)}"

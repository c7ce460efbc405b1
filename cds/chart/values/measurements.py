"""Reads a result's value as the concept that it was filed under: a number, an answer or a date.

The reading is the set of values that the result allows, in the concept's own unit. `3.5 g/dL` gives
one number, `<10` an interval, and a result with no value gives none. A value that is there but
cannot be used raises `Rejected`. A part is an Observation, or one of its components.
"""

import math
import re
from functools import partial

import msgspec

from cds.chart.bundles import decoded
from cds.chart.dates import parse_when
from cds.chart.items import Disputed, Result
from cds.chart.resources import ABSENT, CodeableConcept, Quantity, Range, ReferenceRange, Valued
from cds.chart.values.match_grades import mismatched_loci
from cds.chart.values.scales import labelled_step, steps_described
from cds.chart.values.serology import Call, call, serology_amount
from cds.core.amounts import Amount, parse_amount, parse_span
from cds.core.values import Interval, Values, between, extent, union, within
from cds.terminology.index import Concept, plain_words
from cds.terminology.units import Conversion

_interpretations = msgspec.json.Decoder(list[CodeableConcept] | CodeableConcept | None).decode
_reason = msgspec.json.Decoder(CodeableConcept | None).decode
_ranges = msgspec.json.Decoder(list[ReferenceRange] | None).decode
_ratio = msgspec.json.Decoder(dict[str, Quantity] | None).decode
_AS_IS = Conversion(1)
_MORE_THAN_A_LABEL = re.compile(r"[\d+?]|\b(?:or|to|and|plus)\b", re.IGNORECASE)
_MORE_THAN_A_UNIT = re.compile(r"[\d+?]")
_CLAUSE = re.compile(r"[,;:()<>\u2264\u2265\d]+")
_BOUND_AT_END = re.compile(r"[<>\u2264\u2265]=? ?\d+ ?$")
_TAIL = 8
_SIGNED = re.compile(r"\s*(?:[<>\u2264\u2265]|=[<>]|-\d)")


class Rejected(Exception):
    """The result has a value that cannot be used. The message says why, without chart text."""


def as_recorded(part: Valued) -> str:
    """The value as the record gives it, for showing to people. It is empty if there is none."""
    if part.value_quantity and part.value_quantity.value is not None:
        return _quantity_text(part.value_quantity)
    if coded := part.value_codeable_concept:
        return _coded_text(coded)
    if part.value_boolean is not None:
        return "yes" if part.value_boolean else "no"
    if part.value_integer is not None:
        return _quantity_text(Quantity(part.value_integer))
    if span := part.value_range:
        return " to ".join(_quantity_text(end) if end else "?" for end in (span.low, span.high))
    return _other_text(part)


def _coded_text(coded: CodeableConcept) -> str:
    return next(
        iter(coded.wording() or [coding.code for coding in coded.coding if coding.code]), ""
    )


def _other_text(part: Valued) -> str:
    if part.value_ratio != ABSENT:
        return "a ratio"
    if text := (part.value_string or part.value_date_time or "").strip():
        return text
    others = part.value_time, part.value_period, part.value_sampled_data, part.value_attachment
    return "a value of another type" if others.count(ABSENT) < len(others) else _misplaced(part)


def _misplaced(part: Valued) -> str:
    """MEDHOST puts a result, such as `6.00000 K/mm^3`, in `dataAbsentReason.text`."""
    reason = decoded(_reason, part.data_absent_reason)
    text = (reason and reason.text) or ""
    amount = parse_amount(text)
    return text if amount and amount.unit else ""


def _quantity_text(quantity: Quantity) -> str:
    value = quantity.value
    number = f"{value:.10g}" if isinstance(value, float) else value
    return f"{quantity.comparator or ''}{number} {quantity.unit or quantity.code or ''}".strip()


def read_result(concept: Concept, result: Result) -> Values:
    """Every value that the result allows, in any of the versions that may be its latest."""
    if type(result) is not Disputed:
        return read_value(concept, result.part)
    readings = [read_value(concept, part) for part in result.parts]
    if any(readings) and not all(readings):
        raise Rejected("one of its versions has no value")
    return union(readings)


def read_value(concept: Concept, part: Valued) -> Values:
    """Every value that the result allows; none when it has no value at all."""
    kind = concept.entry.kind
    if kind in ("quantity", "count"):
        values = _read_number(concept.under_code(part.code.coding), part)
    elif kind == "text":
        values = (text,) if (text := as_recorded(part)) else ()
    elif kind == "date":
        values = _read_date(part)
    else:
        values = _read_answer(concept, part)
    if not values and as_recorded(part):
        raise Rejected("the value is not one that this input can take")
    return values


def _read_date(part: Valued) -> Values:
    text = part.value_date_time or part.value_string
    return (text,) if text and parse_when(text) else ()


def _worded(concept: Concept, text: str) -> tuple[str, ...]:
    # Words are compared without punctuation, but "<2" is not the answer "2".
    is_bound = concept.entry.kind == "count" and _BOUND_AT_END.search(text[-_TAIL:])
    if is_bound or _SIGNED.match(text):
        return ()
    return concept.answer_words.get(plain_words(text), ())


def answers_in(concept: Concept, coded: CodeableConcept) -> tuple[str, ...]:
    """The concept's answers that these codes mean or, failing that, that their wording does."""
    if found := concept.answer_codes.find(coded.coding):
        return found
    worded = (_worded(concept, text) for text in coded.wording())
    return next(filter(None, worded), ())


def stated_answers(concept: Concept, part: Valued) -> tuple[str, ...]:
    """The answers that the value itself gives, without looking at numbers or flags."""
    if part.value_codeable_concept:
        return answers_in(concept, part.value_codeable_concept)
    if part.value_boolean is not None or part.value_string:
        return _worded(concept, as_recorded(part))
    return ()


def flagged(concept: Concept, part: Valued) -> Values:
    """The concept's answers among the result's interpretation flags."""
    return union(answers_in(concept, flag) for flag in _flags_of(part))


def _flags_of(part: Valued) -> list[CodeableConcept]:
    flags = decoded(_interpretations, part.interpretation) or []
    return [flags] if isinstance(flags, CodeableConcept) else flags  # STU3 has one, and R4 a list.


def ranges_of(part: Valued) -> list[ReferenceRange]:
    return decoded(_ranges, part.reference_range) or []


def working(concept: Concept, part: Valued) -> str | None:
    """How an answer was worked out, if it was, such as "from a number that is flagged high"."""
    called = None if stated_answers(concept, part) else _serology_call(concept, part)
    return called.why if called and called.answer else None


def _written(part: Valued) -> str:
    """The value as it was charted. A bare code is left out, since its digits are not a number."""
    coded = part.value_codeable_concept
    return "" if part.value_range or (coded and not coded.wording()) else as_recorded(part)


def _serology_call(concept: Concept, part: Valued) -> Call | None:
    """None unless this is an antibody test whose value is a number or a titre."""
    if not concept.entry.serology:
        return None
    text = _written(part)
    match decoded(_ratio, part.value_ratio):
        case {"numerator": Quantity(value=1, comparator=None), "denominator": dilution}:
            text = f"1:{_quantity_text(dilution)}"
    if not (amount := serology_amount(text)):
        return None
    if not part.value_quantity and _MORE_THAN_A_UNIT.search(amount.unit):
        return None
    return call(amount, _flags_of(part), partial(answers_in, concept), ranges_of(part))


def _read_answer(concept: Concept, part: Valued) -> Values:
    if answers := stated_answers(concept, part):
        return answers if len(answers) == 1 else union([answers])
    if concept.entry.kind != "yes-no" or not as_recorded(part):
        return ()
    if called := _serology_call(concept, part):
        if called.answer is None:
            raise Rejected(called.why)
        return (called.answer,)
    flags, amount = flagged(concept, part), amount_in(part)
    if concept.entry.amount_means_yes and (answer := _is_any_there(concept, part, flags, amount)):
        return answer
    if flags:
        return flags
    if amount:
        # An assay's number means nothing without its cut-off, which only the flag applies.
        raise Rejected("it is a number with no positive or negative flag")
    return _heading_answer(concept, part)


def _is_any_there(concept: Concept, part: Valued, flags: Values, amount: Amount | None) -> Values:
    """The answer of a test for which any measured amount is a yes. Empty if the flags decide."""
    if not flags and (said := _beside_amount(concept, part)):
        return said
    if amount is None or flags == ("yes",):
        return ()
    is_above_zero = max(amount.numbers) > 0 or amount.comparator == ">"
    return ("yes",) if is_above_zero and "<" not in amount.comparator else ("no",)


def _heading_answer(concept: Concept, part: Valued) -> Values:
    """The answer in a text such as "Detected: variant p.R248Q", where the particulars follow."""
    answer, is_heading, _ = as_recorded(part).partition(":")
    return _worded(concept, answer) if is_heading and _is_one_answer(concept, part) else ()


def _is_one_answer(concept: Concept, part: Valued) -> bool:
    """False for a list of tests such as "Positive: IgG; negative: IgM"."""
    answers = {_worded(concept, clause) for clause in _CLAUSE.split(as_recorded(part))}
    return len(answers - {()}) == 1


def _beside_amount(concept: Concept, part: Valued) -> tuple[str, ...]:
    """The answer in "Detected, <200 copies/mL". A "no" further on may be the reference value."""
    if part.value_quantity:
        return ()
    first, *rest = (_worded(concept, clause) for clause in _CLAUSE.split(as_recorded(part)))
    if first:
        return first
    return ("yes",) if ("yes",) in rest else ()


def _number_text(part: Valued) -> str:
    """The value, if it is a text that may spell a number."""
    quantity, coded = part.value_quantity, part.value_codeable_concept
    if quantity and quantity.value is not None:
        return quantity.value if isinstance(quantity.value, str) and not quantity.comparator else ""
    return part.value_string or (coded and coded.text) or ""


def amount_in(part: Valued) -> Amount | None:
    """The number that a part gives, in whichever field, before any conversion."""
    if part.value_quantity and part.value_quantity.value is not None:
        return amount_of(part.value_quantity)
    if part.value_integer is not None:
        return amount_of(Quantity(part.value_integer))
    return parse_amount(_number_text(part))


def amount_of(quantity: Quantity) -> Amount | None:
    if isinstance(quantity.value, float):
        return Amount((quantity.value,), quantity.comparator or "", "")
    amount = parse_amount(quantity.value or "")
    return amount and amount._replace(comparator=quantity.comparator or amount.comparator)


def _conversion(concept: Concept, written: str, quantity: Quantity | None) -> Conversion:
    """A unit can be `written` after the number, and in the quantity's `code` and `unit`.

    Those that are known must agree, and one at least must be known.
    """
    if concept.entry.kind == "count":
        # A count's unit is only a label, but text such as "1+" or "5/10" is not one number.
        if _MORE_THAN_A_LABEL.search(written):
            raise Rejected("it is not a single number")
        return _AS_IS
    found = None
    if written and not (found := concept.units.find(written)):
        # Whatever the quantity's own unit, "20/40" must not be read as 20.
        raise Rejected("its unit is not known")
    for unit in {quantity.code, quantity.unit} if quantity else ():
        if unit and (known := concept.units.find(unit)):
            if found and known != found:
                raise Rejected("its unit's code and text disagree")
            found = known
    return found or _without_a_known_unit(concept, quantity)


def _without_a_known_unit(concept: Concept, quantity: Quantity | None) -> Conversion:
    if quantity and f"{quantity.code or ''}{quantity.unit or ''}".strip():
        raise Rejected("its unit is not known")
    if not (concept.assumed_unit or concept.entry.unit_optional):
        raise Rejected("it has no unit")
    return concept.assumed_unit or _AS_IS


def _bound(number: float, comparator: str) -> Values:
    match comparator.strip():
        case "" | "=":
            return (number,)
        case "<":
            return (Interval(-math.inf, math.nextafter(number, -math.inf)),)
        case "<=":
            return (Interval(-math.inf, number),)
        case ">":
            return (Interval(math.nextafter(number, math.inf), math.inf),)
        case ">=":
            return (Interval(number, math.inf),)
    raise Rejected("its comparator is not known")


def measured(concept: Concept, amount: Amount | None, quantity: Quantity | None) -> Values:
    """The values that an amount allows, in the concept's unit. `quantity` may supply its unit."""
    if amount is None:
        return ()
    convert = _conversion(concept, amount.unit, quantity)
    # Where nobody reports fractions, `12,500` can only be thousands, which is the first reading.
    is_whole = concept.entry.whole_numbers and convert == _AS_IS
    numbers = amount.numbers[:1] if is_whole else amount.numbers
    return union(_bound(convert(number), amount.comparator) for number in numbers)


def _read_number(concept: Concept, part: Valued) -> Values:
    entry = concept.entry
    assert entry.plausible
    low, high = entry.plausible
    quantity = part.value_quantity
    exact = quantity.value if quantity and quantity.unit and not quantity.comparator else None
    if type(exact) is float and entry.kind == "quantity":  # Nearly every result is like this.
        number = _conversion(concept, "", quantity)(exact)
        values: Values = (number,)
        plausible = values if low <= number <= high else ()
    else:
        values = _any_other_number(concept, part)
        plausible = within(values, low, high)
    if values and not plausible:
        raise Rejected(f"it is outside the plausible range, {low:,g} to {high:,g}")
    if entry.kind == "count" and plausible:
        first, last = extent(plausible)
        return tuple(map(float, range(math.ceil(first), math.floor(last) + 1)))
    return plausible


def _any_other_number(concept: Concept, part: Valued) -> Values:
    """Reads a count, a bound, a range, a number in text, or an answer that stands for numbers."""
    quantity, is_measured = part.value_quantity, concept.entry.kind == "quantity"
    counts = mismatched_loci(part, concept.grade_units) if concept.entry.match_grades else ()
    if counts or concept.grade_units:  # A count of matches is never read as a plain number.
        return counts
    if answers := stated_answers(concept, part) or _step_of_scale(concept, part):
        return _answers_as_numbers(concept, answers)
    if part.value_range:
        return _read_range(concept, part.value_range)
    if written := parse_span(_number_text(part)):
        low, high = (measured(concept, end, quantity) for end in written)
        return between(extent(low)[0], extent(high)[1])
    amount = amount_in(part)
    if is_measured and not amount and as_recorded(part) == _misplaced(part):
        amount = parse_amount(_misplaced(part))
    return measured(concept, amount, quantity)


def _step_of_scale(concept: Concept, part: Valued) -> tuple[str, ...]:
    """The answer in a text such as "1 - Restricted in physically strenuous activity"."""
    if concept.entry.kind != "count" or not concept.answers:
        return ()
    if part.value_quantity and isinstance(part.value_quantity.value, float):
        return ()
    text = _written(part)
    if step := labelled_step(concept, text):
        return (step,)
    amount = parse_amount(text)
    is_one_number = amount and not amount.comparator and not parse_span(text)
    if steps_described(concept, text) or (is_one_number and amount and amount.unit):
        raise Rejected("it is not one number with a label that agrees")
    return ()


def _answers_as_numbers(concept: Concept, answers: tuple[str, ...]) -> Values:
    """A scale's answers are its numbers. An assay's are either side of its detection limit."""
    limit = concept.entry.detection_limit
    if limit is None:
        return union((float(answer),) for answer in answers)
    return union(_bound(limit, ">=" if answer == "yes" else "<") for answer in answers)


def _read_range(concept: Concept, span: Range) -> Values:
    low = measured(concept, amount_of(span.low), span.low) if span.low else ()
    high = measured(concept, amount_of(span.high), span.high) if span.high else ()
    if not (low or high):
        return ()
    return between(extent(low)[0] if low else -math.inf, extent(high)[1] if high else math.inf)

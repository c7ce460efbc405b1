"""The parsers of written amounts: they agree with each other, and none of them guesses."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cds.core.amounts import Amount, parse_amount, parse_cell, parse_limit, parse_span, parse_typed

SPELLINGS = {"": "", "<": "<", "<=": "<=", "\u2264": "<=", ">": ">", "\u2265": ">=", "GT": ">"}
comparators = st.sampled_from(sorted(SPELLINGS))
spaces = st.sampled_from(["", " ", "\u00a0"])
decimals = st.decimals(0, 10**6, places=2)
quick = settings(max_examples=60, derandomize=True, deadline=None)


def by_each(text):
    cells = [parse_cell(text, has_decimal_comma=comma) for comma in (False, True)]
    return [parse_amount(text), parse_typed(text), *cells]


@quick
@given(comparators, spaces, decimals)
def test_every_parser_reads_a_plain_number_alike(comparator, space, number):
    expected = Amount((float(number),), SPELLINGS[comparator], "")
    assert by_each(f"{comparator}{space}{number}") == [expected] * 4


@quick
@given(comparators, decimals, spaces, st.sampled_from(["mg/dL", "%", "U/L", "x10^9/L"]))
def test_only_a_records_text_may_have_a_unit(comparator, number, space, unit):
    expected = Amount((float(number),), SPELLINGS[comparator], unit)
    assert by_each(f"{comparator}{number}{space}{unit}") == [expected, None, None, None]


@quick
@given(st.integers(1000, 999_999))
def test_a_comma_before_three_digits_is_never_settled_by_a_guess(whole):
    as_decimal = float(Decimal(whole) / 1000)
    in_record, typed, cell, european_cell = by_each(f"{whole:,}")
    assert in_record.numbers == cell.numbers == (whole, as_decimal)
    assert typed is None
    assert european_cell.numbers == ((as_decimal,) if whole % 1000 else (whole, as_decimal))


@quick
@given(st.text("0123456789.,<>=-+eE \n%lt\u017f\u0663\u2264", max_size=12))
def test_any_text_gives_finite_numbers_or_nothing(text):
    for amount in filter(None, [*by_each(text), *(parse_span(text) or ()), parse_limit(text)]):
        assert 1 <= len(amount.numbers) <= 2
        assert all(abs(number) < float("inf") for number in amount.numbers)
        assert amount.comparator in ("", "<", "<=", ">", ">=")


@pytest.mark.parametrize("text", ["", "<", "nan", "inf", "1.2.3", "<<5", "le\u017f\u017f than 5"])
def test_no_parser_reads(text):
    assert by_each(text) == [None] * 4


def test_a_minus_sign_is_read_only_where_it_cannot_mean_negative():
    assert [amount and amount.numbers for amount in by_each("-5")] == [None, (-5,), (-5,), (-5,)]

"""A count of HLA matches is never read as a count of mismatches."""

import json

import pytest

from cds.chart.bundles import read_page
from cds.core.csv_files import csv_line
from cds.core.errors import UserError
from cds.exports.unmapped.suggester import reading
from tests.site.test_safe_suggestions import LAB, named, result, rows

ROW = f"concept,system,code,unit\nhla-mismatches,{LAB},X,"


def counted(name, value=5, **quantity):
    return result(named(name), valueQuantity={"value": value} | quantity)


def read(site, resource):
    (part,) = read_page(json.dumps(resource).encode()).resources
    return reading(site.terminology.concepts["hla-mismatches"], part)


@pytest.mark.parametrize(
    ("name", "value", "unit", "mismatches"),
    [
        ("HLA matches (of 6)", 5, "matches of 6", (1,)),
        ("HLA matches (of 6)", 6, "matches of 6", (0,)),
        ("HLA match out of 10", 5, "matches of 10", (3,)),
        ("No. of HLA matches (x/8)", 7, "matches of 8", (0, 1)),
        ("HLA mismatches /6", 0, "mismatches of 6", (0,)),
        ("HLA mismatches (of 10)", 2, "mismatches of 10", (0, 1, 2)),
    ],
)
def test_the_proposed_row_says_what_is_counted(mapped, name, value, unit, mismatches):
    (row,) = rows(counted(name, value))
    assert (row["confirmed"], row["concept"], row["unit"]) == ("", "hla-mismatches", unit)
    site = mapped(csv=csv_line(row) + csv_line((row | {"confirmed": "yes"}).values()))
    assert read(site, counted(name, value)) == mismatches
    assert read(site, result(named(name), valueInteger=value)) == mismatches
    assert read(site, result(named(name), valueString=str(value))) == mismatches
    assert rows(counted(name, value), site=site) == []


def test_nothing_else_is_read_as_a_plain_count(mapped):
    site = mapped(csv=f"{ROW}matches of 6")
    texts = [result(named("HLA"), valueString=text) for text in ("4-5", ">4", "7", "4.5")]
    for resource in (*texts, counted("HLA", 4, comparator=">"), counted("HLA", 4.5)):
        assert read(site, resource) == ()
    assert read(site, result(named("HLA"), valueString="5/6")) == (1,)


@pytest.mark.parametrize(
    "names",
    [
        ["HLA matches"],
        ["HLA match 8 of 8"],
        ["HLA match 6/6?"],
        ["HLA matches (of 6)", "HLA mismatches"],
        ["HLA match/6", "HLA match/8"],
    ],
)
def test_no_row_unless_every_name_says_the_same(names):
    assert rows(*map(counted, names)) == []


def test_a_code_that_was_mapped_without_its_unit_is_proposed_again(mapped):
    (row,) = rows(counted("HLA matches (of 6)"), site=mapped(csv=ROW))
    assert row["unit"] == "matches of 6"


@pytest.mark.parametrize("rest", ["of 6", f"matches of 6\nhla-mismatches,{LAB},X,matches of 8"])
def test_an_unclear_unit_is_refused(mapped, rest):
    with pytest.raises(UserError, match="matches of 6"):
        mapped(csv=ROW + rest)

"""Reads an HLA match grade, such as "5/10", as the number of mismatched A, B and DR loci.

A grade counts two alleles at each of 3 to 6 loci: A, B and DR, and then C, DQ and DP. It does not
say which loci differ, so it may allow several counts. "7/8" is 0 if C differs, and otherwise 1.

The donor is taken to share a haplotype with the patient, so that a locus has one mismatch at most.
"5/10" then means that all five loci differ, and gives 3.
"""

import math
import re
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from cds.chart.bundles import decoded
from cds.chart.resources import Element, Quantity, Valued
from cds.core.values import Values

_COUNTED_LOCI = 3
_LONGEST = 60
_GRADE = re.compile(
    r"(?:(?:hla|haplo(?:identical)?|match(?:ed)?|grade)[ :,(-]*)*"
    r"(\d{1,2}) ?(?:/|of|out of) ?(6|8|10|12)\)?"
    r"(?:[ ,(-]*(?:hla|haplo(?:identical)?|alleles?|antigens?|(?:mis)?match(?:e[sd])?)\)?)*\.?"
)


class _Ratio(Element):
    numerator: Quantity
    denominator: Quantity


class Grade(NamedTuple):
    mismatches: int
    """How many alleles differ."""
    loci: int
    may_count_mismatches: bool
    """A shared haplotype matches at least half, so a bare "1/6" may be counting mismatches."""

    @property
    def allows_haplotype(self) -> bool:
        return self.mismatches <= self.loci


_ratio = msgspec.json.Decoder(_Ratio).decode


def grade_in(part: Valued, units: Collection[str] = ()) -> str:
    """The match grade that a result gives. It is empty if there is none.

    `units` are those that a site has given to the result's codes, such as `matches of 6`.
    """
    text = " ".join(_text(part).split())
    if units:
        text = _with_unit(text or _number(part), units)
    return text if len(text) <= _LONGEST and _GRADE.fullmatch(text.lower()) else ""


def _with_unit(text: str, units: Collection[str]) -> str:
    """Spells out what a code counts: `5` in `matches of 6` gives `5/6 matches`."""
    if len(units) > 1:
        return ""
    counted, _, total = min(units).partition(" of ")
    if text.isdecimal():
        return f"{text}/{total} {counted}"
    return text if "match" in text.lower() else f"{text} {counted}"


def _number(part: Valued) -> str:
    quantity = part.value_quantity or Quantity(part.value_integer)
    number = f"{quantity.value:g}" if isinstance(quantity.value, float) else quantity.value
    return f"{quantity.comparator or ''}{number or ''}"


def _text(part: Valued) -> str:
    if ratio := decoded(_ratio, part.value_ratio):
        ends = ratio.numerator, ratio.denominator
        is_plain = all(isinstance(end.value, float) and not end.comparator for end in ends)
        return "/".join(f"{end.value:g}" for end in ends) if is_plain else ""
    coded = part.value_codeable_concept
    return part.value_string or next(iter(coded.wording() if coded else ()), "")


def read_grade(part: Valued, units: Collection[str] = ()) -> Grade | None:
    text = grade_in(part, units).lower()
    grade = _GRADE.fullmatch(text)
    if grade is None or int(grade[1]) > int(grade[2]):
        return None
    number, loci = int(grade[1]), int(grade[2]) // 2
    mismatches = number if "mismatch" in text else 2 * loci - number
    return Grade(mismatches, loci, may_count_mismatches="match" not in text and number < loci)


def mismatched_loci(part: Valued, units: Collection[str] = ()) -> Values:
    """Every count that the result's grade allows. There are none if it is not a grade."""
    grade = read_grade(part, units)
    if grade is None:
        return ()
    counts = _counts(grade.mismatches, grade.loci)
    if grade.may_count_mismatches:
        counts |= _counts(2 * grade.loci - grade.mismatches, grade.loci)
    return tuple(map(float, sorted(counts)))


def _counts(mismatches: int, loci: int) -> set[int]:
    """With more mismatched alleles than loci, no haplotype is shared, and a locus may have two."""
    each = 1 if mismatches <= loci else 2
    fewest = math.ceil(max(0, mismatches - each * (loci - _COUNTED_LOCI)) / each)
    return set(range(fewest, min(mismatches, _COUNTED_LOCI) + 1))

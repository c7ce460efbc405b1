"""Says which tiers a patient would have with other values, without scoring them all over again.

Every kind of score rests on sums that are cut into bands, and an input is in only a few of a sum's
terms. So only those terms are worked out again, and the number at which a band changes is looked
up in a table of what each number adds.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from cds.core.values import Values
from cds.models.scores.bands import Band
from cds.models.scores.linear import Linear

Names: TypeAlias = tuple[str, ...]
"""The bands or tiers that are possible, from the lowest up. There is one when it is settled."""
Changes: TypeAlias = Mapping[str, Values]
Decide: TypeAlias = Callable[[Sequence[Names], Changes], Names]
"""Gives the possible tiers, from the possible bands of each sum and the values that changed."""

_BEYOND_ANY_SUM = 1e12


class _Run(NamedTuple):
    """A stretch of numbers over which what they add to a sum only rises, or only falls."""

    start: int
    sign: int
    amounts: list[float]
    """What each number adds, times `sign`, so that these always rise."""


class BandedSum:
    """A sum of formulas, each times a factor, with the bands of the score that it gives.

    `score_of` must never fall as the sum rises.
    """

    def __init__(
        self,
        formulas: Sequence[tuple[Linear, float]],
        bands: Sequence[Band],
        score_of: Callable[[float], float],
    ) -> None:
        self._bands, self._score_of = bands, score_of
        self.intercept = sum(factor * linear.intercept for linear, factor in formulas)
        self.parts = [(group, factor) for linear, factor in formulas for group in linear.groups]
        self.parts_of: dict[str, list[int]] = {}
        """By slot, the positions of the parts that read it."""
        for position, (group, _) in enumerate(self.parts):
            for slot in group.slots:
                self.parts_of.setdefault(slot, []).append(position)
        names = [band.name for band in bands]
        self._names = [
            [tuple(dict.fromkeys(names[first : last + 1])) for last in range(len(names))]
            for first in range(len(names))
        ]
        self._runs: dict[str, list[_Run]] = {}

    @cached_property
    def cuts(self) -> list[float]:
        """The least sum that lies in each band after the first."""
        return [self._least_sum_beyond(band) for band in self._bands[:-1]]

    def _least_sum_beyond(self, band: Band) -> float:
        inside, beyond = -_BEYOND_ANY_SUM, _BEYOND_ANY_SUM
        while inside < (middle := (inside + beyond) / 2) < beyond:
            if band.reaches(self._score_of(middle)):
                inside = middle
            else:
                beyond = middle
        return beyond

    def bands(self, low: float, high: float) -> Names:
        return self._names[bisect_right(self.cuts, low)][bisect_right(self.cuts, high)]

    def crossings(self, slot: str, numbers: Sequence[float], rest: float) -> Iterator[int]:
        """Where in `numbers` another band starts, if the other slots add up to `rest`.

        A slot must always come with the same `numbers`, in rising order.
        """
        if slot not in self._runs:
            self._runs[slot] = _runs([self._added_by(slot, number) for number in numbers])
        for start, sign, amounts in self._runs[slot]:
            search = bisect_left if sign > 0 else bisect_right
            for cut in self.cuts:
                if 0 < (position := search(amounts, sign * (cut - rest))) < len(amounts):
                    yield start + position

    def _added_by(self, slot: str, number: float) -> float:
        parts = (self.parts[position] for position in self.parts_of[slot])
        return sum(group.extremes({slot: (number,)}, factor)[0] for group, factor in parts)


def _runs(amounts: Sequence[float]) -> list[_Run]:
    """Each run begins with the last amount of the one before, so that no step is left out."""
    runs: list[_Run] = []
    for position, (before, after) in enumerate(pairwise(amounts)):
        sign = 1 if after >= before else -1
        if not runs or runs[-1].sign != sign:
            runs.append(_Run(position, sign, [sign * before]))
        runs[-1].amounts.append(sign * after)
    return runs


class _PatientSum:
    """The lowest and highest that a sum is for one patient, and that each of its parts is."""

    def __init__(self, banded: BandedSum, values: Changes) -> None:
        self.banded, self._values = banded, values
        self._parts = [group.extremes(values, factor) for group, factor in banded.parts]
        lows, highs = zip(*self._parts, strict=True)
        self.low, self.high = banded.intercept + sum(lows), banded.intercept + sum(highs)
        self.bands = banded.bands(self.low, self.high)
        self.can_fall, self.can_rise = self.high >= banded.cuts[0], self.low < banded.cuts[-1]

    def with_choices(self, slot: str, choices: Values) -> tuple[float, float]:
        return self._with(self.banded.parts_of.get(slot, ()), {**self._values, slot: choices})

    def with_changes(self, changes: Changes) -> tuple[float, float]:
        positions = {p for slot in changes for p in self.banded.parts_of.get(slot, ())}
        return self._with(positions, {**self._values, **changes})

    def _with(self, positions: Iterable[int], values: Changes) -> tuple[float, float]:
        """`values` differs from the patient's only in what the parts at these positions read."""
        low, high = self.low, self.high
        for position in positions:
            (group, factor), old = self.banded.parts[position], self._parts[position]
            new = group.extremes(values, factor)
            low += new[0] - old[0]
            high += new[1] - old[1]
        return low, high

    def crossings(self, slot: str, numbers: Sequence[float]) -> Iterator[int]:
        if own := [self._parts[position] for position in self.banded.parts_of.get(slot, ())]:
            lows, highs = zip(*own, strict=True)
            for rest in {self.low - sum(lows), self.high - sum(highs)}:
                yield from self.banded.crossings(slot, numbers, rest)


def _bands_of_the_sum(bands: Sequence[Names], changes: Changes) -> Names:
    return bands[0]


class Hypothetical:
    """One patient's score, ready to be asked about other values.

    `decide` is needed unless the tier is the band of the only sum. `factors` are the slots that it
    reads for itself. Anything here may raise `Uncovered`, as scoring does.
    """

    def __init__(
        self,
        sums: Iterable[BandedSum],
        values: Changes,
        decide: Decide = _bands_of_the_sum,
        factors: Iterable[str] = (),
    ) -> None:
        self._decide, self.factors = decide, frozenset(factors)
        self._sums = [_PatientSum(banded, values) for banded in sums]
        self.tiers = decide([each.bands for each in self._sums], {})

    def tiers_if(self, changes: Changes) -> Names:
        bands = [each.banded.bands(*each.with_changes(changes)) for each in self._sums]
        return self._decide(bands, changes)

    def reach(self, slot: str, choices: Values) -> float:
        """How far these values of a slot can move the last sum towards another band."""
        if not self._sums:
            return 0
        last = self._sums[-1]
        low, high = last.with_choices(slot, choices)
        return max((last.low - low) * last.can_fall, (high - last.high) * last.can_rise)

    def may_turn(self, slot: str, choices: Values) -> bool:
        """False if none of these values can change the tier, which spares trying each one."""
        if slot in self.factors:
            return True
        for each in self._sums:
            bands = each.banded.bands(*each.with_choices(slot, choices))
            if len(bands) > 1 or bands != each.bands:
                return True
        return False

    def turning_points(self, slot: str, numbers: Sequence[float]) -> list[int]:
        """The positions in `numbers` from which the tiers may differ from those just before."""
        return sorted({found for each in self._sums for found in each.crossings(slot, numbers)})

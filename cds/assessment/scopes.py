"""The values that an explanation tries for each of a model's inputs."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from cds.core.values import Interval, Values, extent, tidy
from cds.models.model import Model
from cds.models.scores.bands import bands_of
from cds.models.scores.verdict import Slot
from cds.models.spans import ALWAYS

_DIGITS = 3
_ANY_RATIO = 0.001, 1000


class Scope:
    """What one slot of the score can be. A category has `levels`, and any other `numbers`."""

    def __init__(self, model: Model, slot: Slot) -> None:
        self.name = slot.name
        self.source = source = model.inputs[slot.input]
        self.concept = model.concept(slot.input)
        self.studied = model.when_missing[slot.input]
        """The numbers or answers that it is taken to range over when it is missing."""
        self.when_missing: Values = (
            bands_of(self.studied, source.bands) if source.bands else self.studied
        )
        """The same, as the score sees them."""
        self.levels = self.when_missing if source.levels(self.concept) else ()
        typical = source.typical or 0
        self.typical: Values = (typical if isinstance(typical, str) else float(typical),)
        self.followers = {
            name: other.follows.values
            for name, other in model.inputs.items()
            if other.follows and other.follows.input == slot.name and name in model.scored
        }
        """For each input that follows this one, the answer that each of these answers implies."""
        implying = (model.concept(finding.concept).entry.kind for finding in source.implied)
        self.is_treatment = not {"drug", "procedure"}.isdisjoint(implying)

    @cached_property
    def numbers(self) -> Sequence[float]:
        """Every value that it can have with three digits, from the lowest up."""
        source, entry = self.source, self.concept.entry
        assert entry.plausible
        limits = [
            _ANY_RATIO if source.over_upper_limit else entry.plausible,
            source.covers_range or ALWAYS,
            source.range if source.range and source.held else ALWAYS,
        ]
        low, high = max(each[0] for each in limits), min(each[1] for each in limits)
        if entry.kind == "count" and high - low < 10**_DIGITS:
            return list(map(float, range(math.ceil(low), math.floor(high) + 1)))
        largest = max(abs(low), abs(high))
        sizes = list(_round_numbers(abs(float(source.typical or 0)) or largest, largest))
        sizes = [x for x in sizes if x % 1 == 0] if entry.kind == "count" else sizes
        inside = (x for size in sizes for x in (size, -size) if low < x < high)
        return sorted({float(low), *inside, float(high)})

    def was_studied(self, low: float, high: float) -> bool:
        """Whether any of these numbers lies in the range that a missing value is given."""
        least, most = self._studied_ends
        return low <= most and high >= least

    def shown(self, low: float, high: float) -> Interval:
        """A stretch, with each end that is beyond the study's range and not open moved onto it."""
        (least, most), numbers = self._studied_ends, self.numbers
        return Interval(
            low if low == numbers[0] else max(low, least),
            high if high == numbers[-1] else min(high, most),
        )

    @cached_property
    def _studied_ends(self) -> tuple[float, float]:
        return extent(self.studied)


def _round_numbers(typical: float, largest: float) -> Iterator[float]:
    """From 0 up. They have no more decimals than `typical` has with three digits."""
    exponent, first = math.floor(math.log10(typical)) - _DIGITS + 1, 0
    while first * 10.0**exponent <= largest:
        yield from (tidy(digits * 10.0**exponent) for digits in range(first, 10**_DIGITS))
        exponent, first = exponent + 1, 10 ** (_DIGITS - 1)


@lru_cache(maxsize=64)
def scopes_of(model: Model) -> dict[str, Scope]:
    """By slot, in the order of the model's inputs."""
    return {name: Scope(model, slot) for name, slot in model.slots.items() if name in model.scored}

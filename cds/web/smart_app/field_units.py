"""The units in which a number can be typed, and whether it looks like one in another unit."""

import math
from dataclasses import dataclass

from cds.advice.plain_words import highest_in_life
from cds.core.values import tidy
from cds.models.definition import Input
from cds.models.phrases import amount_text, number_text
from cds.models.scores.bands import limits_of
from cds.terminology.index import Concept

# Without a `usual` range, values this many times beyond what a definition names are still usual.
_LEEWAY = 3


@dataclass(frozen=True, slots=True)
class FieldUnits:
    concept: Concept
    source: Input | None

    @property
    def offered(self) -> dict[str, float]:
        """The units to offer, with their factors. The model's own is first, with no synonyms."""
        entry, by_factor = self.concept.entry, {}
        if entry.kind == "quantity" and entry.unit:
            by_factor[1.0] = entry.unit
            for unit, factor in entry.units.items():
                by_factor.setdefault(factor, unit)
        return {unit: factor for factor, unit in by_factor.items()}

    def offered_as(self, spelling: str | None) -> str | None:
        """The offered unit that means the same as one in a record or an entry."""
        known = self.concept.units.find(spelling) if spelling else None
        if known is None or known.logarithmic:
            return None
        return next((unit for unit, factor in self.offered.items() if factor == known.factor), None)

    def text_in(self, unit: str | None, *values: float, comparator: str | None = None) -> str:
        """Words a value, or the ends of a range, that is given in the model's unit."""
        numbers = " to ".join(number_text(value / self._factor(unit)) for value in values)
        return amount_text((comparator or "") + numbers, unit or self.concept.entry.unit)

    def plausible_in(self, unit: str | None) -> str:
        low, high = self.concept.entry.plausible or (0, 0)
        return self.text_in(unit, low, highest_in_life(self.concept, high))

    def is_plausible(self, number: float, unit: str | None, comparator: str | None = None) -> bool:
        low, high = self.concept.entry.plausible or (0, 0)
        value = tidy(number * self._factor(unit))
        return low <= value <= high and (comparator, value) not in (("<", low), (">", high))

    def better_unit(self, number: float, unit: str | None) -> str | None:
        """If the number is unusual in this unit, another in which it is usual.

        Of several, it is the one that puts the number nearest to the middle of the usual range.
        """
        low, high = self._usual()
        fitting = {u: number * f for u, f in self.offered.items() if low <= number * f <= high}
        if unit in fitting or number <= 0:
            return None
        middle = math.sqrt(low * high) if low > 0 else high / 10
        return min(fitting, key=lambda u: abs(math.log(fitting[u] / middle)), default=None)

    def _usual(self) -> tuple[float, float]:
        """The mapping's range or else, as for a site's own concept, what the definition implies."""
        entry, source = self.concept.entry, self.source
        low, high = entry.plausible or (0, 0)
        if entry.usual:
            return entry.usual
        # The definition's numbers may be ratios to a limit, and a plan's values are not typed.
        if source is None or source.over_upper_limit or entry.from_plan:
            return low, high
        named = [*(source.range or ()), *limits_of(source.bands or [])]
        named += [source.typical] if isinstance(source.typical, float) else []
        if not named or min(named) < 0:
            return low, high
        return max(low, min(named) / _LEEWAY), min(high, max(named) * _LEEWAY)

    def _factor(self, unit: str | None) -> float:
        return self.offered.get(unit or "", 1)

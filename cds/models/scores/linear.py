"""Adds up a formula's terms, and finds the exact range of the sum when inputs are unknown.

Terms that share no input are independent, so their extremes simply add. Terms that do share one
form a *group*, and only within a group are the inputs' values tried in combination.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from cds.core.values import Interval, Values, is_exact
from cds.models.scores.terms import TRANSFORMS, Term
from cds.models.scores.verdict import Driver, Uncovered

if TYPE_CHECKING:
    from cds.models.definition import Input

_Combination: TypeAlias = tuple[str | float, ...]
"""One value for each of a group's slots."""
_MOST_REMEMBERED = 256


class _SlottedTerm:
    """A term that reads its inputs from their slots."""

    def __init__(self, term: Term, slot_of: Callable[[str], str]) -> None:
        self.slots = tuple(map(slot_of, term.inputs))
        self.center = term.center
        self._scale = term.scale
        self._transform = TRANSFORMS[term.transform].apply
        self._weight = term.weight
        self._codes: Any = term.codes

    def value(self, point: Mapping[str, Any]) -> float:
        """Raises KeyError if `point` lacks one of its slots, or has a combination with no code."""
        code = self._codes
        if code is None:
            code = self._transform((point[self.slots[0]] - self.center) / self._scale)
        else:
            for slot in self.slots:
                code = code[point[slot]]
        return cast(float, self._weight * code)


class TermGroup:
    """Terms that share inputs. A number is always alone in its group."""

    def __init__(self, terms: list[_SlottedTerm]) -> None:
        self.terms = terms
        self.slots = tuple(dict.fromkeys(slot for term in terms for slot in term.slots))
        self._remembered = lru_cache(_MOST_REMEMBERED)(self._extremes)

    def extremes(self, values: Mapping[str, Values], factor: float) -> tuple[float, float]:
        """The lowest and highest that `factor` times its sum can be.

        Answers and ranges recur from patient to patient, so theirs are remembered.
        """
        slot = self.slots[0]
        own = values[slot]
        if len(self.slots) > 1:
            return self._remembered(factor, *map(values.__getitem__, self.slots))
        if len(own) > 1 or type(own[0]) is not float:
            return self._remembered(factor, own)
        point, total = {slot: own[0]}, 0.0
        for term in self.terms:
            total += factor * term.value(point)
        return total, total

    def _extremes(self, factor: float, *values: Values) -> tuple[float, float]:
        sums = self.sums(dict(zip(self.slots, values, strict=True)))
        scaled = [factor * total for total in sums.values()]
        return min(scaled), max(scaled)

    def _candidates(self, values: Values) -> list[str | float]:
        """The values worth trying. Within a stretch, a term peaks at an end or at its center."""
        points: list[str | float] = []
        for value in values:
            if isinstance(value, Interval):
                points += value
                points += [t.center for t in self.terms if value.low < t.center < value.high]
            else:
                points.append(value)
        return points

    def sums(self, values: Mapping[str, Values]) -> dict[_Combination, float]:
        """The group's sum for each combination worth trying that the model has codes for."""
        sums = {}
        for combination in product(*(self._candidates(values[slot]) for slot in self.slots)):
            point = dict(zip(self.slots, combination, strict=True))
            try:
                sums[combination] = sum([term.value(point) for term in self.terms])
            except KeyError:
                continue
        if not sums:
            raise Uncovered(self.slots)
        return sums


def _grouped(terms: Sequence[_SlottedTerm]) -> list[TermGroup]:
    groups: list[TermGroup] = []
    for term in terms:
        linked = [group for group in groups if not set(group.slots).isdisjoint(term.slots)]
        groups = [group for group in groups if group not in linked]
        groups.append(TermGroup([*(other for group in linked for other in group.terms), term]))
    return groups


def _swing(sums: Mapping[_Combination, float], position: int) -> float:
    """The most that the slot at `position` can move its group's sum while the others stay put."""
    by_rest: dict[_Combination, list[float]] = {}
    for combination, total in sums.items():
        by_rest.setdefault(combination[:position] + combination[position + 1 :], []).append(total)
    return max(max(totals) - min(totals) for totals in by_rest.values())


@dataclass(slots=True)
class Total:
    """The lowest and highest that a sum can be, and what each input does to it."""

    low: float
    high: float
    influence: dict[str, float] = field(default_factory=dict)
    """For each unknown slot, how far it can move the sum."""
    effects: dict[tuple[str, ...], float] = field(default_factory=dict)
    """For the slots of each known term, how far they put the sum from a typical patient's."""

    def add_scaled(self, other: "Total", factor: float) -> None:
        self.low += min(factor * other.low, factor * other.high)
        self.high += max(factor * other.low, factor * other.high)
        self.influence |= {slot: abs(factor) * x for slot, x in other.influence.items()}
        self.effects |= {slots: factor * x for slots, x in other.effects.items()}

    def drivers(self) -> list[Driver]:
        """The effects that are not negligible, from the most raising to the most lowering."""
        found = [Driver(slots, round(x, 4)) for slots, x in self.effects.items() if abs(x) >= 1e-4]
        return sorted(found, key=lambda driver: -driver.effect)


class Linear:
    """Terms made ready to add up. `slot_of` names an input's slot, if that is not its own name."""

    def __init__(
        self,
        terms: Sequence[Term],
        inputs: Mapping[str, "Input"],
        slot_of: Callable[[str], str] = str,
        intercept: float = 0,
    ) -> None:
        self.intercept = intercept
        self.inputs = list(dict.fromkeys(name for term in terms for name in term.inputs))
        slotted = [_SlottedTerm(term, slot_of) for term in terms]
        self.groups = _grouped(slotted)
        typical_point = {slot_of(name): inputs[name].typical for name in self.inputs}
        self._typical: dict[tuple[str, ...], float] = {}
        for term in slotted:
            self._typical[term.slots] = self._typical.get(term.slots, 0) + term.value(typical_point)
        self.typical_sum = intercept + sum(self._typical.values())
        """The sum for a patient who has every input's `typical` value."""

    def evaluate(self, values: Mapping[str, Values]) -> Total:
        """Raises `Uncovered` if no possible combination of the values has a code."""
        total = Total(self.intercept, self.intercept)
        known = {slot: found[0] for slot, found in values.items() if is_exact(found)}
        for group in self.groups:
            complete = True
            subtotal = 0.0
            for term in group.terms:
                try:
                    value = term.value(known)
                except KeyError:
                    complete = False
                    continue
                subtotal += value
                slots = term.slots
                total.effects[slots] = total.effects.get(slots, -self._typical[slots]) + value
            if complete:
                total.low += subtotal
                total.high += subtotal
                continue
            sums = group.sums(values)
            total.low += min(sums.values())
            total.high += max(sums.values())
            for position, slot in enumerate(group.slots):
                if slot not in known:
                    total.influence[slot] = _swing(sums, position)
        return total

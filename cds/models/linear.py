"""A sum of terms, and its exact range when inputs are unknown.

Terms that share no input are independent, so their extremes simply add. Only the few that do
share one are tried in combination.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any, cast

from cds.core.values import Interval, Values, is_exact
from cds.models.formulas import Formula, Term
from cds.models.verdict import Driver, Uncovered

TRANSFORMS: dict[str, Callable[[float], float]] = {
    "none": float,
    "absolute": abs,
    "positive-cube": lambda x: max(x, 0) ** 3,
    "log10": lambda x: math.log10(max(x, 1e-12)),
}


def coefficient(term: Term) -> float:
    return math.log(term.odds_ratio) if term.odds_ratio else cast(float, term.coefficient)


class _Term:
    def __init__(self, term: Term, slot_of: Callable[[str], str]) -> None:
        self.slots = tuple(map(slot_of, term.inputs))
        self.center = term.center
        self._scale = term.scale
        self._transform = TRANSFORMS[term.transform]
        self._coefficient = coefficient(term)
        self._codes: Any = term.codes

    def value(self, point: Mapping[str, Any]) -> float:
        """Raises KeyError for a combination that has no code."""
        code = self._codes
        if code is None:
            code = self._transform((point[self.slots[0]] - self.center) / self._scale)
        else:
            for slot in self.slots:
                code = code[point[slot]]
        return cast(float, self._coefficient * code)


class _Group:
    """Terms that are tied together by shared inputs."""

    def __init__(self, terms: list[_Term]) -> None:
        self.terms = terms
        self.slots = tuple(dict.fromkeys(slot for term in terms for slot in term.slots))

    def _candidates(self, values: Values) -> list[str | float]:
        """Extremes lie at an end or at a center, on either side of which a term is monotonic."""
        points: list[str | float] = []
        for value in values:
            if isinstance(value, Interval):
                points += value
                points += [t.center for t in self.terms if value.low < t.center < value.high]
            else:
                points.append(value)
        return points

    def sums(self, values: Mapping[str, Values]) -> dict[tuple[str | float, ...], float]:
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


def _swing(sums: Mapping[tuple[str | float, ...], float], position: int) -> float:
    """The most that one input alone can move its group's sum."""
    by_rest: dict[tuple[str | float, ...], list[float]] = {}
    for combination, total in sums.items():
        by_rest.setdefault(combination[:position] + combination[position + 1 :], []).append(total)
    return max(max(totals) - min(totals) for totals in by_rest.values())


@dataclass(slots=True)
class Sum:
    low: float
    high: float
    influence: dict[str, float] = field(default_factory=dict)
    effects: dict[tuple[str, ...], float] = field(default_factory=dict)

    def add_scaled(self, other: "Sum", factor: float) -> None:
        self.low += min(factor * other.low, factor * other.high)
        self.high += max(factor * other.low, factor * other.high)
        self.influence |= {slot: abs(factor) * x for slot, x in other.influence.items()}
        self.effects |= {slots: factor * x for slots, x in other.effects.items()}

    def drivers(self) -> list[Driver]:
        found = [Driver(slots, round(x, 4)) for slots, x in self.effects.items() if abs(x) >= 1e-4]
        return sorted(found, key=lambda driver: -driver.effect)


class Linear:
    def __init__(
        self,
        formula: Formula,
        typical: Mapping[str, str | float | None],
        slot_of: Callable[[str], str] = str,
    ) -> None:
        self.intercept = formula.intercept
        self.inputs = list(dict.fromkeys(name for term in formula.terms for name in term.inputs))
        terms = [_Term(term, slot_of) for term in formula.terms]
        self._groups = _tied(terms)
        typical_point = {slot_of(name): typical[name] for name in self.inputs}
        self._typical: dict[tuple[str, ...], float] = {}
        for term in terms:
            self._typical[term.slots] = self._typical.get(term.slots, 0) + term.value(typical_point)

    @property
    def typical_sum(self) -> float:
        return self.intercept + sum(self._typical.values())

    def evaluate(self, values: Mapping[str, Values]) -> Sum:
        total = Sum(self.intercept, self.intercept)
        known = {slot: found[0] for slot, found in values.items() if is_exact(found)}
        for group in self._groups:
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


def _tied(terms: Sequence[_Term]) -> list[_Group]:
    groups: list[_Group] = []
    for term in terms:
        linked = [group for group in groups if not set(group.slots).isdisjoint(term.slots)]
        groups = [group for group in groups if group not in linked]
        groups.append(_Group([*(other for group in linked for other in group.terms), term]))
    return groups

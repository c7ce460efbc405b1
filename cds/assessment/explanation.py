"""Why an assessment has its tier: what would change it, and what each missing answer would give.

It is a second step, worked out from the assessment alone and only as far as it is asked, so that
`assess` pays nothing for it. An *option* is some values of one input, with the tiers that they
give while the other inputs stay as they are. A known input *decides* the tier if one of its
options gives other tiers.
"""

from collections.abc import Collection, Iterator
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from cds.assessment.assessment import Assessment, InputValue
from cds.assessment.scopes import Scope, scopes_of
from cds.core.values import Values
from cds.models.model import Model
from cds.models.scores.verdict import Uncovered
from cds.models.scores.what_if import Changes, Hypothetical, Names

# A rule's inputs come before any that merely move a sum, and so do abnormal ones.
_IN_THE_RULE, _ABNORMAL = 2000, 1000
_SHARE_THAT_COUNTS = 1 / 3  # Of the weight of the weightiest input.


class Option(NamedTuple):
    values: Values
    """Answers, the names of bands, or one stretch of numbers."""
    tiers: Names
    """From the lowest up. There are none if the model does not cover these values."""


def level(value: InputValue) -> str | float | None:
    """A known input as the score sees it: its band, its answer or its number."""
    if isinstance(value.value, bool):
        return "yes" if value.value else "no"
    return value.band or value.value


class Explanation:
    """It has no options where no score was worked out, or day 0 itself is in question."""

    def __init__(self, model: Model, found: Assessment) -> None:
        self.model, self.found = model, found
        self.recorded = found.inputs | found.narrowed | found.later_inputs
        self._scopes = scopes_of(model)
        self._options: dict[str, list[Option]] = {}
        self._changes: dict[str, list[Option]] = {}
        self._values: dict[str, Values] = {}
        self._what_if = self._prepared()
        self.tiers: Names = self._what_if.tiers if self._what_if else ()
        """Every tier that is still possible, if the model applies."""
        self._weights = self._weighed(self._what_if) if self._what_if and found.tier else {}

    def _prepared(self) -> Hypothetical | None:
        model, found, recorded = self.model, self.found, self.recorded
        if found.status == "not-applicable" or found.model_version != model.version:
            return None
        if found.missing and {*found.missing} & {*model.definition.anchor.date_concepts()}:
            return None
        self._values = {
            name: _as_scored(scope, recorded.get(name)) for name, scope in self._scopes.items()
        }
        try:
            what_if = model.evaluator.what_if(self._values, recorded)
        except Uncovered:
            return None
        # An assessment that an earlier release stored may not hold all that its score saw.
        return what_if if found.tier is None or what_if.tiers == (found.tier,) else None

    @property
    def scores(self) -> tuple[float, ...]:
        """The score, or the two ends of its range, which an incomplete assessment has too."""
        found = self.found
        if found.score is not None:
            return (found.score,)
        if found.tier or not self._what_if:
            return found.score_range or ()
        return self.model.evaluator.evaluate(self._values, self.recorded).score_range or ()

    def options(self, name: str) -> list[Option]:
        """All that an input could be, split by the tiers that follow."""
        if name not in self._options:
            scope = self._scopes.get(name)
            if not (scope and self._what_if) or self._is_implied(scope):
                return []
            self._options[name] = self._by_level(scope) if scope.levels else self._by_number(scope)
        return self._options[name]

    def changes(self, name: str) -> list[Option]:
        """The options of a recorded input that would change a settled tier, or unsettle it."""
        if name not in self._changes:
            options = self.options(name) if self._may_turn(name) else []
            self._changes[name] = [o for o in options if o.tiers and o.tiers != self.tiers]
        return self._changes[name]

    def _may_turn(self, name: str) -> bool:
        if not (self._what_if and name in self._weights):
            return False
        scope = self._scopes[name]
        return bool(scope.followers) or self._what_if.may_turn(name, scope.when_missing)

    def deciding(self) -> Iterator[str]:
        """The recorded inputs that decide a settled tier, the weightiest first."""
        return filter(self.changes, self._weights)

    def weightiest(self) -> list[str]:
        """The recorded inputs that a settled tier rests on, whether or not one alone decides it."""
        if not self._what_if:
            drivers = sorted(self.found.drivers, key=lambda driver: -abs(driver.effect))
            names = [*self.found.rule, *(name for driver in drivers for name in driver.inputs)]
            known = self.found.inputs.keys() & self._scopes.keys()
            return [name for name in dict.fromkeys(names) if name in known]
        least = max(self._weights.values(), default=0) * _SHARE_THAT_COUNTS
        return [name for name, weight in self._weights.items() if weight > least]

    def is_idle(self, name: str) -> bool:
        """Whether it is a recorded input of a settled tier, and no value of it changes that."""
        is_tried = name in self._weights and not self._is_implied(self._scopes[name])
        return is_tried and not self.changes(name)

    def tiers_if_typical(self) -> Names:
        """Those of a patient whose inputs all have their `typical` values."""
        if not self._what_if or self.model.stages:
            return ()
        return self._tiers_if({name: scope.typical for name, scope in self._scopes.items()})

    def could_turn_on(self, names: Collection[str]) -> bool:
        """Whether the tier could differ if all of these inputs had other values at once."""
        if not (self._what_if and self.found.tier and self._scopes.keys() >= set(names)):
            return True
        return self._tiers_if({n: self._scopes[n].when_missing for n in names}) != self.tiers

    def _is_implied(self, scope: Scope) -> bool:
        """Whether another input's answer leaves it no choice, as a mother's sex has none."""
        follows = scope.source.follows
        leading = follows and self.found.inputs.get(follows.input)
        return bool(follows and leading and level(leading) in follows.values)

    def _tiers_if(self, changes: Changes) -> Names:
        assert self._what_if
        try:
            return self._what_if.tiers_if(changes)
        except Uncovered:
            return ()

    def _by_level(self, scope: Scope) -> list[Option]:
        by_tiers: dict[Names, Values] = {}
        now = self._values[scope.name] if scope.name in self.recorded else None
        for answer in scope.levels:
            changes: dict[str, Values] = {scope.name: (answer,)}
            for follower, implied in scope.followers.items():
                if answer in implied:
                    changes[follower] = (implied[str(answer)],)
            is_as_now = len(changes) == 1 and (answer,) == now
            tiers = self.tiers if is_as_now else self._tiers_if(changes)
            by_tiers[tiers] = (*by_tiers.get(tiers, ()), answer)
        return [Option(values, tiers) for tiers, values in by_tiers.items()]

    def _by_number(self, scope: Scope) -> list[Option]:
        """Stretches that lie wholly outside the study's range are left out."""
        assert self._what_if
        numbers, stretches = scope.numbers, list[tuple[float, float, Names]]()
        turns = self._what_if.turning_points(scope.name, numbers)
        for start, end in pairwise([0, *turns, len(numbers)]):
            low, tiers = numbers[start], self._tiers_if({scope.name: (numbers[start],)})
            if stretches and stretches[-1][2] == tiers:
                low = stretches.pop()[0]
            stretches.append((low, numbers[end - 1], tiers))
        return [
            Option((scope.shown(low, high),), tiers)
            for low, high, tiers in stretches
            if scope.was_studied(low, high)
        ]

    def _weighed(self, what_if: Hypothetical) -> dict[str, float]:
        """How much each recorded input holds the tier where it is, from the most down.

        A category counts for all that another answer could move the sum. The far end of a number's
        range is seldom seen, so a number counts only for how far it is from its typical value.
        Otherwise an ordinary dose with a wide range would come first.
        """
        weights = []
        for name, scope in self._scopes.items():
            if name in self.recorded:
                weight = what_if.reach(name, scope.levels or scope.typical)
                if name in what_if.factors:
                    weight += _IN_THE_RULE * (name in self.found.rule)
                    weight += _ABNORMAL * (self._values[name] != scope.typical)
                weights.append((name, weight))
        return dict(sorted(weights, key=itemgetter(1), reverse=True))


def _as_scored(scope: Scope, value: InputValue | None) -> Values:
    if value is None:
        return scope.when_missing
    if value.scored_as:
        return value.scored_as
    known = level(value)
    if isinstance(known, str):
        return (known,)
    return scope.when_missing if known is None or scope.source.over_upper_limit else (float(known),)

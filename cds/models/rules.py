"""The evaluator for a table of rules over categories.

Rules need not be monotonic, so the tiers that unknown inputs allow are found by enumeration.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import product
from math import prod
from typing import cast

from cds.core.values import Values, between
from cds.models.definition import Input
from cds.models.formulas import Rules, bands_of
from cds.models.linear import Linear
from cds.models.scores import typicals
from cds.models.verdict import Slot, Verdict

MAX_PROFILES = 20_000


def factors_of(formula: Rules) -> list[str]:
    return list(dict.fromkeys(name for rule in formula.rules for name in rule.when))


class RuleTable:
    def __init__(
        self,
        formula: Rules,
        inputs: Mapping[str, Input],
        levels: Mapping[str, Sequence[str]],
        tiers: Sequence[str],
    ) -> None:
        self._formula = formula
        self._typical = typicals(inputs)
        self._rank = {tier: position for position, tier in enumerate(tiers)}
        self._factors = factors_of(formula)
        self._index = formula.index and Linear(formula.index, self._typical)
        used = {*self._factors, *(self._index.inputs if self._index else ())}
        self.slots = [Slot(name, name) for name in inputs if name in used]
        if prod(len(levels[name]) for name in self._factors) > MAX_PROFILES:
            raise ValueError(f"the rules span more than {MAX_PROFILES:,} combinations")
        profiles = product(*(levels[name] for name in self._factors))
        self._tiers = {profile: self._first_match(profile) for profile in profiles}

    def _first_match(self, profile: tuple[str, ...]) -> str:
        levels = dict(zip(self._factors, profile, strict=True))
        matches = (rule.tier for rule in self._formula.rules if rule.when.items() <= levels.items())
        return next(matches, self._formula.otherwise)

    def _possible(self, options: Mapping[str, Sequence[str]]) -> set[str]:
        return {
            self._tiers[profile] for profile in product(*map(options.__getitem__, self._factors))
        }

    def _influence(self, options: Mapping[str, Sequence[str]]) -> dict[str, float]:
        """For each open factor, the share of profiles in which it alone changes the tier."""
        profiles = list(product(*map(options.__getitem__, self._factors)))
        influence = {}
        for i, name in enumerate(self._factors):
            if len(options[name]) > 1:
                rests = len(profiles) // len(options[name])
                outcomes = {(p[:i], p[i + 1 :], self._tiers[p]) for p in profiles}
                influence[name] = (len(outcomes) - rests) / len(profiles)
        return influence

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        verdict = Verdict(None, [slot.name for slot in self.slots])
        options = cast(dict[str, Sequence[str]], dict(values))
        index, total = self._formula.index, self._index and self._index.evaluate(values)
        if index and total:
            options[index.id] = bands_of(between(total.low, total.high), index.bands)
            verdict.score_range = total.low, total.high
            verdict.drivers = total.drivers()
        tiers = self._possible(options)
        if len(tiers) > 1:
            influence = self._influence(options)
            if index and total and (weight := influence.pop(index.id, 0)):
                width = total.high - total.low
                influence |= {name: weight * x / width for name, x in total.influence.items()}
            verdict.influence = influence
            return verdict

        verdict.tier = tier = tiers.pop()
        known = {name: options[name][0] for name in self._factors if len(options[name]) == 1}
        fired = (r.when for r in self._formula.rules if r.when.items() <= known.items())
        verdict.rule = next(fired, {})
        for name, level in known.items():
            typical = self._typical.get(name)
            if isinstance(typical, str) and typical != level:
                others = self._possible(options | {name: (typical,)})
                if max(map(self._rank.__getitem__, others)) > self._rank[tier]:
                    verdict.worse_if_typical.append(name)
        return verdict

"""`kind = "rules"`: the tier is that of the first rule in a table that fits the patient.

A *factor* is a category that a rule asks about: an input's answer or band, or the band of the
table's `index`, which is a formula. A *profile* gives every factor one value. Rules need not be
monotonic (one more abnormal result can lower the tier), so when inputs are missing, the possible
tiers are found by trying every profile that is left.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, TypeAlias, cast

from pydantic import Field

from cds.core.markdown import blocks, table
from cds.core.toml_files import Strict
from cds.core.values import Values, between, is_exact
from cds.models.mistakes import unknown
from cds.models.phrases import inline
from cds.models.scores.bands import Band, bands_in_full, bands_of, score_figure
from cds.models.scores.base import FitMethod, Scale, Score, score_sentence
from cds.models.scores.linear import Linear, Total
from cds.models.scores.terms import HOW_TO_SUM, Formula
from cds.models.scores.verdict import Evaluator, Slot, Verdict
from cds.models.scores.what_if import BandedSum, Changes, Hypothetical, Names
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model

MAX_PROFILES = 20_000

_Options: TypeAlias = dict[str, Sequence[str]]
"""The values that each factor could have."""


class RuleIndex(Formula):
    """A formula whose band the rules can ask for, under its `id`."""

    id: str
    label: str


class Rule(Strict):
    tier: str
    when: dict[str, str]


class Rules(Score):
    kind: Literal["rules"]
    index: RuleIndex | None = None
    rules: Annotated[list[Rule], Field(min_length=1)]
    otherwise: str

    shows_input_bands: ClassVar[bool] = True

    def formulas(self) -> Sequence[Formula]:
        return [self.index] if self.index else []

    def evaluator(self, model: "Model") -> Evaluator:
        return _RulesEvaluator(self, model)

    def factors(self) -> list[str]:
        return list(dict.fromkeys(name for rule in self.rules for name in rule.when))

    def factor_levels(self, definition: "Definition", terminology: Terminology) -> _Options:
        """Every value that each input, and the index, can have."""
        levels: _Options = dict(definition.levels(terminology))
        if self.index:
            levels[self.index.id] = [band.name for band in self.index.bands]
        return levels

    def first_fit(self, known: Mapping[str, str]) -> Rule | None:
        return next((rule for rule in self.rules if rule.when.items() <= known.items()), None)

    def tier_names(self) -> list[str]:
        return [self.otherwise, *(rule.tier for rule in self.rules)]

    def mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        yield from super().mistakes(definition, terminology)
        if self.index and self.index.id in definition.inputs:
            yield f"score.index.id: '{self.index.id}' is already an input"
        levels = self.factor_levels(definition, terminology)
        yield from unknown("score.rules", "input", self.factors(), levels)
        for rule in self.rules:
            for name, level in rule.when.items():
                yield from unknown(f"score.rules, {name}", "band or answer", [level], levels[name])

    def score_line(
        self, model: "Model", scores: Sequence[float], stage: str | None, in_brief: bool
    ) -> str:
        if self.index is None:
            return ""
        bands, remark = self.index.bands, model.definition.evidence.scale
        return score_sentence(self.index.label, score_figure(scores, 2, bands), remark, bands)

    def conditions(self, model: "Model", rule: Mapping[str, str]) -> list[str]:
        return [f"{self._label(model, name)}: {level}" for name, level in rule.items()]

    def _label(self, model: "Model", factor: str) -> str:
        return self.index.label if self.index and factor == self.index.id else model.label(factor)

    def page_section(self, model: "Model") -> str:
        parts = []
        if index := self.index:
            parts = [
                HOW_TO_SUM,
                index.term_table(model),
                f"The score is `sum`, and the rules call its band `{index.id}`.",
                f"Bands: {bands_in_full(index.bands)}.",
            ]
        rows = []
        for rule in self.rules:
            when = ", ".join(f"`{name}` {level}" for name, level in rule.when.items())
            rows.append((rule.tier, when or "always"))
        return blocks(
            *parts,
            "The first rule that fits gives the tier.",
            table(("Tier", "When"), [*rows, (self.otherwise, "none of these")]),
        )

    def score_bands(self, stage: str | None) -> Sequence[Band]:
        return self.index.bands if self.index else ()

    def tier_bands(self, stage: str | None) -> Sequence[Band]:
        return ()

    def scale(self, definition: "Definition", stage: str | None) -> Scale:
        return "tier-rank"

    def usual_method(self) -> FitMethod:
        return "l2" if self.index else "clustering"

    def why_not_calibrate(self, model_id: str) -> str | None:
        return (
            f"{model_id} gives its tiers by rules, so it has no intercept or slope to calibrate. "
            "`cds validate` shows each tier's local outcomes, and `cds fit` derives a new model."
        )


def _index_of(total: float) -> float:
    """Points often land on a limit, and 0.1 + 0.2 must not count as above 0.3."""
    return round(total, 9)


class _RulesEvaluator:
    def __init__(self, score: Rules, model: "Model") -> None:
        self._score = score
        self._model = model
        self._rank = {tier: position for position, tier in enumerate(model.definition.tiers)}
        self._factors = score.factors()
        index = score.index
        self._linear = (
            Linear(index.terms, model.inputs, intercept=index.intercept) if index else None
        )
        self._sums = []
        if index and self._linear:
            self._sums = [BandedSum([(self._linear, 1)], index.bands, _index_of)]
        used = {*self._factors, *(index.term_inputs() if index else ())}
        self.slots = [Slot(name, name) for name in model.inputs if name in used]
        levels = score.factor_levels(model.definition, model.terminology)
        if prod(len(levels[name]) for name in self._factors) > MAX_PROFILES:
            raise ValueError(f"the rules span more than {MAX_PROFILES:,} combinations")
        self._tiers = {profile: self._tier(profile) for profile in self._profiles(levels)}

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        verdict = Verdict(None, [slot.name for slot in self.slots])
        options = cast(_Options, dict(values))
        index = self._score.index
        total = self._linear.evaluate(values) if self._linear else None
        if index and total:
            scores = between(_index_of(total.low), _index_of(total.high))
            options[index.id] = bands_of(scores, index.bands)
            verdict.score_range = total.low, total.high
            verdict.drivers = total.drivers()
        tiers = self._possible_tiers(options)
        if len(tiers) > 1:
            verdict.influence = self._influence(options, total)
            return verdict

        verdict.tier = tiers.pop()
        known = {name: options[name][0] for name in self._factors if len(options[name]) == 1}
        if rule := self._score.first_fit(known):
            verdict.rule = rule.when
        if names := self._worse_if_typical(verdict.tier, known, options, recorded):
            labels = " or ".join(inline(self._model.label(name)) for name in names)
            is_certain = all(is_exact(values[name]) for name in verdict.slots)
            verdict.notes = [
                f"The rules are not monotonic: with normal {labels}, this patient "
                f"{'would' if is_certain else 'could'} be {self._model.top_tier} risk."
            ]
        return verdict

    def what_if(self, values: Mapping[str, Values], recorded: Collection[str]) -> Hypothetical:
        index = self._score.index

        def decide(bands: Sequence[Names], changes: Changes) -> Names:
            options = cast(_Options, {**values, **changes})
            if index:
                options[index.id] = bands[0]
            return tuple(sorted(self._possible_tiers(options), key=self._rank.__getitem__))

        return Hypothetical(self._sums, values, decide, self._factors)

    def _profiles(self, options: _Options) -> Iterator[tuple[str, ...]]:
        return product(*map(options.__getitem__, self._factors))

    def _tier(self, profile: tuple[str, ...]) -> str:
        rule = self._score.first_fit(dict(zip(self._factors, profile, strict=True)))
        return rule.tier if rule else self._score.otherwise

    def _possible_tiers(self, options: _Options) -> set[str]:
        return {self._tiers[profile] for profile in self._profiles(options)}

    def _influence(self, options: _Options, total: Total | None) -> dict[str, float]:
        """For each unknown factor, the share of profiles in which it alone changes the tier.

        The index's share is divided among its inputs, by how far each can move its `total`.
        """
        profiles = list(self._profiles(options))
        influence = {}
        for i, name in enumerate(self._factors):
            if len(options[name]) > 1:
                # With no influence, each setting of the other factors would give just one tier.
                settings = len(profiles) // len(options[name])
                results = {(p[:i], p[i + 1 :], self._tiers[p]) for p in profiles}
                influence[name] = (len(results) - settings) / len(profiles)
        index = self._score.index
        if index and total and (share := influence.pop(index.id, 0)):
            width = total.high - total.low
            influence |= {name: share * x / width for name, x in total.influence.items()}
        return influence

    def _worse_if_typical(
        self, tier: str, known: Mapping[str, str], options: _Options, recorded: Collection[str]
    ) -> list[str]:
        """The abnormal inputs whose normal value could give a higher tier."""
        inputs, found = self._model.inputs, []
        for name, level in known.items():
            typical = inputs[name].typical if name in inputs else None
            if isinstance(typical, str) and typical != level and name in recorded:
                others = self._possible_tiers(options | {name: (typical,)})
                if max(map(self._rank.__getitem__, others)) > self._rank[tier]:
                    found.append(name)
        return found

"""`kind = "sum"`: the tier is a band of a plain sum, such as points or a prognostic index.

A Cox model can add its `baseline`, which turns the sum into the risk of the outcome by the
evidence's `horizon`. That risk is then the score, and the bands are limits on it.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from cds.core.markdown import blocks
from cds.core.toml_files import Strict
from cds.core.values import Values
from cds.models.scores.bands import bands_in_full, limits_of, score_figure, settled_band
from cds.models.scores.base import Axis, Scale, Score, percent_range, score_sentence
from cds.models.scores.linear import Linear
from cds.models.scores.logistic import LARGEST_EXPONENT
from cds.models.scores.terms import HOW_TO_SUM, Formula, in_full
from cds.models.scores.verdict import Evaluator, Slot, Verdict
from cds.models.scores.what_if import BandedSum, Hypothetical
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model

_DAYS_IN_A_YEAR = 365.25


class BaselineSurvival(Strict):
    """The share who are free of the outcome at the horizon, of those whose sum is `center`."""

    survival: Annotated[float, Field(gt=0, lt=1)]
    center: Annotated[float, Field(allow_inf_nan=False)] = 0

    def risk(self, total: float) -> float:
        hazard_ratio = math.exp(min(total - self.center, LARGEST_EXPONENT))
        return 1 - math.pow(self.survival, hazard_ratio)


class Sum(Formula, Score):
    kind: Literal["sum"]
    baseline: BaselineSurvival | None = None

    def formulas(self) -> Sequence[Formula]:
        return [self]

    def evaluator(self, model: "Model") -> Evaluator:
        return _SumEvaluator(self, model)

    def mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        yield from super().mistakes(definition, terminology)
        yield from self.misordered_tiers(definition)
        if self.baseline is None:
            return
        if definition.evidence.horizon is None:
            yield "score.baseline: it needs `evidence.horizon`, the day that its survival is for"
        if not all(0 < limit < 1 for limit in limits_of(self.bands)):
            yield "score.bands: with a `baseline` they are limits on a risk, so between 0 and 1"

    def score_line(
        self, model: "Model", scores: Sequence[float], stage: str | None, in_brief: bool
    ) -> str:
        if self.baseline:
            name, decimals = f"Risk {_by_horizon(model)}", 2 if in_brief else 4
        else:
            name, decimals = "Score", 0 if all(score % 1 == 0 for score in scores) else 2
        figure = score_figure(scores, decimals, self.bands)
        return score_sentence(name, figure, model.definition.evidence.scale, self.bands)

    def meaning(self, model: "Model", tier: str, scores: Sequence[float], stage: str | None) -> str:
        if self.baseline:
            return f"{percent_range(scores)} {_by_horizon(model)}"
        return super().meaning(model, tier, scores, stage)

    def page_section(self, model: "Model") -> str:
        working = "The score is `sum`."
        if baseline := self.baseline:
            sign = "-" if baseline.center >= 0 else "+"
            exponent = f"exp(sum {sign} {in_full(abs(baseline.center))})"
            working = (
                f"The score is the risk {_by_horizon(model)}: "
                f"`1 - {in_full(baseline.survival)} ^ {exponent}`."
            )
        bands = f"Bands: {bands_in_full(self.bands)}."
        return blocks(HOW_TO_SUM, self.term_table(model), working, bands)

    def axis(self) -> Axis:
        return "zero-to-one" if self.baseline else "linear"

    def scale(self, definition: "Definition", stage: str | None) -> Scale:
        return "probability" if self.baseline else "index"


def _by_horizon(model: "Model") -> str:
    """`within 5 years` for a horizon of 1,826 days, and `within 90 days` for one of 90."""
    days = model.definition.evidence.horizon or 0
    years = round(days / _DAYS_IN_A_YEAR)
    if abs(days - years * _DAYS_IN_A_YEAR) < 1:
        return "within a year" if years == 1 else f"within {years} years"
    return "within a day" if days == 1 else f"within {days:,} days"


class _SumEvaluator:
    def __init__(self, score: Sum, model: "Model") -> None:
        self._score = score
        self._linear = Linear(score.terms, model.inputs, intercept=score.intercept)
        self.slots = [Slot(name, name) for name in self._linear.inputs]
        self._sum = BandedSum([(self._linear, 1)], score.bands, self._score_of)

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        total = self._linear.evaluate(values)
        # Risk rises with the sum, so the ends of the sum's range give the ends of the risk's.
        low, high = self._score_of(total.low), self._score_of(total.high)
        tier = settled_band(low, high, self._score.bands)
        return Verdict(tier, self._linear.inputs, (low, high), total.influence, total.drivers())

    def what_if(self, values: Mapping[str, Values], recorded: Collection[str]) -> Hypothetical:
        return Hypothetical([self._sum], values)

    def _score_of(self, total: float) -> float:
        if baseline := self._score.baseline:
            return baseline.risk(total)
        # Points often land on a limit, and 0.1 + 0.2 must not count as above 0.3.
        return round(total, 9)

"""`kind = "odds"`: the tier is a band of the patient's odds, relative to a typical patient's.

It suits a paper that prints odds ratios but no intercept, since the intercept cancels out. The
typical patient has every input's `typical` value, and scores 1.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from cds.core.markdown import blocks, table
from cds.core.values import Values
from cds.models.scores.bands import bands_in_full, score_figure, settled_band
from cds.models.scores.base import Axis, FitMethod, Recalibration, Scale, Score, score_sentence
from cds.models.scores.linear import Linear
from cds.models.scores.logistic import LARGEST_EXPONENT, Logistic, too_many_tiers
from cds.models.scores.terms import Formula, Term, in_full
from cds.models.scores.verdict import Evaluator, Slot, Verdict
from cds.models.scores.what_if import BandedSum, Hypothetical

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model


class Odds(Formula, Score):
    kind: Literal["odds"]

    def formulas(self) -> Sequence[Formula]:
        return [self]

    def evaluator(self, model: "Model") -> Evaluator:
        return _OddsEvaluator(self, model)

    def why_not_site_scaled(self) -> str | None:
        return None

    def score_line(
        self, model: "Model", scores: Sequence[float], stage: str | None, in_brief: bool
    ) -> str:
        figure = score_figure(scores, 2, self.bands)
        return score_sentence("Score", figure, model.definition.evidence.scale, self.bands)

    def page_section(self, model: "Model") -> str:
        rows = [
            (term.label(model), _odds_ratio(term), term.coding(), _typical(model, term))
            for term in self.terms
        ]
        return blocks(
            "The score is the odds relative to a typical patient. For each term, code both "
            "patients' values and take `ratio ^ (coded - typical)`. Multiply these together.",
            table(("Term", "Odds ratio", "Coding", "Typical value"), rows),
            f"Bands: {bands_in_full(self.bands)}.",
        )

    def axis(self) -> Axis:
        return "logarithmic"

    def scale(self, definition: "Definition", stage: str | None) -> Scale:
        return "relative-odds"

    def usual_method(self) -> FitMethod:
        return "elastic-net"

    def why_not_calibrate(self, model_id: str) -> str | None:
        return too_many_tiers(self, model_id)

    def calibrated(
        self, definition: "Definition", found: Mapping[str | None, Recalibration]
    ) -> dict[str, Any]:
        """Local outcomes supply the intercept that the paper lacks, so it becomes logistic."""
        typical_sum = Linear(self.terms, definition.inputs, intercept=self.intercept).typical_sum
        intercept = round(self.intercept - typical_sum, 10)
        score = Logistic(kind="logistic", intercept=intercept, terms=self.terms, bands=self.bands)
        outcome = definition.evidence.outcome or "the outcome"
        return score.calibrated(definition, found) | {
            # Relative odds were not firm only because no outcomes stood behind their cut-off.
            "firm": True,
            "use": f"Gives a locally calibrated probability of {outcome}.",
        }


def _odds_ratio(term: Term) -> str:
    return in_full(term.odds_ratio) if term.odds_ratio else f"exp({in_full(term.weight)})"


def _typical(model: "Model", term: Term) -> str:
    values = (model.inputs[name].typical or 0 for name in term.inputs)
    return " with ".join(f"`{x}`" if isinstance(x, str) else in_full(x) for x in values)


class _OddsEvaluator:
    def __init__(self, score: Odds, model: "Model") -> None:
        self._bands = score.bands
        self._linear = Linear(score.terms, model.inputs, intercept=score.intercept)
        self.slots = [Slot(name, name) for name in self._linear.inputs]
        self._sum = BandedSum([(self._linear, 1)], score.bands, self._odds)

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        total = self._linear.evaluate(values)
        low, high = self._odds(total.low), self._odds(total.high)
        tier = settled_band(low, high, self._bands)
        return Verdict(tier, self._linear.inputs, (low, high), total.influence, total.drivers())

    def what_if(self, values: Mapping[str, Values], recorded: Collection[str]) -> Hypothetical:
        return Hypothetical([self._sum], values)

    def _odds(self, total: float) -> float:
        # The typical patient must come out at exactly 1, whatever the order of the additions.
        return math.exp(min(round(total - self._linear.typical_sum, 12), LARGEST_EXPONENT))

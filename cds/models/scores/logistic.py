"""`kind = "logistic"`: the tier is a band of the logistic function of one formula's sum.

The sum is also called the *logit*. `LogitScore` holds what this kind shares with the staged kind,
each of whose stages is a logistic formula.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from cds.core.markdown import blocks
from cds.core.toml_files import Strict
from cds.core.values import Values
from cds.models.scores.bands import bands_in_full, score_figure, settled_band
from cds.models.scores.base import (
    Axis,
    Calibration,
    Recalibration,
    Scale,
    Score,
    percent_range,
    score_sentence,
)
from cds.models.scores.linear import Linear
from cds.models.scores.terms import HOW_TO_SUM, Formula, in_full
from cds.models.scores.verdict import Evaluator, Slot, Verdict
from cds.models.scores.what_if import BandedSum, Hypothetical

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model

# `math.exp` overflows a little above this.
LARGEST_EXPONENT = 700


def logistic(logit: float, calibration: Calibration | None = None) -> float:
    if calibration:
        logit = calibration.intercept + calibration.slope * logit
    return 1 / (1 + math.exp(min(-logit, LARGEST_EXPONENT)))


def logistic_in_words(calibration: Calibration | None) -> str:
    """How a sum becomes the score, for a model's page."""
    if calibration is None:
        return "The score is `1 / (1 + exp(-sum))`."
    logit = f"{in_full(calibration.intercept)} + {in_full(calibration.slope)} * sum"
    return (
        f"The score is a local probability: `1 / (1 + exp(-({logit})))`. It rests on "
        f"{calibration.patients:,} patients, of whom {calibration.events:,} had the outcome."
    )


def too_many_tiers(score: Score, model_id: str) -> str | None:
    """Why a score that has a logit still cannot be calibrated, if it cannot."""
    if any(len(formula.bands) != 2 for formula in score.formulas()):
        return f"{model_id} has more than two tiers, and calibration sets one threshold"
    return None


class LogitScore(Score):
    """A score between 0 and 1, which a site's calibration turns into a local probability."""

    def score_line(
        self, model: "Model", scores: Sequence[float], stage: str | None, in_brief: bool
    ) -> str:
        bands = self.score_bands(stage)
        figure = score_figure(self._as_banded(scores), 2 if in_brief else 4, bands)
        if local := self.calibration_of(stage):
            basis = f"from {local.patients:,} patients, of whom {local.events:,} had the outcome"
            return score_sentence("Local probability", figure, basis, bands)
        return score_sentence("Score", figure, model.definition.evidence.scale, bands)

    def _as_banded(self, scores: Sequence[float]) -> Sequence[float]:
        return scores

    def meaning(self, model: "Model", tier: str, scores: Sequence[float], stage: str | None) -> str:
        if local := self.calibration_of(stage):
            chance = percent_range(scores)
            return f"{chance} probability, based on {local.patients:,} local patients"
        return model.stages[stage].meaning[tier] if stage else model.definition.tiers[tier].meaning

    def axis(self) -> Axis:
        return "zero-to-one"

    def scale(self, definition: "Definition", stage: str | None) -> Scale:
        is_probability = self.calibration_of(stage) or not definition.evidence.scale
        return "probability" if is_probability else "logistic-score"

    def why_not_calibrate(self, model_id: str) -> str | None:
        return too_many_tiers(self, model_id)


class Borderline(Strict):
    """Another reading of the paper, which moves every logit by `shift`."""

    shift: float
    note: str
    """What the card says when that reading could give another tier."""


class Logistic(Formula, LogitScore):
    kind: Literal["logistic"]
    calibration: Calibration | None = None
    decimals: int | None = None
    """How many decimals the score is rounded to before it is banded."""
    borderline: Borderline | None = None

    def formulas(self) -> Sequence[Formula]:
        return [self]

    def evaluator(self, model: "Model") -> Evaluator:
        return _LogisticEvaluator(self, model)

    def borderline_notes(self) -> Sequence[str]:
        return [self.borderline.note] if self.borderline else ()

    def why_not_site_scaled(self) -> str | None:
        if self.calibration:
            return "a calibrated score cannot change with the site's settings"
        return None

    def _as_banded(self, scores: Sequence[float]) -> Sequence[float]:
        """A score that is rounded before it is banded is shown as it was banded."""
        return [round(score, self.decimals) for score in scores] if self.decimals else scores

    def page_section(self, model: "Model") -> str:
        working = logistic_in_words(self.calibration)
        if self.decimals:
            working += f" It is rounded to {self.decimals} decimals for its band."
        bands = f"Bands: {bands_in_full(self.bands)}."
        return blocks(HOW_TO_SUM, self.term_table(model), working, bands)

    def calibration_of(self, stage: str | None) -> Calibration | None:
        return self.calibration

    def calibrated(
        self, definition: "Definition", found: Mapping[str | None, Recalibration]
    ) -> dict[str, Any]:
        local = found[None]
        # Rounding and a borderline belong to the paper's threshold, so both go with it.
        score = Logistic(
            kind="logistic",
            intercept=self.intercept,
            terms=self.terms,
            bands=local.bands,
            calibration=local.calibration,
        )
        tiers = {
            name: tier.model_copy(update={"meaning": local.meaning.get(name, "")})
            for name, tier in definition.tiers.items()
        }
        return {"score": score, "tiers": tiers, "examples": []}


class _LogisticEvaluator:
    def __init__(self, score: Logistic, model: "Model") -> None:
        self._score = score
        self._linear = Linear(score.terms, model.inputs, intercept=score.intercept)
        self.slots = [Slot(name, name) for name in self._linear.inputs]
        self._sum = BandedSum([(self._linear, 1)], score.bands, self._as_banded)

    def evaluate(self, values: Mapping[str, Values], recorded: Collection[str]) -> Verdict:
        total = self._linear.evaluate(values)
        scores = self._scores(total.low, total.high)
        tier = self._tier(total.low, total.high)
        verdict = Verdict(tier, self._linear.inputs, scores, total.influence, total.drivers())
        other = self._score.borderline
        if tier and other and self._tier(total.low + other.shift, total.high + other.shift) != tier:
            verdict.borderline, verdict.leading_notes = True, [other.note]
        return verdict

    def what_if(self, values: Mapping[str, Values], recorded: Collection[str]) -> Hypothetical:
        return Hypothetical([self._sum], values)

    def _scores(self, low: float, high: float) -> tuple[float, float]:
        calibration = self._score.calibration
        return logistic(low, calibration), logistic(high, calibration)

    def _as_banded(self, logit: float) -> float:
        score, decimals = logistic(logit, self._score.calibration), self._score.decimals
        return round(score, decimals) if decimals else score

    def _tier(self, low: float, high: float) -> str | None:
        return settled_band(self._as_banded(low), self._as_banded(high), self._score.bands)

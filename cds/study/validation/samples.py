"""The arrays of scores, tiers and outcomes that every figure is worked out from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from cds.models.model import Model
from cds.models.scores.base import Scale
from cds.study.cohort.members import Cohort, Member

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

FEWEST_EVENTS = 20
"""Nothing is concluded unless this many patients had the outcome, and this many did not."""
AMPLE_EVENTS = 100
"""With fewer than this on either side of the outcome, the figures are called imprecise."""
# Assessments give six decimals, so a score can be rounded to 0 or 1, whose logits are infinite.
_HALF_A_DIGIT = 5e-7


def rarer(outcomes: Array) -> int:
    """Counts the patients who had the outcome or those who did not, whichever are fewer.

    This number, and not the size of the cohort, limits what can be learnt.
    """
    events = int(outcomes.sum())
    return min(events, len(outcomes) - events)


@dataclass(frozen=True, slots=True)
class Sample:
    """Some patients, and arrays that have an element for each of them."""

    patients: Sequence[Member]
    scale: Scale
    scores: Array
    tiers: Array
    outcomes: Array

    def where(self, chosen: Array) -> "Sample":
        patients = [patient for patient, keep in zip(self.patients, chosen, strict=True) if keep]
        arrays = self.scores[chosen], self.tiers[chosen], self.outcomes[chosen]
        return Sample(patients, self.scale, *arrays)

    @property
    def events(self) -> int:
        return int(self.outcomes.sum())

    @property
    def rarer(self) -> int:
        return rarer(self.outcomes)

    @property
    def logits(self) -> Array:
        if self.scale == "relative-odds":
            return np.asarray(np.log(np.maximum(self.scores, _HALF_A_DIGIT)))
        return np.asarray(logit(np.clip(self.scores, _HALF_A_DIGIT, 1 - _HALF_A_DIGIT)))


def sample_of(cohort: Cohort, stage: str | None = None) -> Sample:
    """Takes the scored patients or, given a stage, all who have every input up to that stage."""
    definition = cohort.model.definition
    scale, ranks = definition.score.scale(definition, stage), list(definition.tiers)
    rows: list[tuple[Member, float | None, str | None]]
    if stage:
        rows = [
            (patient, result.score_range[0], result.tier)
            for patient in cohort.patients
            for result in patient.assessment.course
            if result.stage == stage and _is_complete(cohort.model, patient, stage)
        ]
    else:
        rows = [(p, p.assessment.score, p.assessment.tier) for p in cohort.scored]
    scores = [ranks.index(str(t)) if scale == "tier-rank" else score for _, score, t in rows]
    return Sample(
        [patient for patient, _, _ in rows],
        scale,
        np.array(scores, dtype=float),
        np.array([tier for _, _, tier in rows], dtype=str),
        np.array([patient.outcome for patient, _, _ in rows], dtype=bool),
    )


def _is_complete(model: Model, patient: Member, stage: str) -> bool:
    """Whether the patient has every input of this stage and of those before it.

    Looking at the score's range would not do: near 0 or 1, both its ends round to one number.
    """
    stages = list(model.stages)
    needed = (None, *stages[: stages.index(stage) + 1])
    slots = (slot for slot in model.evaluator.slots if slot.stage in needed)
    return all(slot.name in patient.assessment.inputs for slot in slots)

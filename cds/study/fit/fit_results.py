"""What a fit found. The structs are written out as `metrics.json`.

A *held-out* figure is of patients whom the fit that scored them had not seen. An *apparent* figure
is of the final fit on its own patients, which flatters it.
"""

from dataclasses import dataclass, field

from msgspec import Struct

from cds.models.definition import Definition
from cds.study.fit.design import Design
from cds.study.fit.resampling import Resampling
from cds.study.validation.discrimination import Estimate
from cds.study.validation.samples import Floats, Sample
from cds.study.validation.survival import Survival


class CandidateFit(Struct, frozen=True, omit_defaults=True):
    label: str
    inputs: list[str]
    selected: bool
    frequency: float
    """The share of the cross-validation's fits that used it."""
    coefficient: float | None = None
    coding: str | None = None


class HeldOutFigures(Struct):
    """Each figure is the mean over the repeats of the cross-validation."""

    auc: Estimate
    sensitivity: float
    specificity: float
    outcome_rate: dict[str, float]
    """The share of each tier who had the outcome."""
    brier: float | None


class StageFit(Struct, frozen=True, omit_defaults=True):
    id: str | None
    label: str
    n: int
    events: int
    starting_auc: float | None = None
    """The starting model's AUC on the same patients."""
    held_out: HeldOutFigures | None = None
    apparent_auc: float | None = None
    optimism_corrected_auc: float | None = None
    intercept: float | None = None
    previous: float | None = None
    penalty: float | None = None
    threshold: float | None = None
    is_probability: bool = False
    """Whether cards show the score as a probability."""
    columns: list[CandidateFit] = []
    unused: str | None = None
    """Why the definition does not have this stage."""


class RuleFit(Struct):
    tier: str
    when: dict[str, str]
    n: int


class ClusterFit(Struct):
    auc: Estimate
    """The AUC of held-out patients' tiers, as the mean over the repeats."""
    held_out: Survival
    """Survival by tier, in the repeat that has the median C-index."""
    apparent_c_index: float | None
    starting_c_index: float | None
    agreement: float
    """How often a held-out patient got the tier that the final rules give."""
    columns: list[CandidateFit]
    rules: list[RuleFit]
    profiles: int
    """How many combinations the selected inputs have."""
    profiles_seen: int


@dataclass(frozen=True)
class Fit:
    design: Design
    plan: Resampling
    method: str
    """The method, in words."""
    scores: Floats
    """The final fit's own answers, by stage and patient. Each is a score, or a tier's rank."""
    held_out: dict[int, Sample]
    """For each stage, the median repeat of the cross-validation, which the report plots."""
    stages: list[StageFit] = field(default_factory=list)
    clusters: ClusterFit | None = None
    definition: Definition | None = None
    refusal: str | None = None
    """Why there is no definition."""
    cautions: list[str] = field(default_factory=list)

"""Every figure of a validation, as `metrics.json` has it."""

from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from cds.models.scores.bands import Band
from cds.models.scores.base import Scale
from cds.study.cohort.members import Cohort, Member
from cds.study.validation.agreement import Agreement, Decisions, agreement, decisions
from cds.study.validation.discrimination import (
    Confusion,
    Estimate,
    Rate,
    area,
    confusion,
    rates_by_tier,
    share,
)
from cds.study.validation.samples import FEWEST_EVENTS, Sample, sample_of
from cds.study.validation.survival import Survival, survival

_AGES = [
    Band(name="under 18", below=18),
    Band(name="18 to 39", below=40),
    Band(name="40 to 59", below=60),
    Band(name="60 or over"),
]


class Accuracy(Struct):
    """How well a group of patients was sorted. A patient in the top tier counts as a positive."""

    n: int
    auc: float | None
    auc_interval: tuple[float, float] | None
    events: int
    too_few_events: bool
    sensitivity: Estimate | None
    specificity: Estimate | None
    positive_predictive_value: Estimate | None
    negative_predictive_value: Estimate | None
    confusion: Confusion


class Performance(Accuracy):
    """All that is said of one score: the model's own, or one stage's."""

    scale: Scale
    tiers: dict[str, Rate]
    by_sex: dict[str, Accuracy]
    by_age: dict[str, Accuracy]
    calibration: Agreement | None
    decision_curve: Decisions | None


class Validation(Performance):
    """The whole cohort's performance, each stage's, and an account of who was not scored."""

    model: str
    model_version: str
    mappings_version: str
    stages: dict[str, Performance]
    bounded: dict[str, Rate]
    incomplete: Rate
    survival: Survival | None
    """A staged model is judged by its first stage, because only survivors reach a later one."""
    patients: int
    not_scored: list[dict[str, str | int]]
    repeated_rows: int
    warnings: list[str]


def _accuracy(sample: Sample, top_tier: str) -> Accuracy:
    flagged, outcomes, auc = sample.tiers == top_tier, sample.outcomes, area(sample)
    return Accuracy(
        len(outcomes),
        auc.value if auc else None,
        auc.interval if auc else None,
        sample.events,
        sample.rarer < FEWEST_EVENTS,
        sensitivity=share(flagged[outcomes]),
        specificity=share(~flagged[~outcomes]),
        positive_predictive_value=share(outcomes[flagged]),
        negative_predictive_value=share(~outcomes[~flagged]),
        confusion=confusion(flagged, outcomes),
    )


def _age_group(patient: Member) -> str | None:
    if patient.age is None:
        return None
    return next(band.name for band in _AGES if band.reaches(patient.age))


def _performance(sample: Sample, tiers: list[str]) -> dict[str, Any]:
    """Returns the fields of a `Performance`, which a `Validation` has too."""

    def split(labels: list[str | None], order: list[str]) -> dict[str, Accuracy]:
        named = np.array([label or "unknown" for label in labels], dtype=str)
        present = [name for name in (*order, "unknown") if name in named]
        return {name: _accuracy(sample.where(named == name), tiers[-1]) for name in present}

    return msgspec.structs.asdict(_accuracy(sample, tiers[-1])) | {
        "scale": sample.scale,
        "tiers": rates_by_tier(sample.tiers, sample.outcomes, tiers),
        "by_sex": split([patient.sex for patient in sample.patients], ["female", "male"]),
        "by_age": split(list(map(_age_group, sample.patients)), [band.name for band in _AGES]),
        "calibration": agreement(sample),
        "decision_curve": decisions(sample, tiers[-1]),
    }


def measure(cohort: Cohort) -> Validation:
    model, tiers = cohort.model, list(cohort.model.definition.tiers)
    others = [patient for patient in cohort.patients if patient.assessment.status != "scored"]
    unscored = rates_by_tier(
        np.array([patient.assessment.tier or "" for patient in others], dtype=str),
        np.array([patient.outcome for patient in others], dtype=bool),
        [*tiers, ""],
    )
    at_baseline = sample_of(cohort, next(iter(model.stages), None))
    return Validation(
        **_performance(sample_of(cohort), tiers),
        model=model.id,
        model_version=model.version,
        mappings_version=model.terminology.version,
        stages={s: Performance(**_performance(sample_of(cohort, s), tiers)) for s in model.stages},
        incomplete=unscored.pop(""),
        bounded=unscored,
        survival=survival(at_baseline, tiers, model.definition.evidence.horizon),
        patients=len(cohort.scored) + len(cohort.exclusions),
        not_scored=[
            {"kind": kind, "reason": reason, "patients": count}
            for (kind, reason), count in cohort.reasons().most_common()
        ],
        repeated_rows=cohort.repeats,
        warnings=[*cohort.warnings, *cohort.cautions()],
    )

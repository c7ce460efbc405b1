"""Refits a model's intercept, slope and threshold, and rewrites what its cards claim.

A *site-scaled* input is one that the model measures in standard deviations from a site's own mean.
Calibration takes those figures from the cohort and writes them into the definition, because the new
intercept and slope hold only for them.
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, TypeAlias

from scipy.special import expit

from cds.core.errors import UserError
from cds.core.markdown import listed
from cds.exports.progress import Progress
from cds.models.definition import Definition, Evidence, Figures
from cds.models.loader import bind_model
from cds.models.model import Model
from cds.models.scores.bands import Band
from cds.models.scores.base import Calibration, Recalibration
from cds.models.site_settings import bind, scaled_inputs
from cds.site import Site
from cds.study.cohort.members import Cohort, load_cohort
from cds.study.validation.agreement import calibration_line
from cds.study.validation.discrimination import balanced_threshold
from cds.study.validation.samples import AMPLE_EVENTS, FEWEST_EVENTS, Sample, sample_of

_Scales: TypeAlias = dict[str, tuple[float, float]]
"""The mean and the standard deviation of each site-scaled input."""

_PUBLISHED = (
    "This definition is calibrated locally. What follows about tiers, cut-offs and probabilities "
    "describes the model as published."
)


def check_calibratable(model: Model) -> None:
    if why_not := model.definition.score.why_not_calibrate(model.id):
        raise UserError(why_not)


def calibrate(
    cohort: Cohort, threshold: float | None, details: Sequence[str] = ()
) -> tuple[Definition, list[str]]:
    """Returns the new definition, and sentences that say what changed.

    With no `threshold`, it takes the one that balances sensitivity and specificity. `details` are
    further sentences for the model's page.
    """
    model, definition = cohort.model, cohort.model.definition
    stages: list[str | None] = [*model.stages] if model.stages else [None]
    updates: dict[str | None, Recalibration] = {}
    remarks = []
    for stage in stages:
        sample = sample_of(cohort, stage)
        place = f"Stage {stage}" if stage else model.id
        if sample.rarer >= FEWEST_EVENTS:
            updates[stage], remark = _recalibration(model, stage, sample, threshold)
            remarks.append(f"{place}: {remark}")
        else:
            remarks.append(
                f"{place}: not calibrated, with too few events. {sample.events:,} of "
                f"{len(sample.patients):,} scored patients had the outcome, and it takes "
                f"{FEWEST_EVENTS} with it and {FEWEST_EVENTS} without."
            )
    if not updates:
        raise UserError("\n".join(remarks))
    changes = definition.score.calibrated(definition, updates)
    changes["version"] = f"{definition.version.removesuffix('-local')}-local"
    changes["evidence"] = _evidence(model, updates, [*remarks, *details])
    return definition.model_copy(update=changes), remarks


def _recalibration(
    model: Model, stage: str | None, sample: Sample, threshold: float | None
) -> tuple[Recalibration, str]:
    """Calibrates the score or one of its stages, and words what was found."""
    place = f"stage {stage}" if stage else model.id
    line = calibration_line(sample)
    if not line:
        raise UserError(
            f"{place}: no slope fits, as the scores are all equal or split the outcomes perfectly. "
            "Check that no input was recorded after the outcome."
        )
    intercept, slope = line
    if round(slope.value, 6) <= 0:
        raise UserError(
            f"{place}: the slope is {slope.value:.2f}, so a higher score does not mean a higher "
            "risk here, and calibration cannot mend that. Check that outcome 1 means the event."
        )
    # A model that was calibrated before gave these scores through that line, so the two combine.
    before = model.calibration(stage)
    shift, factor = (before.intercept, before.slope) if before else (0, 1)
    calibration = Calibration(
        patients=len(sample.patients),
        events=sample.events,
        intercept=round(intercept.value + slope.value * shift, 6),
        slope=round(slope.value * factor, 6),
    )
    risks = expit(intercept.value + slope.value * sample.logits)
    limit = threshold or balanced_threshold(sample.outcomes, risks)
    low, high = (band.name for band in model.definition.score.tier_bands(stage))
    sides = {low: sample.outcomes[risks < limit], high: sample.outcomes[risks >= limit]}
    if empty := [tier for tier, outcomes in sides.items() if not len(outcomes)]:
        raise UserError(
            f"{place}: a threshold of {limit:g} leaves the {empty[0]} tier empty; the local "
            f"probabilities run from {risks.min():.3f} to {risks.max():.3f}"
        )
    meaning = {
        tier: f"{side.mean():.0%} of the {len(side):,} local patients in this tier had the outcome"
        for tier, side in sides.items()
    }
    remark = (
        f"intercept {calibration.intercept:.3f} and slope {calibration.slope:.3f}, from "
        f"{calibration.patients:,} patients, of whom {calibration.events:,} had the outcome. The "
        f"{high} tier starts at a probability of {limit:g}; in these same patients its sensitivity "
        f"is {sides[high].sum() / sample.events:.0%} and its specificity "
        f"{(~sides[low]).sum() / (~sample.outcomes).sum():.0%}."
    )
    if slope.interval and slope.interval[0] <= 0:
        remark += " The slope's interval includes 0: the score may tell nothing here."
    elif sample.rarer < AMPLE_EVENTS:
        remark += f" With fewer than {AMPLE_EVENTS} on one side of the outcome, this is imprecise."
    bands = [Band(name=low, below=limit), Band(name=high)]
    return Recalibration(calibration, bands, meaning), remark


def _evidence(
    model: Model, updates: dict[str | None, Recalibration], remarks: list[str]
) -> Evidence:
    """Puts the local results first, and marks what the paper said as being about the old model."""
    evidence = model.definition.evidence
    if model.stages:
        local = {
            stage.label: updates[name].calibration if name in updates else stage.calibration
            for name, stage in model.stages.items()
        }
        done = [f"{label} ({c.patients:,} patients)" for label, c in local.items() if c]
        rest = "" if all(local.values()) else " Other stages, and their figures, are the paper's."
        line = f"Calibrated here for {', '.join(done)}.{rest}"
    else:
        line = f"Calibrated here on {updates[None].calibration.patients:,} patients."
    # The order of the scores is unchanged, so only figures that rest on nothing else still hold.
    ranking = {"cohort", "stage", "patients", "auc", "auc_interval", "c_index"}
    changes: dict[str, Any] = {
        "line": f"{line} {evidence.calibrated_line}".strip(),
        "scale": evidence.scale if model.stages else "",
        "figures": [Figures(**found.model_dump(include=ranking)) for found in evidence.figures],
    }
    for key in ("details", "limits", "departures"):
        texts = getattr(evidence, key)
        published = texts[texts.index(_PUBLISHED) + 1 :] if _PUBLISHED in texts else texts
        changes[key] = [_PUBLISHED, *published] if published else []
    changes["details"] = [*remarks, *changes["details"]]
    return evidence.model_copy(update=changes)


def scaled_cohort(
    site: Site, model: Model, path: Path, outcomes: Path, progress: Progress
) -> tuple[Cohort, list[str]]:
    """Loads the cohort under a model whose site-scaled inputs are fixed or left out.

    It also returns sentences that say which of the two was done.
    """
    names = scaled_inputs(model.unbound)
    if not names:
        return load_cohort(site, model, path, outcomes, progress), []
    # A site-scaled input is read only once it has a mean and a deviation, and any will do for that.
    provisional = _fixed(model, path, dict.fromkeys(names, (1.0, 1.0)))
    scales, remarks = _local_scales(
        load_cohort(site, provisional, path, outcomes, progress), names, path
    )
    if model.definition.inputs.keys() >= set(names):
        remarks.append(f"Remove the means and SDs under [site.{model.id}] when serving this file.")
    return load_cohort(site, _fixed(model, path, scales), path, outcomes, progress), remarks


def _local_scales(cohort: Cohort, names: list[str], path: Path) -> tuple[_Scales, list[str]]:
    """Returns no scales if using these inputs would cost more than half of the patients."""
    others = cohort.model.scored - set(names)
    usable = [patient for patient in cohort.patients if others <= patient.values.keys()]
    complete = [patient for patient in usable if patient.values.keys() >= set(names)]
    if len(complete) < max(len(usable) / 2, 2):
        return {}, [
            f"Only {len(complete):,} of {len(usable):,} patients have all of {listed(names)}. "
            "That is under half, so the calibrated model leaves them out."
        ]
    scales, remarks = {}, []
    for name in names:
        values = [float(patient.values[name]) for patient in complete]
        if len(set(values)) == 1:
            raise UserError(f"{path}: every patient has the same {name}, so it has no scale")
        mean, sd = scales[name] = float(f"{fmean(values):.6g}"), float(f"{stdev(values):.6g}")
        label = cohort.model.label(name)
        remarks.append(f"{label}: mean {mean:g} and SD {sd:g} in {len(complete):,} local patients.")
    return scales, remarks


def _fixed(model: Model, path: Path, scales: _Scales) -> Model:
    """Returns the model with these scales written in. With none, it loses its site-scaled terms."""
    settings = {f"{name}-mean": mean for name, (mean, _) in scales.items()}
    settings |= {f"{name}-sd": sd for name, (_, sd) in scales.items()}
    bound = bind(model.unbound, settings)
    terms = [term.model_copy(update={"site_scaled": False}) for term in bound.score.all_terms()]
    left_out = [n for n in model.unbound.inputs if n not in bound.inputs]
    labels = listed([model.label(name) for name in left_out]) if left_out else ""
    changes = {
        "score": bound.score.with_terms(terms),
        "examples": [],
        "exclusions": model.definition.exclusions,
        "unscaled_note": f"Not used, as the calibration lacked them: {labels}." if labels else None,
    }
    return bind_model(path, bound.model_copy(update=changes), model.terminology, {})

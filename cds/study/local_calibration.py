"""Refits a model's intercept, slope and threshold, and rewrites what its cards claim."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

from scipy.special import expit

from cds.core.errors import UserError
from cds.core.markdown import listed
from cds.models.definition import Definition, Evidence, Figures
from cds.models.formulas import Band, Calibration, Logistic, Odds, Rules, Staged
from cds.models.linear import Linear
from cds.models.loader import bind_model
from cds.models.model import Model, formulas_of
from cds.models.scores import typicals
from cds.models.site import bind, scaled_inputs
from cds.site import Site
from cds.study.cohort.members import Cohort, load_cohort
from cds.study.validation.agreement import calibration_line
from cds.study.validation.discrimination import balanced_threshold
from cds.study.validation.samples import AMPLE_EVENTS, FEWEST_EVENTS, Sample, sample_of

_PUBLISHED = (
    "This definition is calibrated locally. What follows about tiers, cut-offs and probabilities "
    "describes the model as published."
)


class _Update(NamedTuple):
    calibration: Calibration
    bands: list[Band]
    meaning: dict[str, str]
    remark: str


def check_calibratable(model: Model) -> None:
    if isinstance(model.definition.score, Rules):
        raise UserError(
            f"{model.id} gives its tiers by rules, so it has no intercept or slope to calibrate. "
            "`cds validate` shows each tier's local outcomes, and `cds fit` derives a new model."
        )
    if any(len(formula.bands) != 2 for formula in formulas_of(model.definition)):
        raise UserError(f"{model.id} has more than two tiers, and calibration sets one threshold")


def calibrate(
    cohort: Cohort, threshold: float | None, details: Sequence[str] = ()
) -> tuple[Definition, list[str]]:
    """The new definition, and what changed. With no `threshold`, the g-mean chooses one."""
    model, definition = cohort.model, cohort.model.definition
    stages: list[str | None] = [*model.stages] if model.stages else [None]
    updates: dict[str | None, _Update] = {}
    remarks = []
    for stage in stages:
        sample = sample_of(cohort, stage)
        place = f"Stage {stage}" if stage else model.id
        if sample.rarer >= FEWEST_EVENTS:
            updates[stage] = _update(model, stage, sample, threshold)
            remarks.append(f"{place}: {updates[stage].remark}")
        else:
            remarks.append(
                f"{place}: not calibrated, with too few events. {sample.events:,} of "
                f"{len(sample.patients):,} scored patients had the outcome, and it takes "
                f"{FEWEST_EVENTS} with it and {FEWEST_EVENTS} without."
            )
    if not updates:
        raise UserError("\n".join(remarks))
    changes = _staged(definition, updates) if model.stages else _single(definition, updates[None])
    changes["version"] = f"{definition.version.removesuffix('-local')}-local"
    changes["evidence"] = _evidence(model, updates, [*remarks, *details])
    return definition.model_copy(update=changes), remarks


def _update(model: Model, stage: str | None, sample: Sample, threshold: float | None) -> _Update:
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
    formula = model.stages[stage] if stage else formulas_of(model.definition)[0]
    low, high = (band.name for band in formula.bands)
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
    return _Update(calibration, [Band(name=low, below=limit), Band(name=high)], meaning, remark)


def _single(definition: Definition, update: _Update) -> dict[str, Any]:
    score = definition.score
    assert isinstance(score, Logistic | Odds)
    intercept, changes = score.intercept, dict[str, Any]()
    if isinstance(score, Odds):
        outcome = definition.evidence.outcome or "the outcome"
        # Relative odds are not firm only for want of a cut-off that rests on outcomes.
        changes = {"firm": True, "use": f"Gives a locally calibrated probability of {outcome}."}
        intercept = round(intercept - Linear(score, typicals(definition.inputs)).typical_sum, 10)
    # Rounding and a borderline belong to the paper's threshold, so both go with it.
    formula = Logistic(
        kind="logistic",
        intercept=intercept,
        terms=score.terms,
        bands=update.bands,
        calibration=update.calibration,
    )
    tiers = {
        name: tier.model_copy(update={"meaning": update.meaning.get(name, "")})
        for name, tier in definition.tiers.items()
    }
    return changes | {"score": formula, "tiers": tiers}


def _staged(definition: Definition, updates: dict[str | None, _Update]) -> dict[str, Any]:
    assert isinstance(definition.score, Staged)
    stages = [
        stage.model_copy(
            update={"calibration": new.calibration, "bands": new.bands, "meaning": new.meaning}
        )
        if (new := updates.get(stage.id))
        else stage
        for stage in definition.score.stages
    ]
    return {"score": definition.score.model_copy(update={"stages": stages})}


def _evidence(model: Model, updates: dict[str | None, _Update], remarks: list[str]) -> Evidence:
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


def scaled_cohort(site: Site, model: Model, path: Path, outcomes: Path) -> tuple[Cohort, list[str]]:
    """The cohort under a model that no setting can rescale, and what was decided."""
    names = scaled_inputs(model.unbound)
    if not names:
        return load_cohort(site, model, path, outcomes), []
    # Any figures will do to make these inputs, so that their values are read.
    probe = _fixed(model, path, dict.fromkeys(names, (1.0, 1.0)))
    others = probe.scored - set(names)
    patients = load_cohort(site, probe, path, outcomes).patients
    usable = [patient for patient in patients if others <= patient.values.keys()]
    complete = [patient for patient in usable if patient.values.keys() >= set(names)]
    figures = {}
    if len(complete) >= max(len(usable) / 2, 2):
        for name in names:
            values = [float(patient.values[name]) for patient in complete]
            if len(set(values)) == 1:
                raise UserError(f"{path}: every patient has the same {name}, so it has no scale")
            figures[name] = float(f"{fmean(values):.6g}"), float(f"{stdev(values):.6g}")
        remarks = [
            f"{probe.label(name)}: mean {mean:g} and SD {sd:g} in {len(complete):,} local patients."
            for name, (mean, sd) in figures.items()
        ]
    else:
        remarks = [
            f"Only {len(complete):,} of {len(usable):,} patients have all of {listed(names)}. "
            "That is under half, so the calibrated model leaves them out."
        ]
    if model.definition.inputs.keys() >= set(names):
        remarks.append(f"Remove the means and SDs under [site.{model.id}] when serving this file.")
    return load_cohort(site, _fixed(model, path, figures), path, outcomes), remarks


def _fixed(model: Model, path: Path, figures: Mapping[str, tuple[float, float]]) -> Model:
    """The model with these means and deviations written in or, with none, without their terms."""
    settings = {f"{name}-mean": mean for name, (mean, _) in figures.items()}
    settings |= {f"{name}-sd": sd for name, (_, sd) in figures.items()}
    bound = bind(model.unbound, settings)
    assert isinstance(bound.score, Logistic | Odds)
    terms = [term.model_copy(update={"site_scaled": False}) for term in bound.score.terms]
    left_out = [n for n in model.unbound.inputs if n not in bound.inputs]
    labels = listed([model.label(name) for name in left_out]) if left_out else ""
    changes = {
        "score": bound.score.model_copy(update={"terms": terms}),
        "exclusions": model.definition.exclusions,
        "unscaled_note": f"Not used, as the calibration lacked them: {labels}." if labels else None,
    }
    return bind_model(path, bound.model_copy(update=changes), model.terminology, {})

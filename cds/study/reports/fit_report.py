"""The report of a fit, its `metrics.json`, and its summary for a terminal.

The report is one page that needs no other file and names no patient.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import logit

from cds.study.fit.cluster_fit import TIERS
from cds.study.fit.fit_results import Fit
from cds.study.fit.level_wording import level_text
from cds.study.reports.canvas import TwoWidths
from cds.study.reports.nomogram import nomogram
from cds.study.reports.nomogram_drawing import nomogram_plot
from cds.study.reports.plots import calibration_plot, contribution_plot, incidence_plot
from cds.study.reports.report_files import write_definition, write_report
from cds.study.reports.report_text import figure, render_report
from cds.study.validation.agreement import agreement
from cds.study.validation.survival import curves

# Scores are kept this far from 0 and 1, whose logits are infinite.
_MARGIN = 1e-12


def _metrics(fit: Fit) -> dict[str, Any]:
    """`auc` is the held-out AUC of the first stage, which is the only one that everyone has."""
    design, plan = fit.design, fit.plan
    resampling = {"seed": plan.seed, "folds": plan.folds, "repeats": plan.repeats}
    if design.model.stages:
        resampling["bootstraps"] = plan.bootstraps
    first = fit.clusters or fit.stages[0].held_out
    assert first
    reasons = Counter(exclusion.reason for exclusion in design.left_out)
    return {
        "model": design.model.id,
        "method": fit.method,
        "resampling": resampling,
        "n": len(design.patients),
        "events": int(design.matrix.y.sum()),
        "auc": first.auc.value,
        "auc_interval": first.auc.interval,
        "refusal": fit.refusal,
        "firm": bool(fit.definition and fit.definition.firm),
        "left_out": dict(reasons.most_common()),
        "warnings": [*fit.cautions, *design.warnings],
        "stages": fit.stages,
        "clusters": fit.clusters,
    }


def write_fit(fit: Fit, out: Path) -> Path:
    """Writes the fit's files. Returns where the definition is or, if refused, would have been."""
    model, metrics = fit.design.model, _metrics(fit)
    # A folder given to `--models` may hold nothing but definitions.
    path = out / "models" / f"{model.id}.toml"
    html = _html(fit, metrics)
    if fit.definition:
        write_definition(fit.definition, path, model.terminology)
    write_report(out, metrics, html, fit.design.left_out)
    return path


def summary(fit: Fit) -> Iterator[str]:
    metrics = _metrics(fit)
    yield (
        f"Used {metrics['n']:,} patients, of whom {metrics['events']:,} had the outcome, and left "
        f"out {len(fit.design.left_out):,}. Method: {fit.method}."
    )
    yield from (f"{count:>8,}  {reason}" for reason, count in metrics["left_out"].items())
    for stage in fit.stages:
        if stage.held_out:
            subject = "Held-out AUC"
            if stage.label:
                subject = f"{stage.label.capitalize()} ({stage.n:,} patients): held-out AUC"
            before = f"; starting model {stage.starting_auc:.2f}" if stage.starting_auc else ""
            yield f"{subject} {figure(stage.held_out.auc)}{before}."
    if fit.clusters:
        yield f"Held-out C-index {figure(fit.clusters.held_out.c_index)}."
    yield from metrics["warnings"]


def _stage_images(fit: Fit, stage: int) -> dict[str, object]:
    """Draws only a stage that is in the definition, because a nomogram invites people to use it."""
    design, found = fit.design, fit.stages[stage]
    if found.unused or found.intercept is None or not found.threshold:
        return {}
    rows = design.matrix.reaching(stage)
    used = [i for i, column in enumerate(found.columns) if column.selected]
    weights = [(design.candidates[stage][i], found.columns[i].coefficient or 0) for i in used]
    effects = design.matrix.columns[stage][rows][:, used] * [weight for _, weight in weights]
    by_label: dict[str, Any] = {}
    for (candidate, _), effect in zip(weights, effects.T, strict=True):
        by_label[candidate.name] = by_label.get(candidate.name, 0) + effect
    previous = None
    if found.previous:
        before = logit(np.clip(fit.scores[stage - 1, rows], _MARGIN, 1 - _MARGIN))
        previous, by_label["The stage before"] = (found.previous, before), found.previous * before
    chart = nomogram(found.intercept, weights, design.reaching(stage), previous)
    contributions = list(by_label), np.column_stack(list(by_label.values())), design.matrix.y[rows]
    images: dict[str, object] = {
        "rulers": chart.rulers,
        "nomogram": TwoWidths.of(
            partial(nomogram_plot, chart, found.threshold, found.is_probability)
        ),
        "contributions": TwoWidths.of(partial(contribution_plot, *contributions)),
    }
    if agrees := agreement(sample := fit.held_out[stage]):
        images["calibration"] = calibration_plot(agrees, sample.scale)
    return images


def _html(fit: Fit, metrics: Mapping[str, Any]) -> str:
    model, incidence = fit.design.model, None
    if fit.clusters:
        by_tier = curves(fit.held_out[0], TIERS)
        incidence = TwoWidths.of(partial(incidence_plot, by_tier, model.definition.anchor.label))
    return render_report(
        "fit.html",
        title=fit.definition.title if fit.definition else model.definition.title,
        model=model,
        fit=fit,
        metrics=metrics,
        images=[_stage_images(fit, stage) for stage in range(len(fit.stages))],
        incidence=incidence,
        level_text=partial(level_text, model),
    )

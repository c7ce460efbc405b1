"""The report of a validation: one page that needs no other file and names no patient."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cds.models.definition import Figures
from cds.models.scores.bands import band_starts
from cds.study.cohort.members import KIND_TITLES, Cohort
from cds.study.reports import plots
from cds.study.reports.canvas import TwoWidths
from cds.study.reports.report_files import write_report
from cds.study.reports.report_text import render_report
from cds.study.validation.performance import Performance, Validation
from cds.study.validation.samples import AMPLE_EVENTS, FEWEST_EVENTS, sample_of
from cds.study.validation.survival import curves


@dataclass(frozen=True, slots=True)
class _ScoreSection:
    """The part of the page that is about one score: the whole model's, or one stage's."""

    label: str | None
    found: Performance
    paper: list[Figures]
    threshold: str
    shortage: str | None
    conclusions: list[str]
    images: dict[str, str]


def write_validation(cohort: Cohort, metrics: Validation, source: str, out: Path) -> None:
    """`source` is a sentence for the page that says which data was used, and as of when."""
    write_report(out, metrics, _html(cohort, metrics, source), cohort.exclusions)


def _section(cohort: Cohort, found: Performance, stage: str | None) -> _ScoreSection:
    model, top = cohort.model, cohort.model.top_tier
    bands = model.definition.score.tier_bands(stage)
    paper = [figures for figures in model.definition.evidence.figures if figures.stage == stage]
    images = {}
    if found.auc is not None:
        images["roc"] = plots.roc_plot(sample_of(cohort, stage), found, top)
    if found.calibration:
        images["calibration"] = plots.calibration_plot(found.calibration, found.scale)
    if found.decision_curve:
        images["decisions"] = plots.decision_plot(found.decision_curve, top)
    return _ScoreSection(
        model.stages[stage].label if stage else None,
        found,
        paper,
        band_starts(bands) if bands else "",
        shortage(found),
        list(_conclusions(found, paper, top)),
        images,
    )


def _html(cohort: Cohort, metrics: Validation, source: str) -> str:
    model = cohort.model
    incidence = None
    if metrics.survival:
        baseline = sample_of(cohort, next(iter(model.stages), None))
        by_tier = curves(baseline, list(model.definition.tiers))
        incidence = TwoWidths.of(
            partial(plots.incidence_plot, by_tier, model.definition.anchor.label)
        )
    return render_report(
        "validation.html",
        model=model,
        evidence=model.definition.evidence,
        metrics=metrics,
        source=source,
        is_table=cohort.is_table,
        is_local=any(map(model.calibration, [None, *model.stages])),
        overall=_section(cohort, metrics, None),
        stages=[_section(cohort, found, stage) for stage, found in metrics.stages.items()],
        incidence=incidence,
        kinds=KIND_TITLES,
    )


def shortage(found: Performance) -> str | None:
    """Says that there are too few events to conclude anything, if that is so."""
    if not found.too_few_events:
        return None
    return (
        f"There are too few events to conclude anything: of {found.n:,} scored patients, "
        f"{found.events:,} had the outcome and {found.n - found.events:,} did not. "
        f"At least {FEWEST_EVENTS} of each are needed."
    )


def _conclusions(found: Performance, paper: Sequence[Figures], top_tier: str) -> Iterator[str]:
    """Yields what the figures come to, in sentences that claim no more than they show."""
    if found.too_few_events:
        return
    yield _ranking(found, next((figures.auc for figures in paper if figures.auc), None))
    cells = found.confusion
    flagged = cells.true_positive + cells.false_positive
    yield (
        f"The {top_tier} tier held {flagged / found.n:.0%} of the patients. It caught "
        f"{cells.true_positive:,} of the {found.events:,} who had the outcome and missed "
        f"{cells.false_negative:,}, with {cells.false_positive:,} false alarms."
    )
    yield from _agreement(found)
    if min(found.events, found.n - found.events) < AMPLE_EVENTS:
        yield (
            f"With fewer than {AMPLE_EVENTS} patients on one side of the outcome, these figures "
            "are imprecise: go by their intervals."
        )


def _ranking(found: Performance, published: float | None) -> str:
    if found.auc_interval is None:
        return f"The AUC is {found.auc:.2f}, with no interval. Check the data before trusting it."
    low, high = found.auc_interval
    figure = f"AUC {found.auc:.2f}, 95% interval {low:.2f} to {high:.2f}"
    if low > 0.5:
        text = f"The model ranked patients better than chance ({figure})."
    elif high < 0.5:
        text = (
            f"The model ranked patients worse than chance ({figure}): check the outcome's coding."
        )
    else:
        text = f"The model was not shown to rank patients better than chance ({figure})."
    if published is None:
        return text
    side = "consistent with"
    if not low <= published <= high:
        side = "below" if high < published else "above"
    return f"{text} That is {side} the paper's {published:.2f}."


def _agreement(found: Performance) -> Iterator[str]:
    fit = found.calibration
    if fit is None or fit.mean_predicted is None:
        yield "This model gives no probability, so there is none to compare with what happened."
        return
    text = (
        f"It predicted the outcome in {fit.mean_predicted:.0%} of the patients, and "
        f"{found.events / found.n:.0%} had it"
    )
    if fit.intercept and fit.intercept.interval:
        low, high = fit.intercept.interval
        if low <= 0 <= high:
            text += ", a difference that chance can explain"
        else:
            text += f": it {'understates' if low > 0 else 'overstates'} risk here"
    yield f"{text}."
    low, high = (fit.slope and fit.slope.interval) or (1, 1)
    if fit.slope and not low <= 1 <= high:
        verdict = "too extreme" if fit.slope.value < 1 else "too close together"
        yield f"Its probabilities are {verdict} (calibration slope {fit.slope.value:.2f}, not 1)."

"""The plots in the reports. Each is returned as a `data:` URL of an SVG image."""

from collections.abc import Mapping, Sequence
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter, PercentFormatter
from sklearn.metrics import roc_curve

from cds.models.scores.base import Scale
from cds.study.reports.canvas import (
    BLUE,
    GREY,
    LETTER_POINTS,
    NARROW,
    ORANGE,
    new_axes,
    with_legend,
)
from cds.study.validation.agreement import Agreement, Decisions
from cds.study.validation.incidence import Curve
from cds.study.validation.performance import Performance
from cds.study.validation.samples import Floats, Ints, Sample

_MOST_DOTS = 300
# The lower tiers' lines differ in more than colour, for a printer that has none.
_LOWER_TIERS = [(BLUE, "--"), ("#0f766e", "-."), ("#7e22ce", ":"), (GREY, "--")]
_SCORE_NAMES = {
    "probability": "Predicted probability",
    "logistic-score": "Score (not a probability)",
    "relative-odds": "Relative odds (not a probability)",
}


def _in_percent(axes: Axes, *, x: bool) -> None:
    for axis in (axes.yaxis, axes.xaxis) if x else (axes.yaxis,):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def roc_plot(sample: Sample, found: Performance, top_tier: str) -> str:
    assert found.sensitivity
    assert found.specificity
    axes = new_axes("False alarms (1 - specificity)", "Outcomes caught (sensitivity)")
    false_alarms, caught, _ = roc_curve(sample.outcomes, sample.scores)
    axes.plot(false_alarms, caught, color=BLUE, label=f"This site, AUC {found.auc:.2f}")
    point = 1 - found.specificity.value, found.sensitivity.value
    axes.plot(*point, "o", color=ORANGE, label=f"The {top_tier} tier")
    axes.plot([0, 1], [0, 1], "--", color=GREY, label="Chance")
    _in_percent(axes, x=True)
    return with_legend(axes)


def calibration_plot(found: Agreement, scale: Scale) -> str:
    axes = new_axes(_SCORE_NAMES[scale], "Had the outcome")
    scores = [group.mean_score for group in found.groups]
    rates = [group.observed.rate for group in found.groups if group.observed.rate]
    low, high = np.array([rate.interval for rate in rates]).T
    axes.vlines(scores, low, high, color=BLUE, linewidth=1)
    label = "Patients grouped by score"
    axes.plot(scores, [rate.value for rate in rates], "o", color=BLUE, label=label)
    if scale == "probability":
        top = min(max(*scores, *high) * 1.05, 1)
        axes.plot([0, top], [0, top], "--", color=GREY, label="Perfect agreement")
    elif scale == "relative-odds":
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    _in_percent(axes, x=scale == "probability")
    return with_legend(axes)


def decision_plot(found: Decisions, top_tier: str) -> str:
    axes = new_axes("Risk at which acting is worthwhile", "Net benefit per 100 patients")
    lines = [
        (found.top_tier, ORANGE, "-.", f"Act on the {top_tier} tier"),
        (found.probability, BLUE, "-", "Act on the predicted probability"),
        (found.everyone, GREY, "--", "Act on everyone"),
    ]
    for benefit, color, style, label in lines:
        if benefit:
            axes.plot(found.thresholds, np.array(benefit) * 100, style, color=color, label=label)
    axes.axhline(0, color="black", linewidth=1, label="Act on nobody")
    most = 100 * max(found.everyone[0], found.top_tier[0], 0.01)
    axes.set(xlim=(0, 1), ylim=(-0.15 * most, 1.3 * most))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return with_legend(axes)


def incidence_plot(curves: Mapping[str, Curve], anchor: str, width: float) -> str:
    axes = new_axes(fill(f"Days from {anchor}", 36), "Had the outcome", width)
    for position, (tier, curve) in enumerate(curves.items()):
        is_top = 0 < position == len(curves) - 1
        color, style = (ORANGE, "-") if is_top else _LOWER_TIERS[position % len(_LOWER_TIERS)]
        label = tier.capitalize()
        axes.step(curve.days, curve.incidence, style, where="post", color=color, label=label)
        axes.fill_between(
            curve.days, curve.low, curve.high, step="post", color=color, alpha=0.12, linewidth=0
        )
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    _in_percent(axes, x=False)
    return with_legend(axes, columns=4 if width > NARROW else 1)


def contribution_plot(labels: Sequence[str], effects: Floats, outcomes: Ints, width: float) -> str:
    """`effects` has a row for each patient, and a column on the logit's scale for each label."""
    centred = effects - effects.mean(axis=0)
    order = np.argsort(-np.abs(centred).mean(axis=0), kind="stable")
    height = 1.1 + 0.65 * len(labels)
    axes = new_axes("Change in the logit from the average patient's", "", width, height)
    shown = np.unique(np.linspace(0, len(centred) - 1, _MOST_DOTS).astype(int))
    jitter = np.random.default_rng(0).uniform(-0.09, 0.09, (len(shown), 1))
    sides = (
        (0, 0.5, BLUE, "o", "Did not have the outcome"),
        (1, 0.78, ORANGE, "^", "Had the outcome"),
    )
    for outcome, offset, color, marker, label in sides:
        own = outcomes[shown] == outcome
        heights = np.arange(len(order)) + offset + jitter[own]
        dots = centred[shown[own]][:, order]
        axes.scatter(dots, heights, 11, color, marker=marker, alpha=0.5, linewidth=0, label=label)
    # Each label stands over its row, which leaves the whole width to the dots.
    for row, column in enumerate(order):
        axes.annotate(
            fill(labels[column], int(14 * width)),
            (0, row + 0.33),
            xycoords=axes.get_yaxis_transform(),
            fontsize=LETTER_POINTS,
            bbox={"color": "white", "pad": 0},
        )
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set(ylim=(len(order), 0), yticks=[])
    axes.locator_params(axis="x", nbins=int(1.5 * width))
    axes.spines["left"].set_visible(False)
    return with_legend(axes)

"""The plots in the reports. Each is returned as a `data:` URL of an SVG image."""

import base64
import io
from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Literal

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter, PercentFormatter
from sklearn.metrics import roc_curve

from cds.models.scores.base import Scale
from cds.study.validation.agreement import Agreement, Decisions
from cds.study.validation.performance import Performance
from cds.study.validation.samples import Floats, Ints, Sample
from cds.study.validation.incidence import Curve

BLUE, ORANGE, GREY = "#0b5cad", "#c2500a", "#6b7280"
_MOST_DOTS = 300
_SCORE_NAMES = {
    "probability": "Predicted probability",
    "logistic-score": "Score (not a probability)",
    "relative-odds": "Relative odds (not a probability)",
}


def image(axes: Axes, legend: Literal["best", "lower right", "upper left", "upper right"]) -> str:
    """Adds the legend and returns the image. The same plot always gives the same bytes."""
    axes.legend(loc=legend, fontsize="small")
    content = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "riskhooks"}):
        assert isinstance(axes.figure, Figure)
        axes.figure.savefig(content, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()


def labelled_rows(labels: Sequence[str], height: float) -> Axes:
    """Returns wide axes that have a row for each label, each `height` inches high."""
    figure = Figure(figsize=(9.0, 0.9 + height * len(labels)), layout="constrained")
    axes = figure.add_subplot()
    axes.set_yticks(range(len(labels)), [fill(label, 28) for label in labels], fontsize=9)
    axes.set_ylim(len(labels) - 0.3, -0.7)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    return axes


def _axes(x: str, y: str, width: float = 4.4) -> Axes:
    figure = Figure(figsize=(width, 3.7))
    figure.subplots_adjust(left=0.75 / width, right=1 - 0.25 / width, bottom=0.14, top=0.97)
    axes = figure.add_subplot(xlabel=x, ylabel=y)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e5e7eb")
    axes.set_axisbelow(True)
    return axes


def _in_percent(axes: Axes, *, x: bool) -> None:
    for axis in (axes.yaxis, axes.xaxis) if x else (axes.yaxis,):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))


def roc_plot(sample: Sample, found: Performance, top_tier: str) -> str:
    assert found.sensitivity
    assert found.specificity
    axes = _axes("False alarms (1 - specificity)", "Outcomes caught (sensitivity)")
    false_alarms, caught, _ = roc_curve(sample.outcomes, sample.scores)
    axes.plot(false_alarms, caught, color=BLUE, label=f"This site, AUC {found.auc:.2f}")
    point = 1 - found.specificity.value, found.sensitivity.value
    axes.plot(*point, "o", color=ORANGE, label=f"The {top_tier} tier")
    axes.plot([0, 1], [0, 1], "--", color=GREY, label="Chance")
    _in_percent(axes, x=True)
    return image(axes, "lower right")


def calibration_plot(found: Agreement, scale: Scale) -> str:
    axes = _axes(_SCORE_NAMES[scale], "Had the outcome")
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
    return image(axes, "best")


def decision_plot(found: Decisions, top_tier: str) -> str:
    axes = _axes("Risk at which acting is worthwhile", "Net benefit per 100 patients")
    lines = [
        (found.top_tier, ORANGE, "-", f"Act on the {top_tier} tier"),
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
    return image(axes, "upper right")


def incidence_plot(curves: Mapping[str, Curve], anchor: str) -> str:
    axes = _axes(f"Days from {anchor}", "Had the outcome", width=7)
    colors = [BLUE, "#0f766e", "#7e22ce", GREY]
    for position, (tier, curve) in enumerate(curves.items()):
        is_top = 0 < position == len(curves) - 1
        color = ORANGE if is_top else colors[position % len(colors)]
        axes.step(curve.days, curve.incidence, where="post", color=color, label=tier.capitalize())
        axes.fill_between(
            curve.days, curve.low, curve.high, step="post", color=color, alpha=0.12, linewidth=0
        )
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    _in_percent(axes, x=False)
    return image(axes, "upper left")


def contribution_plot(labels: Sequence[str], effects: Floats, outcomes: Ints) -> str:
    """`effects` has a row for each patient, and a column on the logit's scale for each label."""
    centred = effects - effects.mean(axis=0)
    order = np.argsort(-np.abs(centred).mean(axis=0), kind="stable")
    axes = labelled_rows([labels[column] for column in order], 0.5)
    shown = np.unique(np.linspace(0, len(centred) - 1, _MOST_DOTS).astype(int))
    jitter = np.random.default_rng(0).uniform(-0.13, 0.13, (len(shown), 1))
    sides = ((0, -0.17, BLUE, "Did not have the outcome"), (1, 0.17, ORANGE, "Had the outcome"))
    for outcome, offset, color, label in sides:
        own = outcomes[shown] == outcome
        heights = np.arange(len(order)) + offset + jitter[own]
        dots = centred[shown[own]][:, order]
        axes.scatter(dots, heights, 9, color=color, alpha=0.5, linewidth=0, label=label)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_ylim(len(order) + 0.4, -0.6)
    axes.set_xlabel("Contribution to the logit, against the average patient")
    return image(axes, "lower right")

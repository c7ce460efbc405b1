"""Chooses the method of a fit, and takes a cohort through it.

The *starting model* is the one that the user names. It supplies the population, the anchor and the
candidate inputs, and the fit learns a new score for them.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from cds.core.errors import UserError
from cds.core.markdown import listed
from cds.core.toml_files import read_toml
from cds.exports.progress import Progress, no_progress
from cds.exports.scan.executors import Map
from cds.models.model import Model
from cds.models.phrases import inline
from cds.models.site_settings import setting_names
from cds.settings import Settings
from cds.site import Site
from cds.study.cohort.members import load_cohort
from cds.study.fit.candidates import Predictor, candidates_of, dichotomies_of, with_every_input
from cds.study.fit.cluster_fit import fit_clusters
from cds.study.fit.design import design_of
from cds.study.fit.fit_results import Fit
from cds.study.fit.logistic_fit import fit_logistic
from cds.study.fit.regression import SCREENING_LEVEL, Learner, elastic_net, l2
from cds.study.fit.resampling import Resampling

_PAPER_METHODS = Path(__file__).with_name("paper_methods.toml")


@dataclass(frozen=True)
class MethodChoice:
    """What the options `--method`, `--balanced` and `--screen` come to."""

    name: str
    balanced: bool = False
    screen: bool = False

    @property
    def description(self) -> str:
        """Names a logistic method, to complete a sentence such as "It was fitted by ..."."""
        if self.name == "staged":
            return "staged logistic updating with elastic-net selection"
        if self.name == "elastic-net":
            return "logistic regression with elastic-net selection"
        balancing = "class-balanced " if self.balanced else ""
        screening = f" after screening at p < {SCREENING_LEVEL}" if self.screen else ""
        return f"{balancing}L2 logistic regression{screening}"

    @property
    def learner(self) -> Learner:
        """The regression that fits a logistic model's first stage, or its only one."""
        if self.name == "elastic-net":
            return elastic_net
        return l2(balanced=self.balanced, screened=self.screen)


def fit_cohort(
    site: Site,
    starting: Model,
    path: Path,
    outcomes: Path,
    run: Map = map,
    progress: Progress = no_progress,
) -> Fit:
    """Fits a new model to the patients at `path`, which is FHIR or a CSV of inputs."""
    settings, method = site.settings, _chosen_method(starting, site.settings)
    is_clustering = method.name == "clustering"
    own_settings = settings.site.get(starting.id, {})
    model = with_every_input(starting, own_settings)
    offered, warnings = _for_clustering(model) if is_clustering else (candidates_of(model), [])
    _check_without(settings.without, offered)

    cohort = load_cohort(site, model, path, outcomes, progress)
    progress("Fitting", 0, 0)
    cohort = replace(cohort, warnings=cohort.warnings + warnings)
    design = design_of(cohort, offered, settings.without, needs_days=is_clustering)
    plan = Resampling(
        settings.seed, settings.folds, settings.repeats, settings.bootstraps, run, progress
    )
    if is_clustering:
        fit = fit_clusters(design, starting, plan)
    else:
        fit = fit_logistic(
            design, starting, method.description, method.learner, plan, balanced=method.balanced
        )
    if fit.definition and (stale := sorted(own_settings.keys() - setting_names(fit.definition))):
        advice = f"Before serving it, remove {listed(stale)} from the settings' site.{model.id}."
        return replace(fit, cautions=[*fit.cautions, advice])
    return fit


def _default_method(model: Model) -> MethodChoice:
    of_paper = None if model.stages else read_toml(_PAPER_METHODS).get(model.id)
    return (
        MethodChoice(**of_paper)
        if of_paper
        else MethodChoice(model.definition.score.usual_method())
    )


def _chosen_method(model: Model, settings: Settings) -> MethodChoice:
    default = _default_method(model)
    name = settings.method or default.name
    if (name == "staged") != bool(model.stages):
        has = "has stages, so its method is staged" if model.stages else "has no stages to update"
        raise UserError(f"method: {model.id} {has}")
    if name != "l2":
        if settings.balanced or settings.screen:
            raise UserError(f"--balanced and --screen belong to the method l2, not to {name}")
        return MethodChoice(name)
    return MethodChoice(
        name,
        default.balanced if settings.balanced is None else settings.balanced,
        default.screen if settings.screen is None else settings.screen,
    )


def _for_clustering(model: Model) -> tuple[list[list[Predictor]], list[str]]:
    """Returns the candidates that have two categories, and a warning that names the others."""
    for candidate in candidates_of(model)[0]:
        if candidate.limits_population:
            raise UserError(
                f"method: {model.id} does not cover every combination of "
                f"{inline(candidate.label)}, and a table of rules would"
            )
    candidates, others = dichotomies_of(model)
    if len(candidates) < 2:
        raise UserError(
            f"method: clustering needs two inputs with two categories each, which {model.id} lacks"
        )
    names = "; ".join(inline(model.label(name)) for name in others)
    warnings = [f"Not used, as they are not dichotomised: {names}."] if others else []
    return [candidates], warnings


def _check_without(without: list[str], offered: list[list[Predictor]]) -> None:
    names = list(dict.fromkeys(name for stage in offered for c in stage for name in c.inputs))
    if unknown := sorted(set(without) - set(names)):
        raise UserError(f"without: '{unknown[0]}' is no candidate (there are: {', '.join(names)})")

"""Chooses the method, and takes a cohort through it."""

from dataclasses import dataclass
from pathlib import Path

from cds.advice.wording import inline
from cds.core.errors import UserError
from cds.core.markdown import listed
from cds.models.formulas import Odds, Rules, Staged
from cds.models.model import Model
from cds.models.site import setting_names
from cds.settings import Settings
from cds.site import Site
from cds.study.cohort import load_cohort
from cds.study.fit.arrays import Plan, Tracker
from cds.study.fit.candidates import Candidate, candidates_of, dichotomies_of, with_every_input
from cds.study.fit.cluster_fit import fit_clusters
from cds.study.fit.design import check_names, design_of
from cds.study.fit.logistic_fit import fit_logistic
from cds.study.fit.regression import SCREENING_LEVEL, elastic_net
from cds.study.fit.result import Fit
from cds.study.fit.stages import l2


@dataclass(frozen=True)
class Method:
    name: str
    balanced: bool = False
    screen: bool = False

    @property
    def words(self) -> str:
        if self.name == "staged":
            return "staged logistic updating with elastic-net selection"
        if self.name == "elastic-net":
            return "logistic regression with elastic-net selection"
        screening = f" after screening at p < {SCREENING_LEVEL}" if self.screen else ""
        return f"{'class-balanced ' * self.balanced}L2 logistic regression{screening}"


_OF_PAPERS = {
    "ebv-reactivation": Method("l2", balanced=True),
    "aml-relapse": Method("l2", screen=True),
    "rt-lymphopenia": Method("elastic-net"),
    "mcl-emipi": Method("clustering"),
}


def _usual(model: Model) -> Method:
    score = model.definition.score
    if isinstance(score, Staged):
        return Method("staged")
    if model.id in _OF_PAPERS:
        return _OF_PAPERS[model.id]
    if isinstance(score, Rules) and not score.index:
        return Method("clustering")
    return Method("elastic-net" if isinstance(score, Odds) else "l2")


def _method(model: Model, settings: Settings) -> Method:
    usual = _usual(model)
    name = settings.method or usual.name
    if (name == "staged") != bool(model.stages):
        has = "has stages, so its method is staged" if model.stages else "has no stages to update"
        raise UserError(f"method: {model.id} {has}")
    if name != "l2":
        if settings.balanced or settings.screen:
            raise UserError(f"--balanced and --screen belong to the method l2, not to {name}")
        return Method(name)
    return Method(
        name,
        usual.balanced if settings.balanced is None else settings.balanced,
        usual.screen if settings.screen is None else settings.screen,
    )


def fit_cohort(site: Site, starting: Model, path: Path, outcomes: Path, track: Tracker) -> Fit:
    settings, method = site.settings, _method(starting, site.settings)
    own = settings.site.get(starting.id, {})
    model, clusters = with_every_input(starting, own), method.name == "clustering"
    offered, remarks = _for_clustering(model) if clusters else (candidates_of(model), [])
    check_names(settings.without, offered)
    cohort = load_cohort(site, model, path, outcomes)
    cohort.warnings += remarks
    design = design_of(cohort, offered, settings.without, timed=clusters)
    plan = Plan(settings.seed, settings.folds, settings.repeats, settings.bootstraps, track)
    if clusters:
        fit = fit_clusters(design, starting, plan)
    else:
        penalised = l2(balanced=method.balanced, screened=method.screen)
        learner = elastic_net if method.name == "elastic-net" else penalised
        fit = fit_logistic(design, starting, method.words, learner, plan, balanced=method.balanced)
    if fit.definition and (stale := sorted(own.keys() - set(setting_names(fit.definition)))):
        advice = f"Before serving it, remove {listed(stale)} from the settings' site.{model.id}."
        fit.cautions.append(advice)
    return fit


def _for_clustering(model: Model) -> tuple[list[list[Candidate]], list[str]]:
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
    return [candidates], [f"Not used, as they are not dichotomised: {names}."] * bool(others)

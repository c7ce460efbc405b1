"""Fits, validates and judges tiers found by clustering, and writes them as a table of rules."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from lifelines.utils import concordance_index

from cds.core.errors import UserError
from cds.models.definition import Definition
from cds.models.model import Model
from cds.models.scores.rules import Rule, Rules
from cds.study.fit import soundness
from cds.study.fit.candidates import Predictor
from cds.study.fit.clustering import Grouping, TooFewProfiles, group
from cds.study.fit.design import Design
from cds.study.fit.fit_results import CandidateFit, ClusterFit, Fit, RuleFit
from cds.study.fit.local_definition import FitWording, local_definition
from cds.study.fit.resampling import Resampling, fold_fits, mean_auc, median_repeat, repeat_samples
from cds.study.validation.samples import Floats, Ints, Sample
from cds.study.validation.survival import Survival, survival

TIERS = ("low", "intermediate", "high")
_METHOD = "Ward clustering with random-forest feature elimination"
_STEADY_AGREEMENT = 0.8
_SIGNIFICANCE = 0.05
_FEW_PATIENTS = 10


def fit_clusters(design: Design, starting: Model, plan: Resampling) -> Fit:
    x, y = design.matrix.columns[0], design.matrix.y
    days = np.array([patient.days for patient in design.patients], dtype=float)
    if cause := soundness.too_few(y):
        raise UserError(f"nothing was fitted: {cause}")
    held, selections = np.zeros((plan.repeats, len(y)), dtype=np.int64), []
    try:
        grouping = group(x, days, y, len(TIERS), plan.seed)
        for (repeat, test), other in fold_fits(partial(_regroup, x, days, y, plan.seed), y, plan):
            held[repeat, test] = other.tiers(x[test])
            selections.append(other.selected)
    except TooFewProfiles:
        cause = f"the patients' inputs differ too little to form {len(TIERS)} groups"
        raise UserError(f"nothing was fitted: {cause}") from None

    final = grouping.tiers(x)
    repeats = _ranked(design, held)
    typical = median_repeat(repeats, [_survival(design, sample).c_index or 0 for sample in repeats])
    before = design.starting_scores(starting, 0)
    shares = zip(design.candidates[0], grouping.selected, np.mean(selections, axis=0), strict=True)
    found = ClusterFit(
        auc=mean_auc(repeats),
        held_out=_survival(design, typical),
        apparent_c_index=float(concordance_index(days, -final, y)),
        starting_c_index=None if before is None else float(concordance_index(days, -before, y)),
        agreement=float((held == final).mean()),
        columns=[
            CandidateFit(c.label, c.inputs, bool(used), float(share)) for c, used, share in shares
        ],
        rules=[_rule(design, tier, when) for tier, when in grouping.rules()],
        profiles=len(grouping.table),
        profiles_seen=int(grouping.seen.sum()),
    )
    scores, refusal = np.array([final], dtype=float), _refusal(found.held_out)
    fit = Fit(design, plan, _METHOD, scores, {0: typical}, clusters=found, refusal=refusal)
    if refusal:
        return fit
    doubts = _doubts(found, y)
    fit = replace(fit, cautions=list(_cautions(found, doubts)))
    return replace(fit, definition=_definition(fit, found, is_firm=not doubts))


def _regroup(x: Floats, days: Floats, y: Ints, seed: int, rows: Ints) -> Grouping:
    return group(x[rows], days[rows], y[rows], len(TIERS), seed)


def _ranked(design: Design, ranks: Ints) -> list[Sample]:
    return repeat_samples(design.patients, "tier-rank", ranks.astype(float), np.array(TIERS)[ranks])


def _survival(design: Design, sample: Sample) -> Survival:
    """Reads incidence at the starting model's horizon, unless a tier's follow-up ends sooner."""
    found, horizon = survival(sample, TIERS, None), design.model.definition.evidence.horizon
    if found and horizon and horizon < found.day:
        found = survival(sample, TIERS, horizon)
    assert found
    return found


def _rule(design: Design, tier: int, when: dict[int, int]) -> RuleFit:
    candidates, x = design.candidates[0], design.matrix.columns[0]
    return RuleFit(
        TIERS[tier],
        {candidates[i].inputs[0]: _level(candidates[i], code) for i, code in when.items()},
        int((x[:, list(when)] == list(when.values())).all(axis=1).sum()),
    )


def _level(candidate: Predictor, code: int) -> str:
    return next(name for name, own in (candidate.terms[0].codes or {}).items() if own == code)


def _risks(found: Survival) -> list[float]:
    return [tier.incidence.value for tier in found.tiers.values() if tier.incidence]


def _refusal(held_out: Survival) -> str | None:
    if held_out.log_rank_p is None or held_out.log_rank_p >= _SIGNIFICANCE:
        return "it cannot be told from chance: held-out patients survived alike in every tier"
    risks = _risks(held_out)
    if len(risks) < len(TIERS) or risks != sorted(risks):
        return "among held-out patients, the tiers' survival was not in order"
    return None


def _doubts(found: ClusterFit, y: Ints) -> list[str]:
    """Returns the reasons to think the tiers unstable. With any, no card is a warning."""
    doubts = [soundness.too_many_candidates(y, len(TIERS))]
    if found.agreement < _STEADY_AGREEMENT:
        doubts.append(
            f"The clusters are unstable: only {found.agreement:.0%} of held-out patients got the "
            "tier that the final rules give them."
        )
    for below, name in pairwise(TIERS):
        tier = found.held_out.tiers[name]
        interval = tier.hazard_ratio and tier.hazard_ratio.interval
        lowest_ratio, _ = interval or (0, 0)
        if not (tier.against == below and lowest_ratio > 1):
            doubts.append(f"The {below} and {name} tiers were not shown to differ in survival.")
    return [doubt for doubt in doubts if doubt]


def _cautions(found: ClusterFit, doubts: list[str]) -> Iterator[str]:
    if doubts:
        yield from doubts
        yield "So no card is a warning."
    if unseen := found.profiles - found.profiles_seen:
        yield (
            f"No patient had {unseen} of the {found.profiles} profiles. Each of those takes the "
            "tier of the nearest cluster."
        )
    if sparse := sum(rule.n < _FEW_PATIENTS for rule in found.rules):
        yield (
            f"Of the {len(found.rules)} rules, {sparse} rest on fewer than {_FEW_PATIENTS} "
            "patients. Have a clinician read them."
        )


def _definition(fit: Fit, found: ClusterFit, *, is_firm: bool) -> Definition:
    held, n, events = found.held_out, len(fit.design.patients), fit.design.matrix.y.sum()
    line = (
        f"Clustered from {n:,} patients here, {events:,} with the outcome (cross-validated "
        f"C-index {held.c_index:.2f}), and not validated on others."
    )
    if not is_firm:
        line += " The tiers are unstable: they need more patients."
    wording = FitWording(
        method=fit.method,
        line=line,
        meanings={
            name: f"{risk:.0%} of this tier here had the outcome by day {held.day:,.0f}"
            for name, risk in zip(TIERS, _risks(held), strict=True)
        },
        firm=is_firm,
        details=[
            f"Held out, the {name} tier had {t.n:,} patients, {t.events:,} with the outcome."
            for name, t in held.tiers.items()
        ],
        limits=fit.cautions,
    )
    rules = [Rule(tier=rule.tier, when=rule.when) for rule in found.rules]
    score = Rules(kind="rules", rules=rules, otherwise=TIERS[-1])
    return local_definition(
        fit.design, score, (name for rule in rules for name in rule.when), wording
    )

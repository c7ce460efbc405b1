"""Turns a cohort into the columns of a fit, which statisticians call the design matrix.

Nothing is imputed. A patient who lacks a candidate of the first stage is left out and counted, and
one who lacks a candidate of a later stage is used only for the stages before it.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from cds.core.errors import UserError
from cds.models.model import Model
from cds.models.site_settings import scaled_inputs
from cds.study.cohort.members import Cohort, LeftOut, Member
from cds.study.fit.candidates import Predictor
from cds.study.fit.steps import DesignMatrix
from cds.study.validation.samples import Floats, Mask

_NO_DAYS = "They have no follow-up time, which is the outcomes' column `days`."


@dataclass(frozen=True)
class Design:
    model: Model
    patients: list[Member]
    """The patients whom the fit uses, in the order of the rows of `matrix`."""
    offered: list[list[Predictor]]
    """For each stage, every candidate that the starting model has."""
    candidates: list[list[Predictor]]
    """For each stage, the candidates that have a column in `matrix`."""
    matrix: DesignMatrix
    left_out: list[LeftOut]
    warnings: list[str]

    def reaching(self, stage: int) -> list[Member]:
        """Returns the patients who have every candidate of this stage and of those before it."""
        return list(compress(self.patients, self.matrix.reaching(stage)))

    def starting_scores(self, starting: Model, stage: int) -> Floats | None:
        """Returns what the starting model says of those patients, to set beside the fit.

        That is their scores or, if it has none, the ranks of their tiers. It is None unless the
        model can score every one of them.
        """
        if starting.stages:
            stage_id = list(starting.stages)[stage]
            scores = [_stage_score(patient, stage_id) for patient in self.reaching(stage)]
        else:
            scores = [_whole_score(starting, patient) for patient in self.reaching(stage)]
        return None if None in scores else np.array(scores, dtype=float)


class _StageColumns(NamedTuple):
    """One stage's candidates, and their values with a row for each patient."""

    candidates: list[Predictor]
    values: Floats

    def keeping(self, kept: Mask) -> "_StageColumns":
        return _StageColumns(list(compress(self.candidates, kept)), self.values[:, kept])


def design_of(
    cohort: Cohort, offered: list[list[Predictor]], without: Collection[str], *, needs_days: bool
) -> Design:
    """`without` names inputs not to use. `needs_days` also requires a follow-up time.

    Candidates that too few patients have are dropped first, so that nobody is left out for
    lacking one. Candidates that do not vary are dropped last, among the patients who remain.
    """
    model = cohort.model
    covered, outside = _covered(cohort)
    _require_patients(covered, outside)
    every = [_stage_columns(covered, candidates, without) for candidates in offered]
    recorded = [stage.keeping(_is_recorded(model, stage)) for stage in every]

    lacks = [_lack(model, p, recorded[0].candidates, needs_days=needs_days) for p in covered]
    is_complete = np.array([lack is None for lack in lacks])
    patients, left_out = list(compress(covered, is_complete)), [*outside, *filter(None, lacks)]
    _require_patients(patients, left_out)
    y = np.array([patient.outcome for patient in patients], dtype=np.int64)
    matrix = DesignMatrix([stage.values[is_complete] for stage in recorded], y)
    used = _varying_columns(recorded, matrix)

    warnings = list(cohort.warnings)
    if not needs_days:  # A method that uses each patient's days allows for short follow-up.
        warnings += cohort.cautions()
    warnings += _dropped(model, every, recorded, "too few patients have it recorded")
    if len(patients) < len(cohort.patients) / 2:
        warnings.append("Most patients lack an input, and those who have them all may differ.")
    warnings += _dropped(model, recorded, used, "it is the same for every patient")
    if not used[0].candidates:
        raise UserError(" ".join(["no input is left to fit on.", *warnings]))
    candidates, columns = zip(*used, strict=True)
    matrix = DesignMatrix(columns, y)
    return Design(model, patients, offered, list(candidates), matrix, sorted(left_out), warnings)


def _covered(cohort: Cohort) -> tuple[list[Member], list[LeftOut]]:
    """Returns the patients to whom the model certainly applies, and everyone else."""
    model, covered = cohort.model, []
    left_out = [e for e in cohort.exclusions if e.kind not in ("bounded", "incomplete")]
    for patient in cohort.patients:
        doubts = (name for name in patient.assessment.missing if _decides_coverage(model, name))
        if doubt := next(doubts, None):
            left_out.append(_missing(model, patient, [doubt]))
        else:
            covered.append(patient)
    return covered, left_out


def _decides_coverage(model: Model, name: str) -> bool:
    """Whether, with this missing, it is open if the model applies or when day 0 was."""
    return name not in model.scored or model.inputs[model.slots[name].input].if_unknown == "ask"


def _lack(
    model: Model, patient: Member, candidates: Sequence[Predictor], *, needs_days: bool
) -> LeftOut | None:
    """Says what the patient lacks that the fit needs, if anything."""
    if slots := [slot for c in candidates for slot in c.slots if slot not in patient.values]:
        return _missing(model, patient, slots)
    if needs_days and patient.days is None:
        return LeftOut(patient.id, "no-outcome", _NO_DAYS)
    return None


def _missing(model: Model, patient: Member, names: Sequence[str]) -> LeftOut:
    reason = f"Missing: {model.label(names[0])}."
    return LeftOut(patient.id, "incomplete", reason, f"Missing: {', '.join(names)}.")


def _require_patients(patients: Sequence[Member], left_out: Sequence[LeftOut]) -> None:
    if not patients:
        commonest = Counter(exclusion.reason for exclusion in left_out).most_common(3)
        reasons = (f"{reason} ({count:,})" for reason, count in commonest)
        raise UserError(" ".join(["no patient can be fitted on. Left out:", *reasons]))


def _stage_columns(
    patients: Sequence[Member], offered: Sequence[Predictor], without: Collection[str]
) -> _StageColumns:
    candidates = [candidate for candidate in offered if set(candidate.inputs).isdisjoint(without)]
    rows = [[candidate.value(patient.values) for candidate in candidates] for patient in patients]
    return _StageColumns(candidates, np.array(rows, dtype=float))


def _is_recorded(model: Model, stage: _StageColumns) -> Mask:
    """Marks the candidates that enough patients have.

    One patient is enough, except for a site-scaled input. The model works without those, so they
    are not worth losing more than half of the patients for.
    """
    scaled = scaled_inputs(model.unbound)
    is_optional = np.array([c.inputs[0] in scaled for c in stage.candidates], dtype=bool)
    shares = (~np.isnan(stage.values)).mean(axis=0)
    return np.asarray(np.where(is_optional, shares >= 0.5, shares > 0))


def _varying_columns(stages: list[_StageColumns], matrix: DesignMatrix) -> list[_StageColumns]:
    """Returns the columns of `matrix` that vary among the patients who reach their stage."""
    kept = []
    for position, (stage, values) in enumerate(zip(stages, matrix.columns, strict=True)):
        complete = values[matrix.reaching(position)]
        # A stage that hardly anyone completes is refused for that later, not column by column.
        varies = np.array([len(complete) < 2 or np.ptp(x) > 0 for x in complete.T], dtype=bool)
        kept.append(_StageColumns(stage.candidates, values).keeping(varies))
    return kept


def _dropped(
    model: Model, before: list[_StageColumns], after: list[_StageColumns], cause: str
) -> Iterator[str]:
    for offered, kept in zip(before, after, strict=True):
        for candidate in offered.candidates:
            if candidate not in kept.candidates:
                stage = f" ({model.stages[candidate.stage].label})" if candidate.stage else ""
                yield f"{candidate.label}{stage} is not used: {cause}."


def _stage_score(patient: Member, stage: str) -> float | None:
    ranges = (step.score_range for step in patient.assessment.course if step.stage == stage)
    return next((low for low, high in ranges if low == high), None)


def _whole_score(model: Model, patient: Member) -> float | None:
    if not model.scored <= patient.values.keys():
        return None
    values = {name: (patient.values[name],) for name in model.scored}
    verdict = model.evaluator.evaluate(values, values)
    if verdict.score_range:
        return verdict.score_range[0]
    return list(model.definition.tiers).index(str(verdict.tier))

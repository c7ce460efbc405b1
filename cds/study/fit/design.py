"""Turns a cohort into the columns of a fit. Nothing is imputed; whoever is left out is counted."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from cds.core.errors import UserError
from cds.models.model import Model
from cds.models.site import scaled_inputs
from cds.study.cohort import Cohort, Exclusion, Patient
from cds.study.fit.arrays import Floats, Mask
from cds.study.fit.candidates import Candidate
from cds.study.fit.stages import Table
from cds.study.metrics import cautions

_UNTIMED = "They have no follow-up time, which is the outcomes' column `days`."


@dataclass(frozen=True)
class Design:
    model: Model
    patients: list[Patient]
    offered: list[list[Candidate]]
    candidates: list[list[Candidate]]
    """For each stage, those that have a column in `table`."""
    table: Table
    left_out: list[Exclusion]
    warnings: list[str]

    def reaching(self, stage: int) -> list[Patient]:
        return list(compress(self.patients, self.table.reaching(stage)))


def design_of(
    cohort: Cohort, offered: list[list[Candidate]], without: Collection[str], *, timed: bool
) -> Design:
    """`timed` also requires each patient's follow-up time."""
    model, warnings = cohort.model, [*cohort.warnings, *([] if timed else cautions(cohort))]
    stages = [[c for c in stage if set(c.inputs).isdisjoint(without)] for stage in offered]
    left_out = [e for e in cohort.exclusions if e.kind not in ("bounded", "incomplete")]
    covered = []
    for patient in cohort.patients:
        if doubt := _doubt(model, patient):
            left_out.append(_missing(model, patient, [doubt]))
        else:
            covered.append(patient)
    _require_patients(covered, left_out)

    tables = [_table(covered, stage) for stage in stages]
    for position, table in enumerate(tables):
        recorded = _recorded(model, stages[position], table)
        warnings += _dropped(model, stages[position], recorded, "too few patients have it recorded")
        stages[position], tables[position] = _keep(stages[position], table, recorded)

    rows = []
    for row, patient in enumerate(covered):
        lacking = [s for c in stages[0] for s in c.slots if s not in patient.values]
        if lacking:
            left_out.append(_missing(model, patient, lacking))
        elif timed and patient.days is None:
            left_out.append(Exclusion(patient.id, "no-outcome", _UNTIMED))
        else:
            rows.append(row)
    patients = [covered[row] for row in rows]
    _require_patients(patients, left_out)
    if len(patients) < len(cohort.patients) / 2:
        warnings.append("Most patients lack an input, and those who have them all may differ.")

    y = np.array([patient.outcome for patient in patients], dtype=np.int64)
    whole = Table([table[rows] for table in tables], y)
    for position, table in enumerate(whole.columns):
        complete = table[whole.reaching(position)]
        # A stage that hardly anyone completes is refused for that, not column by column.
        varies = np.array([len(complete) < 2 or np.ptp(x) > 0 for x in complete.T], dtype=bool)
        warnings += _dropped(model, stages[position], varies, "it is the same for every patient")
        stages[position], tables[position] = _keep(stages[position], table, varies)
    if not stages[0]:
        raise UserError(" ".join(["no input is left to fit on.", *warnings]))
    return Design(model, patients, offered, stages, Table(tables, y), sorted(left_out), warnings)


def check_names(without: Collection[str], offered: list[list[Candidate]]) -> None:
    names = list(dict.fromkeys(name for stage in offered for c in stage for name in c.inputs))
    if unknown := sorted(set(without) - set(names)):
        raise UserError(f"without: '{unknown[0]}' is no candidate (there are: {', '.join(names)})")


def _doubt(model: Model, patient: Patient) -> str | None:
    """Something missing that leaves it open whether, or from when, the model applies."""
    for name in patient.assessment.missing:
        if name not in model.scored or model.inputs[model.slots[name].input].if_unknown == "ask":
            return name
    return None


def _missing(model: Model, patient: Patient, names: Sequence[str]) -> Exclusion:
    reason = f"Missing: {model.label(names[0])}."
    return Exclusion(patient.id, "incomplete", reason, f"Missing: {', '.join(names)}.")


def _recorded(model: Model, stage: Sequence[Candidate], table: Floats) -> Mask:
    """A model does without its site-scaled inputs, so they may not cost it half of its patients."""
    optional = np.array([c.inputs[0] in scaled_inputs(model.unbound) for c in stage], dtype=bool)
    shares = (~np.isnan(table)).mean(axis=0)
    return np.asarray(np.where(optional, shares >= 0.5, shares > 0))


def _require_patients(patients: Sequence[Patient], left_out: Sequence[Exclusion]) -> None:
    if not patients:
        commonest = Counter(exclusion.reason for exclusion in left_out).most_common(3)
        reasons = (f"{reason} ({count:,})" for reason, count in commonest)
        raise UserError(" ".join(["no patient can be fitted on. Left out:", *reasons]))


def _table(patients: Sequence[Patient], candidates: Sequence[Candidate]) -> Floats:
    return np.array([[c.value(p.values) for c in candidates] for p in patients], dtype=float)


def _keep(stage: list[Candidate], table: Floats, kept: Mask) -> tuple[list[Candidate], Floats]:
    return [c for c, keep in zip(stage, kept, strict=True) if keep], table[:, kept]


def _dropped(model: Model, stage: list[Candidate], kept: Mask, cause: str) -> list[str]:
    gone = (c for c, keep in zip(stage, kept, strict=True) if not keep)
    return [
        f"{c.label}{f' ({model.stages[c.stage].label})' if c.stage else ''} is not used: {cause}."
        for c in gone
    ]

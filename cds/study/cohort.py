"""Joins each patient's assessment to their outcome, and accounts for everyone left out."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from rich.console import Console
from rich.progress import track

from cds.advice.wording import level
from cds.assessment.assess import assess
from cds.assessment.result import Assessment
from cds.models.model import Model
from cds.site import Site
from cds.study.outcomes import Outcome, read_outcomes
from cds.study.records import Record, read_records

Kind: TypeAlias = Literal[
    "no-record", "no-outcome", "conflicting", "not-applicable", "incomplete", "bounded"
]

_SOURCE = re.compile(r" \(\w+/.*\)$")


class Exclusion(NamedTuple):
    patient: str
    kind: Kind
    reason: str
    """Shared by many patients, and free of anything that identifies one."""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Patient:
    id: str
    outcome: bool
    days: float | None
    """From day 0 to the outcome, the competing event or the end of follow-up."""
    competing: bool
    sex: str | None
    age: float | None
    assessment: Assessment
    values: dict[str, str | float]
    """Each known slot as a score sees it: a band, an answer, a number, or a ratio to its limit."""


@dataclass(slots=True)
class Cohort:
    model: Model
    is_table: bool
    patients: list[Patient] = field(default_factory=list)
    """All whom the model may cover, by id: scored, bounded or incomplete."""
    exclusions: list[Exclusion] = field(default_factory=list)
    """Everyone who is not `scored`. The bounded and incomplete are in `patients` too."""
    repeats: int = 0
    """Rows that only repeated another, and were counted once."""
    warnings: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """What could not be read, and where. A file's name may identify a patient."""

    @property
    def scored(self) -> list[Patient]:
        return [patient for patient in self.patients if patient.assessment.status == "scored"]

    def reasons(self) -> Counter[tuple[Kind, str]]:
        return Counter((exclusion.kind, exclusion.reason) for exclusion in self.exclusions)


def load_cohort(site: Site, model: Model, path: Path, outcomes_csv: Path) -> Cohort:
    """`path` is FHIR, or a CSV of inputs. Progress goes to standard error."""
    outcomes, unused = read_outcomes(outcomes_csv, site.settings.timezone)
    records = read_records(model, path, _usable(outcomes))
    outcomes = _by_person(outcomes, records.merged)
    usable = _usable(outcomes)
    cohort = Cohort(model, records.is_table, warnings=records.warnings, faults=records.faults)
    cohort.repeats = records.repeats + sum(len(outcomes[patient]) - 1 for patient in usable)
    if unused:
        cohort.warnings.append(f"Columns of the outcomes that were not used: {', '.join(unused)}.")
    if records.is_table and (site.settings.as_of or any(o.as_of for o in usable.values())):
        cohort.warnings.append("A table of inputs has no dates, so as-of dates do not apply to it.")
    recorded = set(records.ids)
    for patient in recorded | outcomes.keys():
        rows, conflict = outcomes.get(patient, []), records.conflicts.get(patient)
        if exclusion := _unmatched(patient, rows, patient in recorded, conflict):
            cohort.exclusions.append(exclusion)

    total = len(recorded | outcomes.keys()) - len(cohort.exclusions)
    wanted = (record for record in records.wanted if record.chart.patient_id in usable)
    for record in track(wanted, "Assessing", total, console=Console(stderr=True)):
        outcome = usable[record.chart.patient_id]
        as_of = record.as_of or outcome.as_of or site.as_of()
        assessment = assess(model, record.chart, as_of, site.settings.timezone, looking_back=True)
        if assessment.status != "scored":
            cohort.exclusions.append(_unscored(model, assessment))
        if assessment.status != "not-applicable":
            cohort.patients.append(_patient(record, outcome, assessment))
    cohort.patients.sort(key=lambda patient: patient.id)
    cohort.exclusions.sort()
    return cohort


def _usable(outcomes: dict[str, list[Outcome]]) -> dict[str, Outcome]:
    return {
        patient: rows[0]
        for patient, rows in outcomes.items()
        if len(set(rows)) == 1 and rows[0].happened is not None
    }


def _by_person(
    outcomes: dict[str, list[Outcome]], merged: dict[str, str]
) -> dict[str, list[Outcome]]:
    """Puts the rows under a retired id with those under the id in use."""
    people: dict[str, list[Outcome]] = {}
    for patient, rows in outcomes.items():
        people.setdefault(merged.get(patient, patient), []).extend(rows)
    return {person: sorted(rows, key=lambda row: row.line) for person, rows in people.items()}


def _unmatched(
    patient: str, rows: list[Outcome], is_recorded: bool, conflict: str | None
) -> Exclusion | None:
    lines = f"line{'s' * (len(rows) > 1)} {', '.join(str(r.line) for r in rows)} of the outcomes"
    if len(set(rows)) > 1:
        return Exclusion(patient, "conflicting", "Their outcome rows disagree.", lines)
    if conflict:
        return Exclusion(patient, "conflicting", "Their records disagree.", conflict)
    if not is_recorded:
        return Exclusion(patient, "no-record", "They have an outcome, but no record.", lines)
    if not rows:
        return Exclusion(patient, "no-outcome", "They have a record, but no outcome row.")
    if rows[0].happened is None:
        return Exclusion(patient, "no-outcome", "Their outcome is blank.", lines)
    return None


def _unscored(model: Model, assessment: Assessment) -> Exclusion:
    rejected = [f"{r.input} {r.original!r} was not used: {r.reason}." for r in assessment.rejected]
    remarks = [*rejected, *assessment.gaps]
    if assessment.status == "not-applicable":
        reason = assessment.reason or ""
        shared = _SOURCE.sub("", reason)
        detail = " ".join([reason[len(shared) :].strip(" ()"), *remarks]).strip()
        return Exclusion(assessment.patient, "not-applicable", shared, detail)
    first = model.label((assessment.deciding or assessment.missing)[0])
    detail = " ".join([f"Missing: {', '.join(assessment.missing)}.", *remarks])
    kind: Kind = "bounded" if assessment.tier else "incomplete"
    return Exclusion(assessment.patient, kind, f"Missing: {first}.", detail)


def _patient(record: Record, outcome: Outcome, assessment: Assessment) -> Patient:
    values: dict[str, str | float] = {}
    for name, known in assessment.inputs.items():
        value = level(known)
        if isinstance(value, str):
            values[name] = value
        elif value is not None and not known.comparator:
            values[name] = value / (known.upper_limit or 1)
    age, sex = values.get("age"), values.get("sex", record.sex)
    return Patient(
        assessment.patient,
        bool(outcome.happened),
        outcome.days,
        outcome.competing,
        str(sex) if sex in ("female", "male") else None,
        age if isinstance(age, float) else None,
        assessment,
        values,
    )

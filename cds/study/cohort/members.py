"""Joins each patient's assessment to their outcome, and accounts for everyone who is left out.

A *member* is a patient who has a record and an outcome, and whom the model may cover. Most figures
use only the members who are *scored*, which means that every one of their inputs is known.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from cds.assessment.assess import assess
from cds.assessment.assessment import Assessment
from cds.assessment.explanation import level
from cds.exports.progress import Progress, no_progress, tracked
from cds.models.model import Model
from cds.site import Site
from cds.study.cohort.cohort_records import CohortRecords, PatientRecord, read_records
from cds.study.cohort.outcomes import OutcomeRow, read_outcomes

LeftOutKind: TypeAlias = Literal[
    "no-record", "no-outcome", "conflicting", "not-applicable", "incomplete", "bounded"
]
KIND_TITLES: dict[LeftOutKind, str] = {
    "bounded": "Tier certain, but no exact score",
    "incomplete": "No tier",
    "not-applicable": "Outside the model",
    "conflicting": "Conflicting duplicates",
    "no-record": "Unmatched",
    "no-outcome": "No outcome",
}
_GAPS_SHOWN = 20


class LeftOut(NamedTuple):
    """A patient who is not in the figures. It is one row of `exclusions.csv`."""

    patient: str
    kind: LeftOutKind
    reason: str
    """Many patients share a reason, and it identifies none of them, so a report can show it."""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Member:
    id: str
    outcome: bool
    days: float | None
    """The days from day 0 to the outcome, the competing event or the end of follow-up."""
    competing: bool
    """Whether something that prevents the outcome came first, such as death before relapse."""
    sex: str | None
    age: float | None
    assessment: Assessment
    values: dict[str, str | float]
    """Each known slot as a score sees it: a band, an answer, a number, or a ratio to its limit."""


@dataclass(frozen=True, slots=True)
class Cohort:
    model: Model
    is_table: bool
    """Whether the data was a table of inputs, and not FHIR."""
    patients: list[Member]
    """The members in order of id, whether they are scored, bounded or incomplete."""
    exclusions: list[LeftOut]
    """Everyone who is not scored. The bounded and the incomplete are in `patients` too."""
    repeats: int
    """How many rows only repeated another, and were counted once."""
    warnings: list[str]
    gaps: list[str]
    """What could not be read, and where. A file's name may identify a patient."""

    @property
    def scored(self) -> list[Member]:
        return [patient for patient in self.patients if patient.assessment.status == "scored"]

    def reasons(self) -> Counter[tuple[LeftOutKind, str]]:
        return Counter((exclusion.kind, exclusion.reason) for exclusion in self.exclusions)

    def account(self) -> Iterator[str]:
        """Yields lines for a terminal that say who was scored, and why the rest were not."""
        scored = len(self.scored)
        yield f"Scored {scored:,} of {scored + len(self.exclusions):,} patients."
        for (kind, reason), count in self.reasons().most_common():
            yield f"{count:>8,}  {KIND_TITLES[kind]}. {reason}"
        if self.repeats:
            yield f"Rows that repeated another, and were counted once: {self.repeats:,}."
        yield from self.warnings
        yield from (f"  {gap}" for gap in self.gaps[:_GAPS_SHOWN])

    def cautions(self) -> Iterator[str]:
        """Yields a sentence for each thing about these patients that could bias the figures."""
        if unread := sum(bool(patient.assessment.gaps) for patient in self.patients):
            yield f"Patients with a part of their record that could not be read: {unread:,}."
        if rejected := sum(bool(patient.assessment.rejected) for patient in self.patients):
            yield f"Patients with a value rejected as implausible or unreadable: {rejected:,}."
        if horizon := self.model.definition.evidence.horizon:
            yield from _follow_up_cautions(self.scored, horizon)


def _follow_up_cautions(patients: list[Member], horizon: int) -> Iterator[str]:
    """`horizon` is the day up to which the model's paper counted outcomes."""
    timed = [(patient, patient.days) for patient in patients if patient.days is not None]
    if early := sum(days < horizon and not (p.outcome or p.competing) for p, days in timed):
        yield (
            f"Patients whose follow-up ended before day {horizon:,} without the outcome: "
            f"{early:,}. They count as not having had it, which understates risk in all but "
            "the time-to-outcome figures."
        )
    if late := sum(days > horizon and p.outcome for p, days in timed):
        yield (
            f"Outcomes after day {horizon:,}, which the paper would not have counted: "
            f"{late:,}. They are counted here."
        )


def load_cohort(
    site: Site, model: Model, path: Path, outcomes_csv: Path, progress: Progress = no_progress
) -> Cohort:
    """Assesses everyone who has both a record and an outcome.

    `path` is FHIR, or a CSV of inputs.
    """
    rows_by_id, unused_columns = read_outcomes(outcomes_csv, site.settings.timezone)
    records = read_records(model, path, _usable_outcomes(rows_by_id), progress)
    rows = _rows_by_person(rows_by_id, records.merged)
    outcomes = _usable_outcomes(rows)
    unmatched = list(_unmatched(records, rows))

    total = len({*records.ids, *rows}) - len(unmatched)
    matched = (record for record in records.wanted if record.chart.patient_id in outcomes)
    assessed = [
        _assessed(site, model, record, outcomes[record.chart.patient_id])
        for record in tracked(matched, "Assessing", total, progress)
    ]
    members = [patient for patient in assessed if patient.assessment.status != "not-applicable"]
    unscored = [_unscored(model, p.assessment) for p in assessed if p.assessment.status != "scored"]
    return Cohort(
        model,
        records.is_table,
        patients=sorted(members, key=lambda patient: patient.id),
        exclusions=sorted(unmatched + unscored),
        repeats=records.repeats + sum(len(rows[patient]) - 1 for patient in outcomes),
        warnings=list(_warnings(site, records, outcomes.values(), unused_columns)),
        gaps=records.faults,
    )


def _usable_outcomes(rows: Mapping[str, list[OutcomeRow]]) -> dict[str, OutcomeRow]:
    """Returns the outcome of each patient whose rows agree and are not blank."""
    return {
        patient: own[0]
        for patient, own in rows.items()
        if len(set(own)) == 1 and own[0].happened is not None
    }


def _rows_by_person(
    rows: Mapping[str, list[OutcomeRow]], merged: Mapping[str, str]
) -> dict[str, list[OutcomeRow]]:
    """Puts the rows under a retired id with those under the id that it was merged into."""
    people: dict[str, list[OutcomeRow]] = {}
    for patient, own in rows.items():
        people.setdefault(merged.get(patient, patient), []).extend(own)
    return {person: sorted(own, key=lambda row: row.line) for person, own in people.items()}


def _warnings(
    site: Site, records: CohortRecords, outcomes: Iterable[OutcomeRow], unused_columns: list[str]
) -> Iterator[str]:
    yield from records.warnings
    if unused_columns:
        yield f"Columns of the outcomes that were not used: {', '.join(unused_columns)}."
    if records.is_table and (site.settings.as_of or any(row.as_of for row in outcomes)):
        yield "A table of inputs has no dates, so as-of dates do not apply to it."


def _unmatched(records: CohortRecords, rows: Mapping[str, list[OutcomeRow]]) -> Iterator[LeftOut]:
    """Yields everyone who does not have exactly one record and one outcome."""
    recorded = set(records.ids)
    for patient in recorded | rows.keys():
        own = rows.get(patient, [])
        numbers = ", ".join(str(row.line) for row in own)
        lines = f"{'lines' if len(own) > 1 else 'line'} {numbers} of the outcomes"
        if len(set(own)) > 1:
            yield LeftOut(patient, "conflicting", "Their outcome rows disagree.", lines)
        elif conflict := records.conflicts.get(patient):
            yield LeftOut(patient, "conflicting", "Their records disagree.", conflict)
        elif patient not in recorded:
            yield LeftOut(patient, "no-record", "They have an outcome, but no record.", lines)
        elif not own:
            yield LeftOut(patient, "no-outcome", "They have a record, but no outcome row.")
        elif own[0].happened is None:
            yield LeftOut(patient, "no-outcome", "Their outcome is blank.", lines)


def _unscored(model: Model, assessment: Assessment) -> LeftOut:
    rejected = [f"{r.input} {r.original!r} was not used: {r.reason}." for r in assessment.rejected]
    remarks = [*rejected, *assessment.gaps]
    if assessment.status == "not-applicable":
        detail = " ".join([*assessment.reason_sources, *remarks])
        return LeftOut(assessment.patient, "not-applicable", assessment.reason or "", detail)
    first = model.label((assessment.deciding or assessment.missing)[0])
    detail = " ".join([f"Missing: {', '.join(assessment.missing)}.", *remarks])
    kind: LeftOutKind = "bounded" if assessment.tier else "incomplete"
    return LeftOut(assessment.patient, kind, f"Missing: {first}.", detail)


def _assessed(site: Site, model: Model, record: PatientRecord, outcome: OutcomeRow) -> Member:
    as_of = record.as_of or outcome.as_of or site.as_of()
    assessment = assess(model, record.chart, as_of, site.settings.timezone, looking_back=True)
    values = _exact_values(assessment)
    age, sex = values.get("age"), values.get("sex", record.sex)
    return Member(
        assessment.patient,
        bool(outcome.happened),
        outcome.days,
        outcome.competing,
        str(sex) if sex in ("female", "male") else None,
        age if isinstance(age, float) else None,
        assessment,
        values,
    )


def _exact_values(assessment: Assessment) -> dict[str, str | float]:
    """A bound such as `<5` is left out, unless it settles which band the input is in."""
    values: dict[str, str | float] = {}
    for name, known in assessment.inputs.items():
        value = level(known)
        if isinstance(value, str):
            values[name] = value
        elif value is not None and not known.comparator:
            values[name] = value / (known.upper_limit or 1)
    return values

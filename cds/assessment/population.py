"""Checks the inputs and exclusions that decide whether the model covers the patient."""

from functools import partial

from cds.assessment.case import Case
from cds.assessment.eligibility import check_all
from cds.assessment.findings import find, latest, may_hold
from cds.assessment.repeats import set_repeats_aside
from cds.assessment.result import NotApplicable
from cds.core.values import Values, within
from cds.models.definition import DiagnosisAnchor, Exclusion, Input
from cds.models.formulas import ALWAYS
from cds.models.verdict import Slot

_OLDER = (
    "Treatment is recorded from long before this diagnosis was written down, so it may be a "
    "relapse. The model holds only for the first diagnosis."
)


def check_population(case: Case) -> None:
    """Whether the patient was one whom the model covers, whatever has happened since."""
    model, dated = case.model, case.anchor.day is not None
    inputs = [
        partial(_check_input, case, slot)
        for slot in model.slots.values()
        if (source := model.inputs[slot.input]).outside
        and (dated or source.pick in ("fact", "age"))
    ]
    exclusions = [e for e in model.definition.exclusions if not e.predicted]
    check_all([*inputs, *_checks(case, exclusions)])
    spec, asks = model.definition.anchor, case.anchor.asks
    if asks and not (asks in case.readings and case.readings[asks].values):
        case.doubts.append(asks)
    signs = spec.doubts_recorded_date if isinstance(spec, DiagnosisAnchor) else []
    if case.anchor.is_assumed and may_hold(case.timeline, signs):
        case.doubts.insert(0, spec.date)
        case.report.notes.append(_OLDER)


def check_not_over(case: Case) -> None:
    """Whether a diagnosis, such as a relapse, shows that the predicted event has happened."""
    predicted = [e for e in case.model.definition.exclusions if e.predicted]
    check_all(_checks(case, [e for e in predicted if e not in case.model.outcomes]))


def _checks(case: Case, exclusions: list[Exclusion]) -> list[partial[None]]:
    dated = case.anchor.day is not None
    return [partial(_check_exclusion, case, e) for e in exclusions if dated or e.days == ALWAYS]


def _check_input(case: Case, slot: Slot) -> None:
    source, values = case.model.inputs[slot.input], case.read(slot).values
    covered = covered_values(source, values)
    if values and not covered:
        raise NotApplicable(source.outside or "")
    if covered != values or (not values and source.if_unknown == "ask"):
        case.doubts.append(slot.name)


def _check_exclusion(case: Case, exclusion: Exclusion) -> None:
    timeline, asked = case.timeline, case.as_known_then(exclusion)
    if asked is None:
        return
    found = find(timeline, asked)
    if not (found.facts or found.unsure):
        case.note_exclusion(asked, found)
        return
    if may_hold(timeline, asked.unless):
        return
    # The patient is ruled out by what the record lacks, too, so a gap in that must be told.
    lacking = [finding.concept for finding in asked.unless]
    if case.model.may_repeat(asked):
        lacking += set_repeats_aside(case, found)
    if found.facts:
        reason = f"{asked.reason} ({latest(timeline, found.facts).source})"
        gaps = timeline.gaps if asked.unless else ()
        raise NotApplicable(reason, lacking, ended=asked.predicted, gaps=gaps)
    case.note_exclusion(asked, found)


def covered_values(source: Input, values: Values) -> Values:
    if source.covers is not None:
        return tuple(value for value in values if value in source.covers)
    return within(values, *source.covers_range) if source.covers_range else values

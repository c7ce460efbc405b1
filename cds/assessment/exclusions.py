"""Checks the inputs and exclusions that decide whether the model covers the patient.

Each check raises `NotApplicable` if it rules the patient out. Otherwise it returns its remarks,
which hold a *doubt* if the record does not show either way.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from cds.assessment.case import Case, Remarks
from cds.assessment.eligibility import check_all
from cds.assessment.inputs import covered_values, read_input, rules_out
from cds.chart.chart import Chart
from cds.chart.dates import readable
from cds.chart.items import Event
from cds.chart.references import contained_resource
from cds.chart.resource_types import as_event
from cds.chart.resources import Condition, Encounter
from cds.core.values import is_exact
from cds.models.anchors.anchor import NotApplicable, sign_text
from cds.models.definition import Exclusion, Input
from cds.models.findings import Found, find, find_any, latest
from cds.models.scores.verdict import Slot
from cds.models.spans import ALWAYS
from cds.terminology.index import ANY_ENCOUNTER

_BEFORE_DAY_ZERO = {"days": (-math.inf, -1), "undated": "ignored"}


def check_population(case: Case) -> Remarks:
    """Whether the patient was one whom the model covers, whatever has happened since."""
    model, is_dated = case.model, case.day_zero.day is not None
    checks: list[Callable[[], Remarks]] = []
    for slot in model.limiting_slots:
        if is_dated or not model.inputs[slot.input].has_window:
            checks.append(partial(_check_input, case, slot))
    checks += _exclusion_checks(case, model.population_exclusions)
    remarks = sum(check_all(checks), Remarks()) + _asked_by_anchor(case)
    return _doubt_of_diagnosis(case) + _doubt_of_day_zero(case) + remarks


def check_not_over(case: Case) -> Remarks:
    """Whether a diagnosis, such as a relapse, shows that the predicted event has happened.

    A result that shows it has a card of its own: see `outcome.py`.
    """
    return sum(check_all(_exclusion_checks(case, case.model.ending_diagnoses)), Remarks())


def as_known_then(case: Case, exclusion: Exclusion) -> Exclusion | None:
    """In a study, the predicted event excludes a patient only if it had come by day 0."""
    if not (exclusion.predicted and case.looking_back):
        return exclusion
    first_day, _ = exclusion.days
    if first_day > 0:
        return None
    return exclusion.model_copy(update={"days": (first_day, 0), "undated": "ignored"})


def remarks_if_not_met(case: Case, exclusion: Exclusion, found: Found) -> Remarks:
    """An exclusion is in doubt if a record would meet it but for a vague or missing date."""
    is_in_doubt = found.unsure and not (exclusion.predicted and case.looking_back)
    has_limit = exclusion.above or exclusion.below
    return Remarks(
        doubts=(f"date@{exclusion.concept}",) if is_in_doubt else (),
        gaps=found.gaps,
        limit_searches=((exclusion.concept, found),) if has_limit else (),
    )


def _check_input(case: Case, slot: Slot) -> Remarks:
    source, reading = case.model.inputs[slot.input], case.reading(slot)
    if rules_out(source, reading):
        if reading.is_from_derivation and reading.derived:
            reason = f"{source.outside} This was worked out: {reading.derived}."
            raise NotApplicable(reason, sources=reading.sources)
        raise NotApplicable(source.outside or "")
    covered = covered_values(source, reading.values)
    is_in_doubt = covered != reading.values if reading.values else source.if_unknown == "ask"
    return Remarks(doubts=(slot.name,) if is_in_doubt else (), gaps=reading.gaps)


def _doubt_of_diagnosis(case: Case) -> Remarks:
    """A diagnosis that is only text counts once a clinician has confirmed it."""
    model, sign = case.model, case.diagnoses[0]
    name = model.definition.population.confirmed_by
    if not (name and isinstance(sign, Event) and {*model.diagnosis_signs} & {*sign.concepts}):
        return Remarks()
    answer = read_input(case.timeline, Slot(name, name), Input(pick="fact"))
    if answer.values == ("no",):
        raise NotApplicable("The diagnosis is only text, and is recorded as not confirmed.")
    text = sign_text(case.timeline, latest(case.timeline, case.diagnoses))
    if is_exact(answer.values):
        return Remarks(notes=(f"The diagnosis is not coded, but {text} has been confirmed.",))
    note = f"Does this model apply? The diagnosis is not coded, but the record has {text}."
    return Remarks(doubts=(name,), notes=(note,))


def _asked_by_anchor(case: Case) -> Remarks:
    asks = case.day_zero.asks
    slot = case.model.slots.get(asks or "")
    if asks is None or (slot and case.reading(slot).values):
        return Remarks()
    return Remarks(doubts=(asks,))


def _doubt_of_day_zero(case: Case) -> Remarks:
    anchor = case.model.definition.anchor
    note, gaps = anchor.date_doubt(case.timeline, case.day_zero)
    return Remarks(doubts=(anchor.date,), notes=(note,), gaps=gaps) if note else Remarks(gaps=gaps)


def _exclusion_checks(case: Case, exclusions: list[Exclusion]) -> list[Callable[[], Remarks]]:
    """Without a day 0, only the exclusions that hold on any day can be checked."""
    is_dated = case.day_zero.day is not None
    return [partial(_check_exclusion, case, e) for e in exclusions if is_dated or e.days == ALWAYS]


def _check_exclusion(case: Case, as_written: Exclusion) -> Remarks:
    timeline, exclusion = case.timeline, as_known_then(case, as_written)
    if exclusion is None:
        return Remarks()
    found = find(timeline, exclusion)
    if not found.may_hold:
        return remarks_if_not_met(case, exclusion, found)

    exception = find_any(timeline, exclusion.unless)
    if exception.may_hold:
        return Remarks(gaps=found.gaps + exception.gaps)
    # The exclusion rests on what the record lacks, too, so a gap in any of that must be told.
    absent = [finding.concept for finding in exclusion.unless]

    repeats: dict[str, str] = {}
    if case.model.may_repeat(exclusion) and (earlier := _coded_before_day_zero(case, found)):
        repeats = _repeats(case, found, earlier)
        absent.append(ANY_ENCOUNTER)
    new = [item for item in found.items if item.source not in repeats]
    if new:
        raise NotApplicable(
            exclusion.reason,
            absent,
            ended=exclusion.predicted,
            gaps=exception.gaps,
            sources=[latest(timeline, new).source],
        )
    found = replace(found, unsure=[item for item in found.unsure if item.source not in repeats])
    remarks = Remarks(notes=tuple(repeats.values()), gaps=exception.gaps)
    return remarks + remarks_if_not_met(case, exclusion, found)


# A *repeat* is an old diagnosis that was coded again. An admission's billing codes are filed after
# discharge, with no onset. So the relapse that led to a transplant can look like one after it.


def _without_onset(found: Found) -> list[Event]:
    items = (*found.items, *found.unsure)
    return [item for item in items if isinstance(item, Event) and item.dated_by != "onset"]


def _coded_before_day_zero(case: Case, found: Found) -> list[Event]:
    """The diagnoses that one of `found` could be a repeat of."""
    if not _without_onset(found):
        return []
    exclusions = filter(case.model.may_repeat, case.model.definition.exclusions)
    findings = (exclusion.model_copy(update=_BEFORE_DAY_ZERO) for exclusion in exclusions)
    items = (item for finding in findings for item in find(case.timeline, finding).items)
    return [item for item in items if isinstance(item, Event)]


def _repeats(case: Case, found: Found, earlier: Sequence[Event]) -> dict[str, str]:
    """By source, a note on each repeat.

    A repeat has no onset, names the same disease as an earlier diagnosis, and was coded for an
    Encounter that began before day 0.
    """
    timeline, notes = case.timeline, {}
    for diagnosis in sorted(_without_onset(found), key=lambda event: event.source):
        same = [e.source for e in earlier if not set(e.concepts).isdisjoint(diagnosis.concepts)]
        starts = [e.when for e in _encounters_of(timeline.chart, diagnosis) if e.when]
        if same and any(max(timeline.days(start)) < 0 for start in starts):
            notes[diagnosis.source] = _repeat_note(case, diagnosis, min(same))
    return notes


def _encounters_of(chart: Chart, diagnosis: Event) -> list[Event]:
    """The Encounter that it names or, if it names none, the only one that lists it."""
    assert isinstance(diagnosis.resource, Condition)
    reference = diagnosis.resource.encounter
    if reference and (reference.reference or "").startswith("#"):
        inside = contained_resource(diagnosis.resource, reference.reference or "")
        return [as_event(inside, ())] if isinstance(inside, Encounter) else []
    encounters = chart.events(ANY_ENCOUNTER)
    if reference:
        return [event for event in encounters if event.source == chart.address_of(reference)]
    listing = [
        event
        for event in encounters
        if isinstance(event.resource, Encounter)
        and any(chart.address_of(d.condition) == diagnosis.source for d in event.resource.diagnosis)
    ]
    return listing if len(listing) == 1 else []


def _repeat_note(case: Case, repeat: Event, original: str) -> str:
    titles = (case.model.concept(name).entry.title for name in repeat.concepts)
    day = case.timeline.date(repeat.when)
    return (
        f"{max(titles, key=len)} was coded again{f' on {readable(day)}' if day else ''} "
        f"({repeat.source}), for a stay from before day 0. It is taken to be the earlier one "
        f"({original}). If it is new, this assessment no longer applies."
    )

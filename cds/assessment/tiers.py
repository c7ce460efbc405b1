"""Scores a case over all that each input could be, and says what is known and what is missing."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from cds.assessment.assessment import Assessment, InputValue, Rejection
from cds.assessment.case import Case, Remarks
from cds.assessment.derived_inputs import disagrees
from cds.assessment.donor import Donor
from cds.assessment.input_values import describe, rejection
from cds.assessment.inputs import covered_values, rules_out
from cds.assessment.readings import Reading
from cds.core.values import Values, ends, extent, is_exact, union, within
from cds.models.anchors.anchor import NotApplicable
from cds.models.findings import Found
from cds.models.model import Model
from cds.models.phrases import capitalised, inline, number_text, with_unit
from cds.models.scores.bands import bands_of
from cds.models.scores.verdict import Slot, Uncovered, Verdict
from cds.terminology.index import DONOR


class _Scored(Struct, gc=False):
    """One input, as the score sees it."""

    slot: Slot
    reading: Reading
    values: Values
    """All that it could be: numbers, answers, or the names of its bands."""
    is_known: bool


def with_score(case: Case, draft: Assessment, checks: Remarks) -> Assessment:
    """Adds the inputs, and the tier if every possible value of the missing ones gives the same."""
    model, doubts = case.model, checks.doubts
    gaps = list(case.baseline_end.gaps)
    inputs = {name: _as_scored(case, slot, doubts) for name, slot in model.slots.items()}
    gaps += [gap for each in inputs.values() for gap in each.reading.gaps]
    verdict = _evaluate(model, inputs)

    # The inputs of a stage that has not been reached are neither shown nor missing.
    used = {n: each for n, each in inputs.items() if n in verdict.slots or n not in model.scored}
    values = {n: _described(case, each) for n, each in used.items() if each.reading.values}
    unknown = [name for name, each in used.items() if _is_missing(model, each)]
    later = [(name, inputs[name]) for name in verdict.later_slots]
    last_day = case.baseline_end.earliest
    answer = replace(
        draft,
        inputs={name: value for name, value in values.items() if used[name].is_known},
        narrowed={name: value for name, value in values.items() if not used[name].is_known},
        rejected=_rejections(case, inputs, checks.limit_searches),
        notes=[
            *draft.notes,
            *_assumptions(model, used, doubts),
            *_beyond(model, used, values),
            *_disagreements(case, used, values),
            *_not_derived(case, used),
        ],
        gaps=gaps,
        later_inputs={n: _described(case, each) for n, each in later if each.reading.values},
        later_missing=[name for name, each in later if not each.is_known],
        baseline_ended=int(last_day) if unknown and math.isfinite(last_day) else None,
        stage=verdict.stage,
        course=[] if doubts else verdict.course,
    )
    if doubts or verdict.tier is None:
        return _without_tier(answer, verdict, unknown, doubts)
    return _with_tier(model, answer, verdict, unknown)


def _as_scored(case: Case, slot: Slot, doubts: Sequence[str]) -> _Scored:
    model, reading = case.model, case.reading(slot)
    source = model.inputs[slot.input]
    possible = covered_values(source, reading.values) or model.when_missing[slot.input]
    values = bands_of(possible, source.bands) if source.bands else possible
    if not reading.values:
        return _Scored(slot, reading, values, is_known=False)
    if is_exact(values) or slot.name not in model.scored:
        return _Scored(slot, reading, values, is_known=slot.name not in doubts)
    if source.range and not source.bands:
        # A bound such as ">5" stops where the study's range does. A value beyond it stays possible.
        values = union(within((value,), *source.range) or (value,) for value in possible)
    return _Scored(slot, reading, values, is_known=False)


def _evaluate(model: Model, inputs: Mapping[str, _Scored]) -> Verdict:
    values = {name: each.values for name, each in inputs.items()}
    recorded = {name for name, each in inputs.items() if each.reading.values}
    try:
        return model.evaluator.evaluate(values, recorded)
    except Uncovered as combination:
        parts = (f"{model.label(name)}: {values[name][0]}" for name in combination.slots)
        raise NotApplicable(f"The model does not cover this ({'; '.join(parts)}).") from None


def _is_missing(model: Model, each: _Scored) -> bool:
    """An assumption only settles whether the model applies. It never gives the score a value."""
    if each.is_known:
        return False
    return model.inputs[each.slot.input].if_unknown != "assume" or each.slot.name in model.scored


def _without_tier(
    answer: Assessment, verdict: Verdict, unknown: Sequence[str], doubts: Sequence[str]
) -> Assessment:
    """Asks first whether the model applies, and then for what can move the score most."""
    influence = {n: round(verdict.influence.get(n, 0), 9) for n in unknown if n not in doubts}
    ranked = sorted(influence, key=lambda name: (-influence[name], name))
    can_change_tier = [] if verdict.tier else [name for name in ranked if influence[name]]
    deciding = [*doubts, *can_change_tier] or ranked
    return replace(answer, missing=[*doubts, *ranked], deciding=deciding, doubts=list(doubts))


def _with_tier(
    model: Model, answer: Assessment, verdict: Verdict, unknown: Sequence[str]
) -> Assessment:
    definition, score, score_range = model.definition, None, None
    if verdict.score_range:
        low, high = (round(end, 6) for end in verdict.score_range)
        score, score_range = (None, (low, high)) if unknown else (low, None)
    notes = [*verdict.leading_notes, *answer.notes, *verdict.notes]
    if definition.unscaled_note:
        notes.append(definition.unscaled_note)
    return replace(
        answer,
        status="bounded" if unknown else "scored",
        tier=verdict.tier,
        borderline=verdict.borderline,
        score=score,
        score_range=score_range,
        missing=sorted(unknown),
        drivers=[d for d in verdict.drivers if all(name in answer.inputs for name in d.inputs)],
        rule=verdict.rule,
        notes=notes,
    )


def _described(case: Case, each: _Scored) -> InputValue:
    name = each.slot.input
    band = str(each.values[0]) if each.is_known and case.model.inputs[name].bands else None
    value = describe(case.timeline, case.model.concept(name), each.reading, band)
    if not each.is_known:
        return replace(value, value=None, comparator=None, scored_as=each.values)
    if each.reading.measured and not band:
        return replace(value, scored_as=each.values)
    if band and case.model.concept(name).entry.kind == "count" and len(each.reading.values) > 1:
        # The band is known but the count is not, so no one count is given as the value.
        low, high = extent(each.reading.values)
        is_top = band == case.model.inputs[name].levels(case.model.concept(name))[-1]
        return replace(
            value, value=int(low if is_top else high), comparator=">=" if is_top else "<="
        )
    return value


def _assumptions(model: Model, used: Mapping[str, _Scored], doubts: Sequence[str]) -> Iterator[str]:
    for name, each in used.items():
        if not each.reading.values and name not in doubts:
            yield from filter(None, [model.inputs[each.slot.input].assumption])


def _disagreements(
    case: Case, used: Mapping[str, _Scored], values: Mapping[str, InputValue]
) -> Iterator[str]:
    """A note on each stated value that the rest of the record contradicts."""
    for name, value in values.items():
        slot, reading = used[name].slot, used[name].reading
        if case.model.inputs[slot.input].derived is None:
            continue
        if disagrees(reading, derived := case.derived(slot.input)):
            concept = case.model.concept(slot.input)
            other = describe(case.timeline, concept, Reading(derived.values))
            yield (
                f"{case.model.label(name)} is recorded as {inline(value.text)}, which is used. "
                f"But the rest of the record gives {inline(other.text)}: {derived.working}."
            )


def _not_derived(case: Case, used: Mapping[str, _Scored]) -> Iterator[str]:
    """A note on each missing input for which there is evidence, but none that gives a value."""
    for name, each in used.items():
        if case.model.inputs[each.slot.input].derived and not each.reading.values:
            derived = case.derived(each.slot.input)
            if derived.working and not derived.values:
                yield f"{case.model.label(name)} could not be worked out: {derived.working}."


def _withheld(case: Case) -> Iterator[str]:
    """Each derived value that would rule the patient out, if it were sure who the donor was."""
    model = case.model
    for name, slot in model.slots.items():
        source = model.inputs[slot.input]
        if source.derived and source.outside and not case.reading(slot).values:
            derived = case.derived(slot.input)
            if rules_out(source, reading := Reading(derived.values)):
                value = describe(case.timeline, model.concept(slot.input), reading)
                yield f"{inline(model.label(name))} is {inline(value.text)} ({derived.working})"


def _beyond(
    model: Model, used: Mapping[str, _Scored], values: Mapping[str, InputValue]
) -> list[str]:
    """A note on the values that lie outside the range which the study saw."""
    outside = []
    for name, value in values.items():
        slot, reading = used[name].slot, used[name].reading
        source = model.inputs[slot.input]
        if source.range and not source.over_upper_limit and _is_outside(reading, source.range):
            low, high = map(number_text, source.range)
            studied = with_unit(f"{low} to {high}", model.concept(slot.input))
            scored = f', so it is scored as the nearest group, "{value.band}"' if value.band else ""
            outside.append(f"{inline(model.label(name))} {value.text} (studied: {studied}{scored})")
    return [f"This is an extrapolation: {'; '.join(outside)}."] if outside else []


def _is_outside(reading: Reading, studied: tuple[float, float]) -> bool:
    lowest, highest = studied
    for value in reading.values:
        low, high = ends(value)
        if low <= highest and high >= lowest:
            return False
    return True


def _rejections(
    case: Case, inputs: Mapping[str, _Scored], limit_searches: Sequence[tuple[str, Found]]
) -> list[Rejection]:
    """The results that could not be used, for an input or against an exclusion's limit."""
    unusable = [(name, result) for name, each in inputs.items() for result in each.reading.unusable]
    # Two exclusions may give one limit in different units, and each rejects the other's results.
    # So a result is listed once, and only if no exclusion could read it.
    seen = {result.source for _, found in limit_searches for result in found.read}
    for name, found in limit_searches:
        unusable += [(name, each) for each in found.unusable if each.result.source not in seen]
        seen.update(each.result.source for each in found.unusable)
    rejections = (rejection(case.timeline, name, each) for name, each in unusable)
    distinct = {(each.input, each.source, each.original or ""): each for each in rejections}
    return [distinct[key] for key in sorted(distinct)]


def _is_a_source(address: str, answer: Assessment) -> bool:
    return any(address in value.sources for value in (answer.inputs | answer.narrowed).values())


def _as_a_person(description: str) -> str:
    """A donor with a chart of their own, and no name in it, is described by its address."""
    return re.sub(r"^Patient/\S+", r"another patient (\g<0>)", description)


def _note_on_donor(case: Case, person: str, answer: Assessment) -> str | None:
    donor, is_to_come = case.donor, case.day_zero.provisional
    name = _as_a_person(donor.candidates[person])
    if withheld := " and ".join(_withheld(case)):
        question = f"Will {name} be the donor?" if is_to_come else f"Was {name} the donor?"
        return (
            f"{question} The record does not settle that. If so, {withheld}, and the model does "
            "not apply. Any donor's inputs shown are theirs."
        )
    the_donor = "planned donor" if is_to_come else "donor"
    if len(donor.candidates) > 1:
        return f"The {the_donor} is {name}. Other relatives' results are not used."
    if not donor.is_named and _is_a_source(person, answer):
        why = "as the only relative with results"
        return f"{capitalised(name)} is taken to be the {the_donor}, {why}."
    return None


def _question_of_donor(donor: Donor, is_to_come: bool) -> str:
    people = "; ".join(map(_as_a_person, donor.candidates.values()))
    if not (donor.possible or donor.unread):
        people += ". The rest of the record speaks against their being the donor"
    use = "The donor's inputs range over theirs" if donor.possible else "They are not used"
    return (
        f"Who {'will be' if is_to_come else 'was'} the donor? Results are recorded for: {people}. "
        f"{use} until that is entered."
    )


def _is_known_of_each(case: Case, answer: Assessment, name: str) -> bool:
    """Whether the record gives an input for every relative who may be the donor."""
    is_theirs = name in case.model.donor_concepts and len(case.donor.possible) > 1
    return is_theirs and name in answer.narrowed


def with_donor(case: Case, answer: Assessment) -> Assessment:
    """Says whose results were used or, if the record does not settle that, asks."""
    if not case.depends_on_donor():
        return answer
    donor, note, asks = case.donor, None, []
    if donor.person:
        note = _note_on_donor(case, donor.person, answer)
    elif donor.candidates:
        note = _question_of_donor(donor, case.day_zero.provisional)
        if not set(answer.deciding).isdisjoint(case.model.donor_concepts):
            asks = [DONOR]
    gaps = [f"{person} could not be read, to tell their relation." for person in donor.unread]
    return replace(
        answer,
        donor=donor.person,
        candidates=donor.candidates,
        settled_by_donor=[
            n for n in answer.deciding if asks and _is_known_of_each(case, answer, n)
        ],
        missing=[*asks, *answer.missing],
        deciding=[*asks, *answer.deciding],
        notes=[*answer.notes, *filter(None, [note])],
        gaps=[*answer.gaps, *gaps, *donor.gaps],
    )

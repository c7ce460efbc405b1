"""Writes the inputs and the tier into the assessment, with the notes that they call for."""

from cds.assessment.case import Case
from cds.assessment.describing import describe, number_text, rejection, with_unit
from cds.core.values import Values, within
from cds.models.verdict import Verdict
from cds.terminology.index import DONOR


def report_inputs(
    case: Case, used: list[str], values: dict[str, Values], known: dict[str, bool]
) -> None:
    model, report, timeline = case.model, case.report, case.timeline
    rejected = [
        rejection(timeline, name, result, reason)
        for name, reading in case.readings.items()
        for result, reason in reading.rejected
    ]
    # Limits in two units each reject the other's results: report what neither could read.
    settled = {result.source for _, found in case.against_limits for result in found.read}
    for name, found in case.against_limits:
        unread = [(r, reason) for r, reason in found.rejected if r.source not in settled]
        rejected += [rejection(timeline, name, *item) for item in unread]
        settled.update(result.source for result, _ in unread)
    distinct = {(r.input, r.source, r.original or ""): r for r in rejected}
    report.rejected = [distinct[key] for key in sorted(distinct)]
    beyond = []
    for name in used:
        slot, reading = model.slots[name], case.readings[name]
        source, concept = model.inputs[slot.input], model.concept(slot.input)
        if not reading.values:
            if source.assumption and name not in case.doubts:
                report.notes.append(source.assumption)
            continue
        band = str(values[name][0]) if source.bands and known[name] else None
        described = describe(timeline, concept, reading, band)
        if not known[name]:
            described.value = described.comparator = None
        (report.inputs if known[name] else report.narrowed)[name] = described
        if (
            source.range
            and not source.over_upper_limit
            and not within(reading.values, *source.range)
        ):
            low, high = map(number_text, source.range)
            span = with_unit(f"{low} to {high}", concept)
            beyond.append(f"{model.label(name)} {described.text} (studied: {span})")
    if beyond:
        report.notes.append(f"This is an extrapolation: {'; '.join(beyond)}.")


def report_tier(case: Case, verdict: Verdict, known: dict[str, bool]) -> None:
    model, report, definition = case.model, case.report, case.model.definition
    report.status = "bounded" if report.missing else "scored"
    report.tier, report.borderline = verdict.tier, verdict.borderline
    report.drivers = [d for d in verdict.drivers if all(known[name] for name in d.inputs)]
    report.rule = verdict.rule
    if verdict.score_range:
        low, high = (round(score, 6) for score in verdict.score_range)
        if report.missing:
            report.score_range = low, high
        else:
            report.score = low
    if verdict.open_stage:
        later = model.stages[verdict.open_stage].label
        report.notes.append(f"Results from {later} do not yet settle a tier, so this one stands.")
    if flips := [model.label(name) for name in verdict.worse_if_typical if known[name]]:
        report.notes.append(
            f"The rules are not monotonic: with normal {' or '.join(flips)}, this "
            f"patient {'could' if report.missing else 'would'} be {model.top_tier} risk."
        )
    if verdict.borderline and (other := getattr(definition.score, "borderline", None)):
        report.notes.insert(0, other.note)
    if definition.unscaled_note:
        report.notes.append(definition.unscaled_note)


def report_donor(case: Case) -> None:
    """Says whose results were used or, if the record does not settle that, asks."""
    donor, report = case.donor, case.report
    if donor is None:
        return
    report.donor, report.candidates = donor.person, donor.candidates
    report.gaps += [
        f"{person} could not be read, to tell their relation." for person in donor.unread
    ]
    if donor.person and len(donor.candidates) > 1:
        name = donor.candidates[donor.person]
        report.notes.append(f"The donor is {name}. Other relatives' results are not used.")
    elif donor.candidates and not donor.person:
        use = "The donor's inputs range over theirs" if donor.possible else "They are not used"
        people = "; ".join(donor.candidates.values())
        report.notes.append(
            f"Who was the donor? Results are recorded for: {people}. {use} until that is entered."
        )
        if not set(report.deciding).isdisjoint(case.model.donor_concepts):
            report.missing = [DONOR, *report.missing]
            report.deciding = [DONOR, *report.deciding]

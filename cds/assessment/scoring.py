"""Evaluates the model over all that each input could be, and ranks what is missing."""

from cds.assessment.case import Case
from cds.assessment.population import covered_values
from cds.assessment.reporting import report_inputs, report_tier
from cds.assessment.result import NotApplicable
from cds.core.values import Values, is_exact, union, within
from cds.models.anchors.diagnosis import baseline_end
from cds.models.definition import DiagnosisAnchor
from cds.models.formulas import bands_of
from cds.models.verdict import Slot, Uncovered


def score(case: Case) -> None:
    model, report, anchor = case.model, case.report, case.model.definition.anchor
    if isinstance(anchor, DiagnosisAnchor):
        reach = max(s.days[1] for s in model.inputs.values() if s.pick not in ("fact", "age"))
        case.timeline.baseline_ends = baseline_end(anchor, case.timeline, reach)
    values, known = {}, {}
    for name, slot in model.slots.items():
        values[name], known[name] = _possible(case, slot)
    try:
        verdict = model.evaluator.evaluate(values, case.recorded())
    except Uncovered as combination:
        parts = (f"{model.label(name)}: {values[name][0]}" for name in combination.slots)
        raise NotApplicable(f"The model does not cover this ({'; '.join(parts)}).") from None

    used = [name for name in model.slots if name in verdict.slots or name not in model.scored]
    report_inputs(case, used, values, known)
    # An assumption only settles whether the model applies. It never gives the score a value.
    assumed = {name for name, source in model.inputs.items() if source.if_unknown == "assume"}
    unknown = {name for name in used if not known[name]} - (assumed - model.scored)
    report.stage, report.course = verdict.stage, [] if case.doubts else verdict.course
    if case.doubts or verdict.tier is None:
        influence = {n: round(verdict.influence.get(n, 0), 9) for n in unknown - {*case.doubts}}
        ranked = sorted(influence, key=lambda name: (-influence[name], name))
        report.missing = case.doubts + ranked
        open_tier = [name for name in ranked if influence[name] and verdict.tier is None]
        report.deciding = (case.doubts + open_tier) or ranked
    else:
        report.missing = sorted(unknown)
        report_tier(case, verdict, known)


def _possible(case: Case, slot: Slot) -> tuple[Values, bool]:
    """What the score is to see of an input, and whether that makes it known."""
    source, recorded = case.model.inputs[slot.input], case.read(slot).values
    values = covered_values(source, recorded) or case.model.when_missing[slot.input]
    seen = bands_of(values, source.bands) if source.bands else values
    if recorded and (is_exact(seen) or slot.name not in case.model.scored):
        return seen, slot.name not in case.doubts
    if recorded and source.range and not source.bands:
        # A bound stops at the study's range, but a recorded value beyond it stays possible.
        span = source.range
        seen = union(within((value,), *span) or (value,) for value in values)
    return seen, False

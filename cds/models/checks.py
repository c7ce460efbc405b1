"""Finds the mistakes in a definition that its schema cannot see, before any patient meets them.

Each check yields messages of the form `place: cause`. The anchor and the score check themselves.
"""

from collections.abc import Iterator

from cds.chart.resource_types import types_holding
from cds.models.definition import Definition, Input
from cds.models.mistakes import unknown
from cds.models.signing import signing_mistakes
from cds.terminology.index import Terminology


def first_mistake(definition: Definition, terminology: Terminology) -> str | None:
    """Each check may rely on those before it having passed."""
    checks = (
        _concepts,
        definition.anchor.mistakes,
        _findings,
        _inputs,
        definition.score.mistakes,
        _actions,
        signing_mistakes,
        _evidence,
    )
    for check in checks:
        if mistake := next(check(definition, terminology), None):
            return mistake
    return None


def _concepts(definition: Definition, terminology: Terminology) -> Iterator[str]:
    anchor = definition.anchor
    named = {
        "inputs": list(definition.inputs),
        "anchor": anchor.concepts() + anchor.later_concepts() + anchor.code_lists(),
        "anchor.plan": anchor.plan_concepts(),
        "anchor.signs": anchor.signs + anchor.advance_signs,
        "population": definition.population.concepts_if_unconfirmed(),
        "a derivation": [name for each in definition.derivations() for name in each.concepts()],
        "a finding": [finding.concept for finding in definition.findings()],
        "a finding's part": [f.part.concept for f in definition.findings() if f.part],
        "specimens": [*definition.specimens, *definition.specimens.values()],
        "actions": [name for a in definition.actions for name in (a.order, *a.done_by)],
    }
    yield from unknown("anchor", "input", anchor.needed_inputs(), definition.inputs)
    for place, names in named.items():
        yield from unknown(place, "mapped concept", names, terminology.concepts)
    yield from unknown("anchor.also_ask", "input", anchor.also_ask, definition.inputs)


def _findings(definition: Definition, terminology: Terminology) -> Iterator[str]:
    for finding in definition.findings():
        concept, place = terminology.concepts[finding.concept], f"finding '{finding.concept}'"
        if not types_holding(concept):
            yield f"{place}: a list is never searched for; name a concept that includes it"
        if finding.answer:
            yield from unknown(place, "answer", [finding.answer], concept.answers)
        if (finding.above, finding.below) != (None, None) and not concept.entry.plausible:
            yield f"{place}: only a number can be `above` or `below`"
        if finding.part:
            answers = terminology.concepts[finding.part.concept].answers
            yield from unknown(f"{place}, part", "answer", [finding.part.answer], answers)
        if finding.of_anchor and concept.entry.kind != "procedure":
            yield f"{place}: only a procedure can be `of_anchor`"


def _inputs(definition: Definition, terminology: Terminology) -> Iterator[str]:
    earlier: list[str] = []
    for name, source in definition.inputs.items():
        concept, place = terminology.concepts[name], f"inputs.{name}"
        if concept.entry.kind not in ("quantity", "count", "choice", "yes-no"):
            yield f"{place}: a {concept.entry.kind} cannot be an input"
        if _is_used_as_number(source) and not concept.entry.plausible:
            yield f"{place}: it is treated as a number, which this concept is not"
        given = [*(source.covers or ()), *(f.value for f in (*source.implied, *source.ruled_out))]
        if source.follows:
            yield from unknown(place, "earlier input", [source.follows.input], earlier)
            given += source.follows.values.values()
        yield from unknown(place, "answer", given, concept.answers)
        if source.derived:
            yield from source.derived.mistakes(name, terminology)
        earlier.append(name)


def _is_used_as_number(source: Input) -> bool:
    has_limits = source.bands or source.range or source.covers_range or source.over_upper_limit
    return bool(has_limits) or source.pick not in ("fact", "latest", "closest")


def _actions(definition: Definition, terminology: Terminology) -> Iterator[str]:
    for action in definition.actions:
        place, entry = f"action '{action.id}'", terminology.concepts[action.order].entry
        if entry.kind not in ("order", "drug") or entry.order_as is None:
            yield f"{place}: '{action.order}' is not an order or drug with an `order_as` code"
        yield from unknown(place, "tier", action.tiers or (), definition.tiers)
        inputs = [*action.measures, *([action.when.input] if action.when else ())]
        yield from unknown(place, "input", inputs, definition.inputs)
        if action.when and not terminology.concepts[action.when.input].entry.plausible:
            yield f"{place}: `when` needs an input that is a number"
        if sum(other.id == action.id for other in definition.actions) > 1:
            yield f"{place}: two actions have this id"
    actions = [action.id for action in definition.actions]
    for notice in definition.notices:
        yield from unknown("notices", "action", notice.withdraws + notice.suggests, actions)
    yield from unknown("after_outcome", "action", definition.after_outcome.suggests, actions)


def _evidence(definition: Definition, terminology: Terminology) -> Iterator[str]:
    stages, place = definition.score.stages_by_id(), "evidence.figures"
    for figures in definition.evidence.figures:
        yield from unknown(place, "stage", filter(None, [figures.stage]), stages)
        yield from unknown(place, "tier", figures.rates | figures.hazard_ratios, definition.tiers)

"""Finds the mistakes in a definition that its schema cannot see, before any patient does."""

from collections import Counter
from collections.abc import Iterable, Iterator

from cds.models.definition import Definition
from cds.models.formulas import Formula, Logistic, Odds, Rules, Stage, Staged, Term
from cds.models.model import formulas_of, levels_of
from cds.models.rules import factors_of
from cds.terminology.index import Terminology


def first_fault(definition: Definition, terminology: Terminology) -> str | None:
    """Each check may rely on those before it having passed."""
    for check in (_concepts, _anchor, _findings, _inputs, _score, _actions, _evidence):
        if fault := next(check(definition, terminology), None):
            return fault
    return None


def _unknown(place: str, what: str, names: Iterable[str], known: Iterable[str]) -> Iterator[str]:
    known = list(known)
    return (f"{place}: there is no {what} '{name}'" for name in names if name not in known)


def _concepts(definition: Definition, terminology: Terminology) -> Iterator[str]:
    anchor = definition.anchor
    named = {
        "inputs": list(definition.inputs),
        "anchor": anchor.concepts() + anchor.later_concepts() + anchor.code_lists(),
        "a finding": [finding.concept for finding in definition.findings()],
        "a finding's part": [f.part.concept for f in definition.findings() if f.part],
        "specimens": [*definition.specimens, *definition.specimens.values()],
        "actions": [name for a in definition.actions for name in (a.order, *a.done_by)],
    }
    yield from _unknown("anchor", "input", anchor.needed_inputs(), definition.inputs)
    for place, names in named.items():
        yield from _unknown(place, "mapped concept", names, terminology.concepts)
    yield from _unknown("anchor.also_ask", "input", anchor.also_ask, definition.inputs)


def _anchor(definition: Definition, terminology: Terminology) -> Iterator[str]:
    return definition.anchor.faults(definition, terminology)


def _findings(definition: Definition, terminology: Terminology) -> Iterator[str]:
    for finding in definition.findings():
        concept, place = terminology.concepts[finding.concept], f"finding '{finding.concept}'"
        if not concept.resource_types:
            yield f"{place}: a list is never searched for; name a concept that includes it"
        if finding.answer:
            yield from _unknown(place, "answer", [finding.answer], concept.answers)
        if (finding.above, finding.below) != (None, None) and not concept.entry.plausible:
            yield f"{place}: only a number can be `above` or `below`"
        if finding.part:
            answers = terminology.concepts[finding.part.concept].answers
            yield from _unknown(f"{place}, part", "answer", [finding.part.answer], answers)
        if finding.of_anchor and concept.entry.kind != "procedure":
            yield f"{place}: only a procedure can be `of_anchor`"


def _inputs(definition: Definition, terminology: Terminology) -> Iterator[str]:
    earlier: list[str] = []
    for name, source in definition.inputs.items():
        concept, place = terminology.concepts[name], f"inputs.{name}"
        if concept.entry.kind not in ("quantity", "count", "choice", "yes-no"):
            yield f"{place}: a {concept.entry.kind} cannot be an input"
        numeric = source.bands or source.range or source.covers_range or source.over_upper_limit
        if (
            numeric or source.pick not in ("fact", "latest", "closest")
        ) and not concept.entry.plausible:
            yield f"{place}: it is treated as a number, which this concept is not"
        given = [*(source.covers or ()), *(f.value for f in (*source.implied, *source.ruled_out))]
        if source.follows:
            yield from _unknown(place, "earlier input", [source.follows.input], earlier)
            given += source.follows.values.values()
        yield from _unknown(place, "answer", given, concept.answers)
        earlier.append(name)


def _score(definition: Definition, terminology: Terminology) -> Iterator[str]:
    levels = {n: levels_of(s, terminology.concepts[n]) for n, s in definition.inputs.items()}
    for formula in formulas_of(definition):
        for term in formula.terms:
            yield from _unknown("score", "input", term.inputs, levels)
            yield from _term(term, definition, levels)
        yield from _formula(formula, definition, terminology)
    score = definition.score
    if isinstance(score, Rules):
        if score.index:
            if score.index.id in levels:
                yield f"score.index.id: '{score.index.id}' is already an input"
            levels[score.index.id] = [band.name for band in score.index.bands]
        yield from _unknown("score.rules", "input", factors_of(score), levels)
        for rule in score.rules:
            for name, level in rule.when.items():
                yield from _unknown(f"score.rules, {name}", "band or answer", [level], levels[name])
        tiers = [score.otherwise, *(rule.tier for rule in score.rules)]
    else:
        tiers = [band.name for formula in formulas_of(definition) for band in formula.bands]
    yield from _unknown("score", "tier", tiers, definition.tiers)


def _term(term: Term, definition: Definition, levels: dict[str, list[str]]) -> Iterator[str]:
    place = f"score, the term of {' and '.join(term.inputs)}"
    for name in term.inputs:
        source = definition.inputs[name]
        if bool(levels[name]) != bool(term.codes):
            yield f"{place}: categories need `codes`, and numbers take none"
        elif term.site_scaled:
            if not isinstance(definition.score, Logistic | Odds):
                yield f"{place}: only a logistic or odds score can be `site_scaled`"
            elif isinstance(definition.score, Logistic) and definition.score.calibration:
                yield f"{place}: a calibrated score cannot change with the site's settings"
        elif not (
            source.typical in levels[name] if term.codes else isinstance(source.typical, float)
        ):
            yield f"inputs.{name}: it needs a `typical` value, as the score sees it"
        elif not term.codes and source.range is None:
            yield f"inputs.{name}: it needs the `range` that it may have when missing"
    if term.codes:
        yield from _unknown(place, "code for", levels[term.inputs[0]], term.codes)
        yield from _unknown(place, "band or answer", term.codes, levels[term.inputs[0]])
        for row in term.codes.values():
            if isinstance(row, dict):
                yield from _unknown(place, "band or answer", row, levels[term.inputs[1]])


def _formula(formula: Formula, definition: Definition, terminology: Terminology) -> Iterator[str]:
    uses = Counter(term.inputs[0] for term in formula.terms if not term.codes)
    for name, count in uses.items():
        if count > 1 and terminology.concepts[name].entry.kind != "count":
            yield f"score: '{name}' is in several terms, so its range could not be found exactly"
    if isinstance(formula, Stage):
        place = f"score, stage {formula.id}"
        used = [name for term in formula.terms for name in term.inputs]
        yield from _unknown(place, "term of", formula.needs_one_of, used)
        yield from _unknown(place, "meaning of", [b.name for b in formula.bands], formula.meaning)


def _actions(definition: Definition, terminology: Terminology) -> Iterator[str]:
    for action in definition.actions:
        place, entry = f"action '{action.id}'", terminology.concepts[action.order].entry
        if entry.kind not in ("order", "drug") or entry.order_as is None:
            yield f"{place}: '{action.order}' is not an order or drug with an `order_as` code"
        yield from _unknown(place, "tier", action.tiers or (), definition.tiers)
        inputs = [*action.measures, *([action.when.input] if action.when else ())]
        yield from _unknown(place, "input", inputs, definition.inputs)
        if action.when and not terminology.concepts[action.when.input].entry.plausible:
            yield f"{place}: `when` needs an input that is a number"
        if sum(other.id == action.id for other in definition.actions) > 1:
            yield f"{place}: two actions have this id"
    actions = [action.id for action in definition.actions]
    for notice in definition.notices:
        yield from _unknown("notices", "action", notice.withdraws + notice.suggests, actions)
    yield from _unknown("after_outcome", "action", definition.after_outcome.suggests, actions)


def _evidence(definition: Definition, terminology: Terminology) -> Iterator[str]:
    score, place = definition.score, "evidence.figures"
    stages = [stage.id for stage in score.stages] if isinstance(score, Staged) else []
    for figures in definition.evidence.figures:
        yield from _unknown(place, "stage", filter(None, [figures.stage]), stages)
        yield from _unknown(place, "tier", figures.rates | figures.hazard_ratios, definition.tiers)

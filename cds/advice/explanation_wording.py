"""An explanation in a clinician's words, for cards, pages and alerts alike. Nothing is escaped."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby, islice, pairwise

from cds.advice import wording
from cds.advice.plain_words import highest_in_life, named
from cds.assessment.explanation import Explanation, Option
from cds.assessment.scopes import Scope, scopes_of
from cds.core.markdown import listed
from cds.core.values import Values, ends, tidy
from cds.models.model import Model
from cds.models.phrases import capitalised, inline, number_text, with_unit, written_unit
from cds.models.scores.bands import Band, bands_of, limits_of

NO_INPUT_DECIDES = "No single input would change the tier."
_MAIN_REASONS = 2
_INDISTINCT = 1e-4  # No page gives a score with more decimals than this.


def reasons(explanation: Explanation) -> str:
    """The advice after an outcome; else what would settle the tier; else what decides it."""
    model, found = explanation.model, explanation.found
    if found.outcome:
        return model.definition.after_outcome.advice
    if found.tier is None:
        names = [named(model, name) for name in wording.wanted(found)]
        opening = "Needed, most decisive first" if len(names) > 1 else "Needed"
        return f"{opening}: {'; '.join(names)}." if names else ""

    def with_value(name: str) -> str:
        recorded = explanation.recorded[name]
        value = inline(recorded.text)
        if recorded.original and wording.is_capped(model, name, recorded):
            value = f"{recorded.original}, scored as {value}"
        elif recorded.converted:
            value = f"{value}, from {written_unit(recorded.original)}"
        otherwise = tiers_by_value(explanation, name)
        return f"{named(model, name)} ({'; '.join(filter(None, [value, otherwise]))})"

    if deciding := list(islice(in_brief(explanation, explanation.deciding()), _MAIN_REASONS)):
        return f"Decided by {listed(list(map(with_value, deciding)))}."
    main = list(islice(in_brief(explanation, explanation.weightiest()), _MAIN_REASONS))
    rests_on = f"It rests most on {listed(list(map(with_value, main)))}." if main else ""
    return " ".join(filter(None, [no_input_decides(explanation), rests_on]))


def no_input_decides(explanation: Explanation) -> str:
    found = explanation.found
    is_settled = found.tier and explanation.tiers and not found.later_missing
    return NO_INPUT_DECIDES if is_settled and not any(explanation.deciding()) else ""


def in_brief(explanation: Explanation, names: Iterable[str]) -> Iterator[str]:
    """Leaves out a treatment whose other answers could only lower the tier.

    With no room to say that a score is not the effect of a treatment, it would read as advice.
    """
    scopes, tiers = scopes_of(explanation.model), list(explanation.model.definition.tiers)

    def can_raise(name: str) -> bool:
        highest = (option.tiers[-1] for option in explanation.changes(name))
        return any(tiers.index(tier) > tiers.index(explanation.tiers[0]) for tier in highest)

    return (name for name in names if not scopes[name].is_treatment or can_raise(name))


def tiers_by_value(explanation: Explanation, name: str) -> str:
    """For a missing input the tier of each answer, and for a known one the other tiers it can give.

    Such as `low if favorable; high if intermediate or adverse`. It is empty if there is nothing
    to tell.
    """
    found, scope = explanation.found, scopes_of(explanation.model).get(name)
    if scope is None:
        return _if_it_applies(explanation, name) if name in found.doubts else ""
    if name in (found.later_missing if found.tier else found.missing):
        return _each_answer(explanation, scope)
    return "; ".join(_change(explanation, scope, each) for each in explanation.changes(name))


def _each_answer(explanation: Explanation, scope: Scope) -> str:
    """The answers that would settle the tier, or end the assessment."""
    found, options = explanation.found, explanation.options(scope.name)
    is_moot = len(explanation.tiers) == 1 and not (found.tier or scope.name in found.doubts)
    if is_moot or not options:
        return ""
    settling = [each for each in options if len(each.tiers) < 2]
    if not settling or (found.tier and len(options) == 1):
        return "not enough alone"
    parts = [
        f"{_any_of(each.tiers) or 'not covered'} if {_values_text(scope, each.values)}"
        for each in settling
    ]
    return "; ".join(parts + ["otherwise still open"] * (len(settling) < len(options)))


def _if_it_applies(explanation: Explanation, name: str) -> str:
    """For an input that only says whether the model applies."""
    model = explanation.model
    source = model.inputs.get(name)
    if source is None or not source.covers:
        return ""
    answers = model.concept(name).answers
    covered = listed([inline(answers.get(each, each)) for each in source.covers], "or")
    is_the_last_doubt = len(explanation.found.doubts) == len(explanation.tiers) == 1
    if is_the_last_doubt:
        return f"{explanation.tiers[0]} if {covered}; otherwise not covered"
    return f"applies only if {covered}"


def _change(explanation: Explanation, scope: Scope, option: Option) -> str:
    others = [tier for tier in option.tiers if tier != explanation.found.tier]
    could = "could be " if len(others) < len(option.tiers) else ""
    return f"{could}{_any_of(others)} if {_values_text(scope, option.values)}"


def _any_of(tiers: Sequence[str]) -> str:
    return f"{tiers[0]} to {tiers[-1]}" if len(tiers) > 2 else " or ".join(tiers)


@lru_cache(maxsize=1024)
def _values_text(scope: Scope, values: Values) -> str:
    if scope.source.bands:
        return _bands_text(scope, scope.source.bands, values)
    if scope.levels:
        return listed([inline(scope.concept.answers.get(str(v), str(v))) for v in values], "or")
    (low, high), numbers = ends(values[0]), scope.numbers
    if low == high or (low == numbers[0]) == (high == numbers[-1]):
        return _amount(scope, low, high)
    return (
        f"{_amount(scope, high)} or less" if low == numbers[0] else f"{_amount(scope, low)} or more"
    )


def _amount(scope: Scope, *numbers: float) -> str:
    text = " to ".join(dict.fromkeys(map(number_text, numbers)))
    is_ratio = scope.source.over_upper_limit
    return f"{text} x upper limit" if is_ratio else with_unit(text, scope.concept)


def _bands_text(scope: Scope, bands: Sequence[Band], names: Values) -> str:
    """Gives the numbers, as a band's name may mean nothing outside the definition."""
    if scope.concept.entry.kind == "count":
        by_band = groupby(scope.numbers, lambda x: bands_of((x,), bands)[0] in names)
        runs = [list(numbers) for is_named, numbers in by_band if is_named]
        top = highest_in_life(scope.concept, scope.numbers[-1])
        runs = [[x for x in run if x <= top and scope.was_studied(x, x)] for run in runs]
        return " or ".join(_amount(scope, run[0], run[-1]) for run in runs if run)
    edges = pairwise([None, *bands])
    by_name = groupby(edges, lambda pair: pair[1] is not None and pair[1].name in names)
    stretches = [list(pairs) for is_named, pairs in by_name if is_named]
    return " or ".join(_between(scope, pairs[0][0], pairs[-1][1]) for pairs in stretches)


def _between(scope: Scope, before: Band | None, last: Band | None) -> str:
    """The numbers from the end of one band to the end of a later one."""
    limits = []
    if before and before.limit is not None:
        amount = _amount(scope, before.limit)
        limits.append(f"above {amount}" if before.below is None else f"at least {amount}")
    if last and last.limit is not None:
        amount = _amount(scope, last.limit)
        limits.append(f"up to {amount}" if last.below is None else f"under {amount}")
    if before and last and before.below is not None and last.up_to is not None:
        return _amount(scope, before.below, last.up_to)
    return " and ".join(limits).replace(" 1 x upper limit", " the upper limit") or "any value"


def score_and_margin(explanation: Explanation, in_brief: bool = False) -> str:
    """The score or its range, and how far that is from the nearest threshold."""
    model, scores, stage = explanation.model, explanation.scores, explanation.found.stage
    score = model.definition.score
    line = score.score_line(model, scores, stage, in_brief) if scores else ""
    if not line:
        return ""
    return f"{line.removesuffix('.')} {_margin(scores, score.score_bands(stage))}."


def _margin(scores: Sequence[float], bands: Sequence[Band]) -> str:
    limits, is_range = limits_of(bands), scores[0] != scores[-1]
    threshold = "the threshold" if len(limits) == 1 else "a threshold"
    if bands_of((scores[0],), bands) != bands_of((scores[-1],), bands):
        return f"spans {threshold}"
    distance, limit = min((tidy(abs(x - limit)), limit) for x in scores for limit in limits)
    if distance < _INDISTINCT:
        return f"{'reaches' if is_range else 'is at'} {threshold}"
    decimals = 0 if distance % 1 == 0 else max(2, -math.floor(math.log10(distance)))
    if is_range:  # "At least" must not be rounded up.
        distance = math.floor(tidy(distance * 10**decimals)) / 10**decimals
    side = "over" if scores[0] > limit else "under"
    which = threshold if len(limits) == 1 else f"{limit:g}"
    return f"is {'at least ' * is_range}{distance:.{decimals}f} {side} {which}"


def explained_inputs(explanation: Explanation) -> Iterator[tuple[str, str]]:
    """Every input that bears on the tier, with what its values give: the missing ones first."""
    found = explanation.found
    lacking = wording.wanted(found) + ([] if found.tier else found.deciding + found.not_yet_known)
    for name in dict.fromkeys([*lacking, *explanation.deciding()]):
        if text := tiers_by_value(explanation, name):
            yield name, capitalised(text)


def reference_patient(explanation: Explanation) -> str:
    """Without this, an input that equals its reference would seem to play no part in the tier."""
    tiers = explanation.tiers_if_typical()
    if not tiers:
        return "The reference patient need not be at low risk."
    is_lowest = tiers[0] == next(iter(explanation.model.definition.tiers))
    already = "" if is_lowest else "already "
    return f"A patient with every reference value is {already}at {_any_of(tiers)} risk."


def typical_text(model: Model, name: str) -> str:
    """The `typical` value of a scored input."""
    scope = scopes_of(model)[name]
    return _values_text(scope, scope.typical)

"""Whatever could change an answer, or what to do about it. A card never leaves these out."""

from collections.abc import Iterator

from cds.advice import wording
from cds.advice.plain_words import without_addresses
from cds.assessment.assessment import Assessment, Rejection
from cds.assessment.explanation import Explanation
from cds.models.model import Model

_NOT_A_WARNING = "Not a warning"


def notes(model: Model, found: Assessment) -> list[str]:
    """The assessment's notes. For a highest tier that does not warn, the first one says why."""
    texts = list(dict.fromkeys(map(without_addresses, found.notes)))
    if found.tier != model.top_tier or found.firm:
        return texts
    if cause := next(_notes_against_a_warning(model, found), None):
        cause = without_addresses(cause)
        return [f"{_NOT_A_WARNING}. {cause}", *(text for text in texts if text != cause)]
    return [f"{_NOT_A_WARNING}: {_why_no_warning(model, found)}.", *texts]


def _notes_against_a_warning(model: Model, found: Assessment) -> Iterator[str]:
    """The notes of the definition's that keep a tier from being firm, as far as they were given."""
    doubting = [notice.note for notice in model.definition.notices if not notice.firm]
    doubting += model.definition.score.borderline_notes() if found.borderline else ()
    return (note for note in doubting if note in found.notes)


def _why_no_warning(model: Model, found: Assessment) -> str:
    if found.provisional:
        return "it is provisional"
    if not model.definition.firm:
        return "this cut-off is not validated"
    if wording.at_day_zero(model, found):
        return "the figure is out of date"
    if found.borderline:
        return "the tier is borderline"
    return "the record leaves a doubt"


def rejections_that_matter(explanation: Explanation) -> list[Rejection]:
    """All of them, unless no values in their place could change the tier or end the card."""
    model, found = explanation.model, explanation.found
    if not found.rejected:
        return []
    limited = {each.concept for each in (*model.definition.exclusions, *model.definition.notices)}

    def only_moves_the_score(name: str) -> bool:
        is_used = name in explanation.recorded or name in found.missing
        if not (is_used and name in model.scored):
            return False
        slot = model.slots[name]
        return slot.input not in limited and not model.inputs[slot.input].outside

    scored = {each.input for each in found.rejected if only_moves_the_score(each.input)}
    harmless = () if explanation.could_turn_on(scored) else scored
    mattering = [each for each in found.rejected if each.input not in harmless]
    mattering.sort(key=lambda each: each.date or "", reverse=True)
    latest = {each.input: each for each in reversed(mattering)}

    def rank(each: Rejection) -> tuple[bool, ...]:
        """Each input's latest comes first: of those that could be news, and then of the missing."""
        is_latest, concept = latest[each.input] is each, each.input.partition("@")[0]
        return not is_latest, concept not in limited, each.input in found.inputs

    return sorted(mattering, key=rank)

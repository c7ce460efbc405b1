"""A card's one table: an input, its value, and the tiers that its values give."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

from cds.advice import wording
from cds.advice.explanation_wording import in_brief, tiers_by_value
from cds.advice.plain_words import short_date, title_of
from cds.advice.questions import name_of
from cds.assessment.assessment import InputValue
from cds.assessment.explanation import Explanation
from cds.core.markdown import escape, table
from cds.models.phrases import capitalised


class CardRow(NamedTuple):
    """Its cells are Markdown."""

    label: str
    value: str
    tiers: str


class CardTable:
    """It offers rows, and the card puts those that it has room for into `rows`."""

    def __init__(self, explanations: Sequence[Explanation], in_full: bool) -> None:
        self._explanations, self._in_full = explanations, in_full
        self.rows: dict[str, CardRow] = {}

    def markdown(self) -> str:
        rows = list(self.rows.values())
        if any(row.tiers for row in rows):
            return table(("Input", "Value", "Tier"), rows)
        return table(("Input", "Value"), (row[:2] for row in rows)) if rows else ""

    def candidates(self) -> Iterator[str]:
        """Each model's inputs in turn, from those that matter most, unless they have a row."""
        ranked = zip_longest(*map(self._ranked, self._explanations))
        return (name for names in ranked for name in names if name and name not in self.rows)

    def _ranked(self, explanation: Explanation) -> Iterator[str]:
        found = explanation.found
        if found.outcome:
            yield found.outcome.input
        if found.tier:
            yield from in_brief(explanation, explanation.deciding())
            yield from in_brief(explanation, explanation.weightiest())
        elif not found.deciding:
            yield from found.not_yet_known
        if self._in_full:
            yield from (name for name in explanation.model.slots if _has(explanation, name))

    def row(self, name: str) -> CardRow:
        having = [each for each in self._explanations if each.found.outcome or _has(each, name)]
        if len(self._explanations) > 1:
            texts = ((each.model, tiers_by_value(each, name)) for each in having)
            tiers = ". ".join(f"{name_of(model)}: {text}" for model, text in texts if text)
        else:
            tiers = capitalised(tiers_by_value(having[0], name))
        if not tiers and all(each.is_idle(name) for each in having) and self._says_what_decides:
            tiers = "Weighs, but not alone"
        # One model may know as much as it needs of a value that is too vague for another.
        neediest = min(having, key=lambda each: name in each.found.inputs)
        label = escape(title_of(neediest.model, name))
        return CardRow(label, self._value(neediest, name), escape(tiers))

    @cached_property
    def _says_what_decides(self) -> bool:
        """Whether there is a column of tiers, which should then have no unexplained blank."""
        return any(any(in_brief(each, each.deciding())) for each in self._explanations)

    def _value(self, explanation: Explanation, name: str) -> str:
        model, found = explanation.model, explanation.found
        value: InputValue | None = found.outcome or explanation.recorded.get(name)
        if value is None:
            if any(proposal.input == name for proposal in found.proposed):
                return "**to confirm**"
            if name in found.not_yet_known:
                return "not yet known"
            window = wording.window(model, found, name)
            return f"**missing** ({window})" if window else "**missing**"
        text = wording.value_text(model, name, value, in_brief=not self._in_full)
        slot = model.slots.get(name)
        is_a_result = slot is None or model.inputs[slot.input].has_window
        if value.date and (is_a_result or self._in_full):
            text += f", {short_date(value.date, found.as_of)}"
        is_wanted = name in found.later_missing or (name in found.narrowed and not found.tier)
        return f"**not exact:** {escape(text)}" if is_wanted else escape(text)


def _has(explanation: Explanation, name: str) -> bool:
    found = explanation.found
    return name in explanation.recorded or name in found.missing or name in found.later_missing

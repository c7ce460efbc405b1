"""Finds the values that the mappings take from a plan, or says plainly why one is not there.

A concept's `from_plan` names a measure and a concept of kind `structure`, whose codes are the names
that such a structure has in a planning system. A name must match whole, in any case.
"""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from cds.core.markdown import listed
from cds.dosimetry.treatment_plan import Structure, TreatmentPlan
from cds.models.phrases import number_text, quote, with_unit
from cds.terminology.index import Concept, Terminology
from cds.terminology.schema import FromPlan


class PlanValue(NamedTuple):
    input: str
    value: float | None = None
    """In the input's unit."""
    structure: str = ""
    why_not: str = ""
    """If there is no value, sentences that say why."""


def _plain(name: str) -> str:
    """Punctuation stays, since `PTV!_5500` and `PTV_5500` are different structures."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class _Source(NamedTuple):
    concept: Concept
    rule: FromPlan
    names: list[str]

    def is_named(self, name: str) -> bool:
        return _plain(name) in map(_plain, self.names)


class PlanInputs:
    """Those of the concepts, or of all concepts, that a plan can give."""

    def __init__(self, terminology: Terminology, among: Iterable[str] | None = None) -> None:
        self._sources = []
        for name in terminology.concepts if among is None else among:
            concept = terminology.concepts[name]
            if rule := concept.entry.from_plan:
                structure = terminology.concepts[rule.structure]
                if structure.category != "structure":  # A site uses this id for something else.
                    structure = terminology.concepts[terminology.built_in(rule.structure)]
                names = list(dict.fromkeys(code for _, code in structure.codes))
                self._sources.append(_Source(concept, rule, names))
        self.concepts = {source.concept.id: source.concept for source in self._sources}

    def needs(self, structure: str) -> bool:
        return any(source.is_named(structure) for source in self._sources)

    def values(self, plan: TreatmentPlan) -> list[PlanValue]:
        return [_value(source, plan) for source in self._sources]

    def text(self, found: PlanValue) -> str:
        """Such as `17,666.2 cm3`, with every digit that is kept."""
        return with_unit(f"{found.value:,.12g}", self.concepts[found.input])


def _value(source: _Source, plan: TreatmentPlan) -> PlanValue:
    matches = [each for each in plan.structures if source.is_named(each.name)]
    if len(matches) == 1:
        return _measure(source, matches[0])
    if matches:
        names = listed([quote(each.name) for each in matches])
        why_not = f"More than one structure could be meant: {names}."
    elif empty := [name for name in plan.empty if source.is_named(name)]:
        why_not = f"The structure {quote(empty[0])} is empty. {source.rule.if_absent}"
    else:
        names = listed(source.names, "or") if source.names else "in the mappings"
        why_not = f"No structure is named {names}. {source.rule.if_absent}"
    return PlanValue(source.concept.id, why_not=why_not.strip())


def _measure(source: _Source, structure: Structure) -> PlanValue:
    concept, name = source.concept, quote(structure.name)
    if source.rule.measure == "volume":
        value = structure.volume_cm3
    else:
        value = structure.dmax_gy if structure.dmax_at_least_gy is None else None
    if value is None:
        return PlanValue(concept.id, why_not=f"{name} does not give it: {structure.note}.")
    low, high = concept.entry.plausible or (0, 0)
    if not low <= value <= high:
        given = with_unit(number_text(value), concept)
        why_not = f"{name} gives {given}, outside the plausible {low:,g} to {high:,g}."
        return PlanValue(concept.id, why_not=why_not)
    return PlanValue(concept.id, value, name)

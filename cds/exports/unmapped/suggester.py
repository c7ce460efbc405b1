"""What one code, unit or answer in a record suggests mapping.

A `Suggestion` becomes a row that a person confirms with one word, so nothing is suggested that
would give a wrong value if it were confirmed without much thought.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.measurements import Rejected, as_recorded, read_value
from cds.chart.resource_types import RESOURCE_TYPES
from cds.core.amounts import parse_amount
from cds.models.phrases import quote
from cds.site import Site
from cds.terminology.index import PATIENT, Code, Concept
from cds.terminology.lookalikes import (
    Lookalikes,
    dimension,
    has_factor,
    is_official,
    is_published,
    named_answers,
    possible_answers,
)

_ANSWER_NOTE = (
    "Only if it always means one of these, enter that answer: {}. Otherwise leave it unconfirmed."
)


class Suggestion(NamedTuple):
    """A row of a site's mapping file. Its `kind` is `code`, `unit` or `answer`."""

    concept: str
    kind: str
    system: str = ""
    code: str = ""
    unit: str = ""
    word: str = ""


class NotedSuggestion(NamedTuple):
    """A suggestion, with what to tell the person who confirms it."""

    suggestion: Suggestion
    note: str
    display: str = ""
    """What to show in place of the code's own names."""


def codes_of(coded: fhir.CodeableConcept | None) -> list[Code]:
    codings = coded.coding if coded else ()
    return [(c.system, c.code.strip()) for c in codings if c.system and c.code and c.code.strip()]


class Suggester:
    def __init__(self, site: Site) -> None:
        self._terminology = terminology = site.terminology
        self._unit_words = terminology.file.unit_words
        used = {name for model in site.models.values() for name in model.deciding_concepts}
        self.used = {name: terminology.concepts[name] for name in sorted(used - {PATIENT})}
        self._inputs = {name for model in site.models.values() for name in model.inputs}
        wanted = {name: c for name, c in self.used.items() if c.entry.kind != "panel"}
        # A result such as a blood group belongs in the list that donor and recipient share.
        for concept in [c for c in wanted.values() if c.is_result]:
            lists = (terminology.concepts[name] for name in concept.entry.includes)
            wanted |= {c.id: c for c in lists if c.entry.kind == "list"}
        self._lookalikes = cache(Lookalikes(wanted.values(), self._unit_words).find)

    def lookalikes(
        self, resource_type: str, coded: fhir.CodeableConcept, unit: str, panel: str
    ) -> list[Concept]:
        """The concepts that an unmapped code's names resemble.

        A published code means what its standard says, however a site labels it.
        Urine albumin's LOINC code can be labelled "Albumin", so such a code needs its full name.
        """
        for coding in coded.coding:
            is_labelled = not is_official(coding.display or "")
            if is_labelled and self._is_published(coding.system or "", coding.code or ""):
                return []
        return self._lookalikes(
            RESOURCE_TYPES[resource_type].holds, tuple(coded.wording()), unit, panel
        )

    def _is_published(self, system: str, code: str) -> bool:
        return bool(code) and is_published(self._terminology, system, code.strip())

    def units_of(self, part: fhir.Valued) -> list[str]:
        """The ways in which a result states its unit."""
        if quantity := part.value_quantity:
            return [u.strip() for u in (quantity.unit, quantity.code) if u and u.strip()]
        amount = parse_amount(part.value_string or "")
        rest = amount.unit if amount else ""
        # What follows a number in a text is often no unit: "+/- 5", "/10", "(hemolysed)".
        return [rest] if dimension(rest, self._unit_words) else []

    def for_unit(
        self, concepts: Sequence[Concept], units: Sequence[str]
    ) -> Iterator[NotedSuggestion]:
        """Suggests mapping a result's unit, if no concept that has its code knows it."""
        numbers = [concept for concept in concepts if concept.entry.kind == "quantity"]
        if not units or any(concept.units.find(unit) for concept in numbers for unit in units):
            return
        for concept in numbers:
            if all(has_factor(unit, concept, self._unit_words) for unit in units):
                yield NotedSuggestion(
                    Suggestion(concept.id, "unit", unit=units[0]), _factor_note(concept)
                )

    def for_answer(
        self, concepts: Sequence[Concept], part: fhir.Valued
    ) -> Iterator[NotedSuggestion]:
        """Suggests mapping a result's value, if no concept that has its code can read it."""
        asked = [concept for concept in concepts if concept.answers]
        text, coded = as_recorded(part), part.value_codeable_concept
        if not (coded or part.value_string) or any(_reads(concept, part) for concept in asked):
            return
        codes = codes_of(coded)
        if not codes and (parse_amount(text) or text != quote(text)):
            return  # A number or a narrative is not a word for an answer.
        for concept in asked:
            if answers := self._answers(concept, (coded and coded.wording()) or [text], codes):
                note = _ANSWER_NOTE.format(", ".join(answers))
                suggestion = Suggestion(concept.id, "answer", word=text)
                if codes:
                    suggestion = Suggestion(concept.id, "answer", *codes[0])
                yield NotedSuggestion(suggestion, note, text)

    def _answers(self, concept: Concept, texts: Sequence[str], codes: Sequence[Code]) -> list[str]:
        """The concept's answers that every one of the value's texts could mean."""
        # A choice that is no input lists only what a model looks out for, such as one histology.
        is_partial = concept.entry.kind == "choice" and concept.id not in self._inputs
        is_partial |= len(concept.answers) == 1
        if is_partial or any(self._is_published(*code) for code in codes):
            allowed = [named_answers(self._terminology, concept, text) for text in texts]
        else:
            allowed = [possible_answers(concept, text) for text in texts]
        return [answer for answer in concept.answers if all(answer in some for some in allowed)]


def _factor_note(concept: Concept) -> str:
    unit = concept.entry.unit or ""
    own = concept.units.find(unit)
    if own and own.factor != 1:  # Urea's factors give urea nitrogen.
        return f"Enter {own.factor:g} times the factor that turns it into {unit}."
    return f"Enter the factor that turns it into {unit}."


def _reads(concept: Concept, part: fhir.Valued) -> bool:
    try:
        read_value(concept, part)
    except Rejected:
        return False
    return True

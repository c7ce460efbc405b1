"""What one code, unit or answer in a record suggests mapping.

A `Suggestion` becomes a row that a person confirms with one word. So one that could give a wrong
value if it were confirmed without much thought is not made, or else carries its doubt.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from cds.chart import resources as fhir
from cds.chart.genetics.variants import plain_variants
from cds.chart.resource_types import RESOURCE_TYPES
from cds.chart.values.measurements import Rejected, as_recorded, read_value
from cds.chart.values.scales import steps_described
from cds.core.amounts import parse_amount
from cds.core.values import Values
from cds.exports.unmapped.code_uses import CodeUse, codes_of
from cds.models.phrases import quote
from cds.site import Site
from cds.terminology.dead_mappings import check_targets, check_unit, check_word
from cds.terminology.dimensions import dimension, has_factor
from cds.terminology.index import GRADE_UNIT, PATIENT, Code, Concept, plain_words
from cds.terminology.likely_answers import likely_answer, named_answers, possible_answers
from cds.terminology.lookalikes import Likeness, Lookalikes, is_official, is_published
from cds.terminology.site_files import spreadsheet_damage
from cds.terminology.vocabulary import word_lists

_WHICH_ANSWER = (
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
    answer: str = ""


class NotedSuggestion(NamedTuple):
    suggestion: Suggestion
    doubt: str = ""
    """What a person has to decide or fill in, if a plain yes will not do."""


class Suggester:
    def __init__(self, site: Site) -> None:
        self._terminology = terminology = site.terminology
        self._unit_words = terminology.file.unit_words
        used = {name for model in site.models.values() for name in model.all_concepts}
        self.used = {name: terminology.concepts[name] for name in sorted(used - {PATIENT})}
        self._inputs = {name for model in site.models.values() for name in model.inputs}
        wanted = {name: c for name, c in self.used.items() if c.entry.kind not in ("panel", "list")}
        # A result such as a blood group belongs in the list that donor and recipient share.
        for concept in [c for c in wanted.values() if c.is_result]:
            lists = (terminology.concepts[name] for name in concept.entry.includes)
            wanted |= {c.id: c for c in lists if c.entry.kind == "list"}
        self._lookalikes = Lookalikes(wanted.values(), self._unit_words)
        self._find = lru_cache(2**14)(self._lookalikes.find)

    def fits(self, use: CodeUse, unit: str) -> dict[str, Likeness]:
        """The concepts that an unmapped code's names resemble.

        A published code means what its standard says, however a site labels it.
        Urine albumin's LOINC code can be labelled "Albumin", so such a code needs its full name.
        """
        for coding in use.coded.coding:
            is_labelled = not is_official(coding.display or "")
            if is_labelled and self._is_published(coding.system or "", coding.code or ""):
                return {}
        category = RESOURCE_TYPES[use.resource_type].holds
        return self._find(category, tuple(use.coded.wording()), unit, use.panel)

    def _is_published(self, system: str, code: str) -> bool:
        return bool(code) and is_published(self._terminology, system, code.strip())

    def refusal(self, row: Suggestion) -> str:
        """Why the row would stop start-up once it was confirmed. It is empty if it would not."""
        known = self._terminology
        try:
            if row.code and row.kind == "code":
                check_targets(known, known.systems.uri(row.system), row.code, [row.concept])
            if row.word:
                check_word(known.concepts[row.concept], row.answer or "its answer", row.word)
            if row.unit:
                check_unit(row.unit)
        except ValueError as error:
            return str(error)
        if spreadsheet_damage(row.code):
            return f"a spreadsheet would damage its code, {row.code}, so map it in a TOML file"
        return ""

    def is_read_by_name(self, use: CodeUse) -> bool:
        """Whether it is a type of Encounter whose name is enough, so that it needs no code."""
        if use.resource_type != "Encounter":
            return False
        concepts = self._terminology.concepts
        kinds = (concepts[name] for name in self._terminology.concepts_in["encounter"])
        words = {plain_words(word) for kind in kinds for word in kind.entry.words}
        return not words.isdisjoint(map(plain_words, use.coded.wording()))

    def readers_of(self, concept: Concept) -> list[Concept]:
        """The concepts as which a code of this one is read. A list has no values of its own."""
        if concept.entry.kind != "list":
            return [concept]
        return [c for c in self.used.values() if c.is_result and concept.id in c.entry.includes]

    def units_of(self, part: fhir.Valued) -> tuple[str, ...]:
        """The ways in which a result states its unit."""
        if quantity := part.value_quantity:
            return tuple([u.strip() for u in (quantity.unit, quantity.code) if u and u.strip()])
        amount = parse_amount(part.value_string or "")
        rest = amount.unit if amount else ""
        # What follows a number in a text is often no unit: "+/- 5", "/10", "(hemolysed)".
        return (rest,) if rest and dimension(rest, self._unit_words) else ()

    def unit_in_name(self, use: CodeUse, concept: Concept) -> str:
        """The unit that the code's name gives, if the concept knows it."""
        unit = self._lookalikes.unit_in(use.coded.wording())
        if concept.entry.match_grades and GRADE_UNIT.fullmatch(unit):
            return unit
        return unit if concept.entry.kind == "quantity" and concept.units.find(unit) else ""

    def can_read(self, concepts: Sequence[Concept], part: fhir.Valued) -> bool:
        """Whether one of the concepts can use the value as it stands."""
        genes = (concept.id for concept in concepts if concept.id in word_lists().read_as_variants)
        variants = (v for name in genes for v in plain_variants(self._terminology, name, part))
        return any(reading(concept, part) for concept in concepts) or any(
            variant.answer != "unclear" for variant in variants
        )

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
        if not (coded or part.value_string) or self.can_read(asked, part):
            return
        # A narrative is not a word for an answer.
        if codes_of(coded) or text == quote(text):
            yield from filter(None, (self._answer_row(concept, part) for concept in asked))

    def _answer_row(self, concept: Concept, part: fhir.Valued) -> NotedSuggestion | None:
        text, coded = as_recorded(part), part.value_codeable_concept
        codes, texts = codes_of(coded), (coded and coded.wording()) or [text]
        row = Suggestion(concept.id, "answer", word=text)
        if codes:
            row = Suggestion(concept.id, "answer", *codes[0])
        if answer := self._answer(concept, texts):
            return NotedSuggestion(row._replace(answer=answer))
        if not codes and parse_amount(text):
            return None
        answers = self._possible_answers(concept, texts, codes)
        return NotedSuggestion(row, _WHICH_ANSWER.format(", ".join(answers))) if answers else None

    def _answer(self, concept: Concept, texts: Sequence[str]) -> str | None:
        """The answer that every one of the value's texts plainly means."""
        meant = {likely_answer(concept, text) or _described(concept, text) for text in texts}
        return meant.pop() if len(meant) == 1 else None

    def _possible_answers(
        self, concept: Concept, texts: Sequence[str], codes: Sequence[Code]
    ) -> list[str]:
        """The concept's answers that every one of the value's texts could mean."""
        # A choice that is no input lists only what a model looks out for, such as one histology.
        is_partial = concept.entry.kind == "choice" and concept.id not in self._inputs
        is_partial |= len(concept.answers) == 1
        if is_partial or any(self._is_published(*code) for code in codes):
            allowed = [named_answers(self._terminology, concept, text) for text in texts]
        else:
            allowed = [possible_answers(concept, text) for text in texts]
        return [answer for answer in concept.answers if all(answer in some for some in allowed)]


def _described(concept: Concept, text: str) -> str | None:
    """The step of a scale whose label this is, where the text gives no number to contradict it."""
    steps = steps_described(concept, text)
    has_number = any(word.isdigit() and len(word) == 1 for word in plain_words(text).split())
    is_plain = len(steps) == 1 and not has_number and possible_answers(concept, text)
    return steps.pop() if is_plain else None


def _factor_note(concept: Concept) -> str:
    unit = concept.entry.unit or ""
    own = concept.units.find(unit)
    if own and own.factor != 1:  # Urea's factors give urea nitrogen.
        return f"Enter {own.factor:g} times the factor that turns it into {unit}."
    return f"Enter the factor that turns it into {unit}."


def reading(concept: Concept, part: fhir.Valued) -> Values:
    """The values that the result allows. There are none if it cannot be used."""
    with suppress(Rejected):
        return read_value(concept, part)
    return ()

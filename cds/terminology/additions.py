"""What a site's files add to the mappings, whatever their format, and how that is merged in.

An addition is a new code, word, name or unit for a concept. None may contradict another, or a
meaning that is reserved. Each carries its `place` in its file, for the error message.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from cds.core.errors import UserError
from cds.terminology.dead_mappings import (
    check_code,
    check_names,
    check_targets,
    check_unit,
    check_word,
)
from cds.terminology.index import GRADE_UNIT, Code, Concept, Terminology, plain_words
from cds.terminology.reserved import Reserved
from cds.terminology.schema import AnswerEntry, ConceptEntry, MappingFile
from cds.terminology.units import Conversion, Units


class Meaning(NamedTuple):
    """A concept, or one of its answers."""

    concept: str
    answer: str | None = None


class NewCode(NamedTuple):
    place: str
    meanings: tuple[Meaning, ...]
    system: str
    code: str
    display: str = ""
    is_written: bool = False
    """Whether suggested orders are to carry this code."""
    equals: tuple[str, str] | None = None
    """The standard system and code that its meanings were taken from."""
    is_seen: bool = False
    """Whether `cds mappings gaps` found it in a record, so that the server does send it."""


class NewWord(NamedTuple):
    place: str
    meaning: Meaning
    word: str


class NewNames(NamedTuple):
    """More texts that mean a concept, and more words that may stand beside them."""

    place: str
    concept: str
    names: list[str]
    filler: list[str]


class NewUnit(NamedTuple):
    place: str
    concept: str
    unit: str
    factor: float | None
    """With None, the addition only checks that the unit is already known."""
    is_cased: bool = False


class NewCodeUnit(NamedTuple):
    """The unit of a code's results, for those that state none."""

    place: str
    concept: str
    system: str
    code: str
    unit: str


Addition: TypeAlias = NewCode | NewWord | NewNames | NewUnit | NewCodeUnit


def no_such(what: str, name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name.lower(), list(known), n=1)
    return f"there is no {what} {name!r}" + (f" (did you mean {close[0]!r}?)" if close else "")


class _ListedCode(NamedTuple):
    system: str
    code: str


class Merge:
    """Applies additions, one at a time, to a copy of `base`'s mapping file."""

    def __init__(self, base: Terminology, reserved: Reserved) -> None:
        self._base, self._reserved = base, reserved
        self.file: MappingFile = base.file.model_copy(deep=True)
        self._order_codes: dict[str, tuple[Code, str]] = {}
        self._answers: list[NewCode | NewWord] = []
        self._code_units: dict[tuple[str, Code], set[Conversion | None]] = defaultdict(set)
        self._meant: dict[Code, set[str]] = defaultdict(set)
        for concept in base.concepts.values():
            for code in concept.codes:
                if reserved.holds(concept.id, code):
                    self._meant[self._key(code)].add(concept.id)

    def add(self, addition: Addition) -> None:
        try:
            match addition:
                case NewCode():
                    self._add_code(addition)
                case NewWord():
                    self._add_word(addition)
                case NewNames():
                    self._add_names(addition)
                case NewUnit():
                    self._add_unit(addition)
                case NewCodeUnit():
                    self._add_code_unit(addition)
        except ValueError as error:
            raise UserError(f"{addition.place}: {error}") from error

    def check_answers(self, merged: Terminology) -> None:
        """Refuses a code or word that now means two answers to one question.

        Every concept is checked, since one that no file names may inherit the answers.
        """
        for new, concept in product(reversed(self._answers), merged.concepts.values()):
            meanings = new.meanings if isinstance(new, NewCode) else (new.meaning,)
            is_named = any(meaning.concept == concept.id for meaning in meanings)
            if self._reserved.is_open_name(concept.id) and not is_named:
                continue
            given, found = {meaning.answer for meaning in meanings}, _answers_to(new, concept)
            others = sorted(found - given)
            before = self._base.concepts[concept.id]
            if found & given and others and found != _answers_to(new, before):
                text = new.code if isinstance(new, NewCode) else new.word
                cause = f"{text!r} also means the answer '{others[0]}' of {concept.id}"
                raise UserError(f"{new.place}: {cause}")

    def _key(self, code: Code) -> Code:
        return max(self._base.systems.spellings(*code))

    def _entry(self, name: str) -> ConceptEntry:
        if name not in self.file.concepts:
            raise ValueError(no_such("concept", name, self.file.concepts))
        return self.file.concepts[name]

    def _holder(self, meaning: Meaning) -> ConceptEntry | AnswerEntry:
        entry = self._entry(meaning.concept)
        if meaning.answer is None:
            return entry
        answers = self._base.concepts[meaning.concept].answers
        if meaning.answer not in answers:
            has = ", ".join(answers) or "none"
            raise ValueError(f"{meaning.concept} has no answer {meaning.answer!r} (it has: {has})")
        return entry.answers.setdefault(meaning.answer, AnswerEntry())

    def _add_code(self, new: NewCode) -> None:
        holders = [self._holder(meaning) for meaning in new.meanings]
        system, code = self._base.systems.uri(new.system), new.code.strip()
        check_code(self._base, system, code, is_seen=new.is_seen)
        if any(meaning.answer for meaning in new.meanings):
            self._answers.append(new._replace(system=system, code=code))
        names = [meaning.concept for meaning in new.meanings if meaning.answer is None]
        if new.equals:
            names = [name for name in names if self._reserved.holds(name, new.equals)]
        else:
            check_targets(self._base, system, code, names)
        self._claim((system, code), names)
        uri = self._base.systems.uri
        for holder in holders:
            if not any(
                code in codes for name, codes in holder.codes.items() if uri(name) == system
            ):
                holder.codes.setdefault(system, {})[code] = new.display
        if new.is_written:
            self._set_order_code(new.meanings[0].concept, (system, code), new.place)

    def _claim(self, code: Code, names: Iterable[str]) -> None:
        """Two concepts of one category may share a new code only if they already share one."""
        concepts, before = self._base.concepts, self._meant[self._key(code)]
        claimed = {holder for name in names for holder in self._including(name)}
        for old, new in product(sorted(before - claimed), sorted(claimed - before)):
            first, second = concepts[old], concepts[new]
            are_rivals = first.category == second.category != "list"
            if are_rivals and first.codes.keys().isdisjoint(second.codes):
                raise ValueError(f"{'|'.join(code)} already means {old}, so it cannot mean {new}")
        before |= claimed

    def _including(self, name: str) -> set[str]:
        wider = (n for n, entry in self.file.concepts.items() if name in entry.includes)
        return {name}.union(*map(self._including, wider))

    def _set_order_code(self, name: str, code: Code, place: str) -> None:
        if self._entry(name).kind not in ("order", "drug"):
            raise ValueError(f"{name} is not an order or a drug, so it has no order code")
        first, where = self._order_codes.setdefault(name, (code, place))
        if first != code:
            raise ValueError(
                f"{name} already has the order code {first[1]!r} ({where}); to have another count "
                "as already ordered, give it in a CSV row of kind `code`, or under `codes` in TOML"
            )
        self._update(name, order_as=code)

    def _update(self, name: str, **changes: Any) -> None:
        self.file.concepts[name] = self.file.concepts[name].model_copy(update=changes)

    def _add_word(self, new: NewWord) -> None:
        if not plain_words(new.word):
            raise ValueError(f"{new.word!r} holds no word")
        self._holder(new.meaning).words.append(new.word)
        check_word(self._base.concepts[new.meaning.concept], new.meaning.answer, new.word)
        if new.meaning.answer:
            self._answers.append(new)

    def _add_names(self, new: NewNames) -> None:
        """Only a concept that has names takes more, so that a bare text never gives a tier."""
        entry = self._entry(new.concept)
        if not entry.names:
            named = ", ".join(name for name, other in self.file.concepts.items() if other.names)
            raise ValueError(f"{new.concept} is never found by name. These concepts are: {named}")
        entry.names.extend(new.names)
        entry.filler.extend(new.filler)
        check_names(entry.names, entry.filler)

    def _add_unit(self, new: NewUnit) -> None:
        entry = self._entry(new.concept)
        if entry.match_grades:
            if new.factor is not None or not GRADE_UNIT.fullmatch(new.unit):
                raise ValueError(f"a unit for {new.concept} is like `matches of 6`, with no factor")
            return
        if entry.kind != "quantity":
            raise ValueError(f"{new.concept} is not a quantity, so it has no units")
        check_unit(new.unit)
        if new.factor is not None and new.factor <= 0:
            raise ValueError(f"the factor must be above 0, not {new.factor:g}")
        known = Units(entry, self.file.unit_words).find(new.unit)
        if known is None:
            if new.factor is None:
                raise ValueError(f"the unit {new.unit!r} needs a factor that gives {entry.unit}")
            (entry.cased_units if new.is_cased else entry.units)[new.unit] = new.factor
        elif new.factor and (known.logarithmic or not math.isclose(known.factor, new.factor)):
            means = "is logarithmic" if known.logarithmic else f"has the factor {known.factor:g}"
            raise ValueError(
                f"the unit {new.unit!r} already {means} for {new.concept} "
                f"(in {entry.unit}), so its factor cannot be {new.factor:g}"
            )

    def _add_code_unit(self, new: NewCodeUnit) -> None:
        """A code that is listed with different units has results in each, so none is assumed."""
        self._add_unit(NewUnit(new.place, new.concept, new.unit, None))
        entry, system = self._entry(new.concept), self._base.systems.uri(new.system)
        listed = self._code_units[new.concept, (system, new.code.strip())]
        listed.add(Units(entry, self.file.unit_words).find(new.unit))
        units = entry.code_units.setdefault(system, {})
        if units.setdefault(new.code.strip(), new.unit) != new.unit and entry.match_grades:
            # With neither unit, a count of matches would be read as one of mismatches.
            raise ValueError(f"{new.code!r} already counts {units[new.code.strip()]}")
        units[new.code.strip()] = new.unit
        if len(listed) > 1:
            del units[new.code.strip()]


def _answers_to(new: NewCode | NewWord, concept: Concept) -> set[str]:
    if isinstance(new, NewCode):
        return set(concept.answer_codes.find([_ListedCode(new.system, new.code)]))
    return set(concept.answer_words.get(plain_words(new.word), ()))

"""The mapping files, indexed so that a code or a word can be looked up quickly.

A code is a pair of a system's URI and a code in it. An edition is a country's own version of
ICD-10. A family is a set of systems whose codes servers mix up, so that they are read alike.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, TypeAlias, cast

from cds.terminology.schema import AnswerEntry, Category, Codes, ConceptEntry, MappingFile
from cds.terminology.units import Conversion, Units

INPUT_SYSTEM = "urn:riskhooks:input"
ANSWER_SYSTEM = "urn:riskhooks:answer"
ORDER_SYSTEM = "urn:riskhooks:order"
OWN_SYSTEMS = {INPUT_SYSTEM: "input", ANSWER_SYSTEM: "answer", ORDER_SYSTEM: "order"}
STRUCTURE_SYSTEM = "urn:riskhooks:structure"
"""Its codes are the names that a planning system gives to structures."""

# The concepts that the code itself relies on; all others are named by model definitions.
YES_NO = "yes-no"
FLAG = "result-flag"
PATIENT = "patient"
ANY_ENCOUNTER = "any-encounter"
DONOR = "donor-identity"
OTHER_RELATION = "other-relation"
SEX = "sex"
OTHER_SPECIMEN, UNSTATED_SPECIMEN = "other-specimen", "unstated-specimen"

SET_ASIDE = "built-in-"
"""The prefix that a built-in concept's id gets when a site's concept takes its name."""

RESULT_KINDS = ("quantity", "count", "choice", "yes-no", "date", "text", "panel")

LONGEST_NAME = 120

Code: TypeAlias = tuple[str, str]
GRADE_UNIT = re.compile(r"((?:mis)?matches) of (6|8|10|12)")
"""The unit of a number that stands for a match grade: 5 in `matches of 6` is the grade 5/6."""
_WORDS = re.compile(r"[^\W_]+|[+?]|-(?!\w)")
# The dot, the dash of an incomplete code, and the marks that pair a cause with its manifestation.
_ICD_PUNCTUATION = str.maketrans("", "", ". -!*+#\u2020")


class SystemAndCode(Protocol):
    """A FHIR Coding, or anything else with these two fields."""

    @property
    def system(self) -> str | None: ...
    @property
    def code(self) -> str | None: ...


def plain_words(text: str) -> str:
    """Text as it is compared: `Not-Detected.` gives `not detected`. Signs such as `+` stay."""
    return " ".join(_WORDS.findall(text.lower()))


def plain_system(system: str) -> str:
    """A system's URI as it is compared, since servers vary its case, scheme and final slash."""
    return "".join(system.lower().split()).replace("https:", "http:").rstrip("/")


def _bare(code: str) -> str:
    """An ICD-10 code's letters and digits."""
    return code.translate(_ICD_PUNCTUATION).upper()


class Systems:
    """Code systems, under their short names and every alias that servers send."""

    def __init__(self, file: MappingFile) -> None:
        self._uris = {name: entry.uri for name, entry in file.systems.items()}
        for name, entry in file.systems.items():
            for alias in (name, entry.uri, *entry.aliases):
                self._uris[plain_system(alias)] = entry.uri
                self._uris[plain_system(alias).removeprefix("urn:oid:")] = entry.uri
        self._aliases = {entry.uri: entry.aliases for entry in file.systems.values()}
        self._searched_as = {entry.uri: entry.searched_as for entry in file.systems.values()}
        self._families = {e.uri: e.family for e in file.systems.values() if e.family}
        self._standard = {e.uri for e in file.systems.values() if not e.local}
        self._editions = {e.uri: e.edition for e in file.systems.values() if e.edition}
        self._originals = {self.uri(edition.of) for edition in self._editions.values()}
        self.prefixes = {edition.prefix for edition in self._editions.values()}

    def uri(self, system: str) -> str:
        return self._uris.get(system) or self._uris.get(plain_system(system), system.strip())

    def is_standard(self, system: str | None) -> bool:
        """Whether it is a listed system that is not a site's own."""
        return self.uri(system or "") in self._standard

    def spellings(self, system: str, code: str) -> Iterator[Code]:
        """The forms of a code. In a family it is read under every system, dotted or not."""
        family = self._families.get(system)
        if family is None:
            yield system, code
            return
        for uri in (uri for uri, other in self._families.items() if other == family):
            for spelling in (code, code.replace(".", "")):
                yield uri, spelling
                yield uri, spelling.lower()

    def to_search(self, system: str, code: str) -> Iterator[Code]:
        """The forms of a code to send in a search. An empty system stands for any.

        Servers have too many names for a system to send them all, so a listed system's codes are
        also sent with none. ICD-10's are sent only so, since each edition has a system of its own.
        """
        if system not in self._families:
            yield system, code
            yield from ((name, code) for name in self._searched_as.get(system, ()))
            if system in self._aliases:
                yield "", code
            return
        yield "", code
        yield from (("", prefix + _bare(code)) for prefix in self.prefixes | {""})

    def under_each_alias(self, system: str, code: str) -> Iterator[Code]:
        """The forms to send to a server that refuses a code with no system."""
        for uri, spelling in self.spellings(system, code):
            yield uri, spelling
            others = (*self._aliases.get(uri, ()), *self._searched_as.get(uri, ()))
            yield from ((alias, spelling) for alias in dict.fromkeys(others) if ":" in alias)

    def is_edition(self, system: str) -> bool:
        return self.uri(system) in self._editions

    def serves_editions(self, uri: str) -> bool:
        """Whether a code listed in this system can give meaning to a national edition's code."""
        return uri in self._editions or uri in self._originals

    def lineage(self, system: str, code: str) -> Iterator[Code]:
        """A national edition's code, then the subcategory and category that it falls under."""
        uri, code = self.uri(system), _bare(code)
        yield uri, code
        edition = self._editions[uri]
        code = code.removeprefix(edition.prefix)
        if code.startswith(tuple(map(_bare, edition.differs))):
            return
        for length in (4, 3):
            if edition.subdivision.fullmatch(code[length:]):
                yield self.uri(edition.of), code[:length]

    def flatten(self, codes: Codes) -> dict[Code, str]:
        """A mapping file's table of codes, as each code's display."""
        flat: dict[Code, str] = {}
        for system, listed in codes.items():
            uri = self.uri(system)
            flat |= {(uri, code): display for code, display in listed.items()}
        return flat


class CodeTable:
    """Finds the concepts, or the answers, that codings mean.

    It looks up the code before the system, because most codes in a record mean nothing here.
    """

    def __init__(self, systems: Systems, meanings: Iterable[tuple[Code, str]]) -> None:
        self._systems = systems
        self._table: dict[str | None, dict[str | None, tuple[str, ...]]] = {}
        self._for_editions: dict[Code, list[str]] = {}
        for listed, meaning in meanings:
            if systems.serves_editions(listed[0]):
                self._for_editions.setdefault((listed[0], _bare(listed[1])), []).append(meaning)
            for system, code in systems.spellings(*listed):
                by_system = self._table.setdefault(code, {})
                if meaning not in by_system.get(system, ()):
                    by_system[system] = (*by_system.get(system, ()), meaning)
        self._beginnings = tuple(
            {prefix + code[:4] for _, code in self._for_editions for prefix in systems.prefixes}
        )

    def __contains__(self, code: str) -> bool:
        """Whether the code could mean anything in any system. It is quicker than `find`."""
        return code in self._table or _bare(code).startswith(self._beginnings)

    def find(self, codings: Sequence[SystemAndCode]) -> tuple[str, ...]:
        found: tuple[str, ...] = ()
        for coding in codings:
            code = coding.code
            if by_system := self._table.get(code and code.strip()):
                more = by_system.get(coding.system) or by_system.get(
                    self._systems.uri(coding.system or ""), ()
                )
                found = tuple(dict.fromkeys(found + more)) if found else more
            if self._for_editions and code and self._systems.is_edition(coding.system or ""):
                for parent in self._systems.lineage(coding.system or "", code):
                    found = tuple(dict.fromkeys((*found, *self._for_editions.get(parent, ()))))
        return found


@dataclass(frozen=True, slots=True)
class Concept:
    """A mapping file's `entry`, with all that it includes or inherits worked in."""

    id: str
    entry: ConceptEntry
    codes: dict[Code, str]
    donor_codes: dict[Code, str]
    """Codes that mean this concept when the Observation's focus is the donor."""
    units: Units
    answers: dict[str, str]
    """Each answer's title."""
    answer_codes: CodeTable
    answer_words: dict[str, tuple[str, ...]]
    """The answers that each text means, by its `plain_words`."""
    code_units: CodeTable | None = None
    """Finds the unit that a site has given to a code's results."""
    assumed_unit: Conversion | None = None
    """For a result that states no unit. Only `assuming` sets it."""
    grade_units: frozenset[str] = frozenset()
    """What a result's codes say that its number counts, such as `matches of 6`."""

    def under_code(self, codings: Sequence[SystemAndCode]) -> "Concept":
        """The concept as it is read for a result with these codes, which may imply a unit."""
        return self if self.code_units is None else self.assuming(self.code_units.find(codings))

    def assuming(self, units: Sequence[str]) -> "Concept":
        """The concept as it is read for a result whose codes imply these units."""
        if units and self.entry.match_grades:
            return replace(self, grade_units=frozenset(units))
        implied = set(map(self.units.find, units))
        return replace(self, assumed_unit=implied.pop()) if len(implied) == 1 else self

    @property
    def category(self) -> Category:
        return "result" if self.is_result else cast(Category, self.entry.kind)

    @property
    def is_result(self) -> bool:
        return self.entry.kind in RESULT_KINDS

    @property
    def relatives(self) -> list[str]:
        """The other concepts that a value of this one can be worked out from, or found inside."""
        share = self.entry.share
        return [*self.entry.also, *((share.percent, share.of) if share else ()), *self.entry.panels]


class _Names(NamedTuple):
    concept: str
    names: frozenset[str]
    filler: frozenset[str]


def _names_of(concept: Concept) -> _Names:
    filler = frozenset(map(plain_words, concept.entry.filler))
    names = (_without(filler, plain_words(name).split()) for name in concept.entry.names)
    return _Names(concept.id, frozenset(filter(None, names)), filler)


def _without(filler: frozenset[str], words: list[str]) -> str:
    return " ".join([word for word in words if word not in filler])


class Terminology:
    """`tables` finds concepts by code and `concepts_in` lists them, each for one category."""

    def __init__(self, file: MappingFile, version: str) -> None:
        self.version = version
        self.file = file
        self.systems = Systems(file)
        self.concepts = {name: self._resolve(name, entry) for name, entry in file.concepts.items()}

        by_category: dict[str, list[Concept]] = defaultdict(list)
        for concept in self.concepts.values():
            by_category[concept.category].append(concept)
        self.concepts_in = {
            category: frozenset(c.id for c in found) for category, found in by_category.items()
        }
        self.tables = {
            category: CodeTable(self.systems, ((code, c.id) for c in found for code in c.codes))
            for category, found in by_category.items()
        }
        self._names: dict[str | None, list[_Names]] = {}
        for concept in self.concepts.values():
            if concept.entry.names:
                self._names.setdefault(concept.category, []).append(_names_of(concept))
        self.donor_table = CodeTable(
            self.systems, ((code, c.id) for c in by_category["result"] for code in c.donor_codes)
        )

    def named(
        self, category: str | None, codings: Sequence[SystemAndCode], texts: Iterable[str]
    ) -> tuple[str, ...]:
        """The concepts whose `names` include one of the texts, if no coding is a standard one."""
        if category not in self._names or any(self.systems.is_standard(c.system) for c in codings):
            return ()
        worded = [plain_words(text).split() for text in texts if len(text) < LONGEST_NAME]
        return tuple(
            concept
            for concept, names, filler in self._names[category]
            if any(_without(filler, words) in names for words in worded)
        )

    def built_in(self, name: str) -> str:
        """The id of our concept of this name, which a site's own concept may have displaced."""
        moved = SET_ASIDE + name
        is_displaced = moved in self.concepts and moved not in self.concepts[name].entry.includes
        return moved if is_displaced else name

    def display(self, system: str, code: str) -> str | None:
        key = self.systems.uri(system), code
        return next((c.codes[key] for c in self.concepts.values() if key in c.codes), None)

    def _listed_codes(self, name: str) -> dict[Code, str]:
        entry = self.file.concepts[name]
        codes = self.systems.flatten(entry.codes)
        for included in entry.includes:
            codes |= self._listed_codes(included)
        return codes

    def answer_entries(self, name: str) -> Iterator[tuple[str, AnswerEntry]]:
        """The answers that a concept inherits and then its own. One may come more than once."""
        entry = self.file.concepts[name]
        if entry.answers_from:
            yield from self.answer_entries(entry.answers_from)
        elif entry.kind == "yes-no" or entry.detection_limit is not None:
            yield from self.answer_entries(YES_NO)
        yield from entry.answers.items()

    def _resolve(self, name: str, entry: ConceptEntry) -> Concept:
        codes = self._listed_codes(name)
        if entry.kind == "order":
            codes[ORDER_SYSTEM, name] = entry.title
        elif entry.kind in RESULT_KINDS and entry.kind != "panel":
            codes[INPUT_SYSTEM, name] = entry.title
        donor_codes = dict(codes) if entry.about_donor else {}
        for other in entry.donor_results:
            donor_codes |= self._listed_codes(other)

        titles: dict[str, str] = {}
        coded: list[tuple[Code, str]] = []
        words: dict[str, tuple[str, ...]] = {}
        for answer, listed in self.answer_entries(name):
            titles[answer] = listed.title or titles.get(answer) or answer
            answer_codes = self.systems.flatten(listed.codes)
            coded += [(code, answer) for code in (*answer_codes, (ANSWER_SYSTEM, answer))]
            for word in map(plain_words, (answer, titles[answer], *listed.words)):
                words[word] = tuple(dict.fromkeys((*words.get(word, ()), answer)))
        units = Units(entry, self.file.unit_words)
        answer_codes_table = CodeTable(self.systems, coded)
        implied = self.systems.flatten(entry.code_units)
        code_units = CodeTable(self.systems, implied.items()) if implied else None
        return Concept(
            name, entry, codes, donor_codes, units, titles, answer_codes_table, words, code_units
        )

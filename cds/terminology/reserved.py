"""Settles a clash between a site's names and the built-in ones.

`reserved.toml` lists the built-in concepts, systems and codes that a site may not redefine. All the
others are open: if a site's file uses one for something else, ours gives way. So a release that
adds a concept never stops a site's files from loading.
"""

from pathlib import Path

from cds.core.toml_files import read_toml
from cds.terminology.index import SET_ASIDE, Code, Systems, plain_system
from cds.terminology.schema import AnswerEntry, Codes, ConceptEntry, MappingFile

# Two concepts of one of these kinds have no units or levels to disagree about.
_JOINABLE_KINDS = (
    "yes-no", "date", "text", "panel", "condition", "procedure", "drug", "encounter", "list",
)  # fmt: skip


class Reserved:
    """`file` must hold only the built-in mappings. It changes `file` as they give way."""

    def __init__(self, file: MappingFile) -> None:
        listed = read_toml(Path(__file__).with_name("reserved.toml"))
        self._file, systems = file, Systems(file)
        self._built_in = set(file.concepts)
        self._open_names = self._built_in - set(listed["concepts"].split())
        self._open_spellings = {
            plain_system(spelling)
            for name, system in file.systems.items()
            for spelling in (name, system.uri, *system.aliases)
        } - set(map(plain_system, listed["systems"].split()))
        self._codes = {
            (systems.uri(system), code)
            for system, codes in listed["codes"].items()
            for code in codes.split()
        }

    def is_open_name(self, name: str) -> bool:
        """Whether this is a built-in concept that gives way."""
        return name in self._open_names

    def is_open_spelling(self, system: str) -> bool:
        """Whether this is a built-in system's name, URI or alias that gives way."""
        return plain_system(system) in self._open_spellings

    def holds(self, name: str, code: Code) -> bool:
        """Whether the code belongs to this concept so firmly that no other may be given it."""
        return name not in self._built_in or (code in self._codes and name not in self._open_names)

    def release_system(self, spelling: str) -> None:
        """Takes a name or alias from a built-in system. Taking its URI removes the system."""
        plain = plain_system(spelling)
        self._open_spellings.discard(plain)
        for name, system in list(self._file.systems.items()):
            if plain == plain_system(system.uri):
                del self._file.systems[name]
                for table in self._code_tables():
                    table.pop(name, None)
            elif plain == plain_system(name):
                self._file.systems[system.uri] = self._file.systems.pop(name)
                for table in self._code_tables():
                    if name in table:
                        table[system.uri] = table.pop(name)
            else:
                system.aliases[:] = [a for a in system.aliases if plain_system(a) != plain]

    def _code_tables(self) -> list[Codes]:
        entries = [self._file.concepts[name] for name in self._built_in]
        answers = [answer for entry in entries for answer in entry.answers.values()]
        return [entry.codes for entry in entries] + [answer.codes for answer in answers]

    def set_aside(self, name: str) -> str:
        """Moves a built-in concept to a new id, which is returned, and leaves its name free."""
        concepts, moved = self._file.concepts, SET_ASIDE + name
        concepts[moved] = concepts.pop(name)
        for names in (self._built_in, self._open_names):
            names.remove(name)
            names.add(moved)
        for other in self._built_in:
            concepts[other].includes[:] = [
                moved if included == name else included for included in concepts[other].includes
            ]
        return moved


def can_join(own: ConceptEntry, built_in: ConceptEntry) -> bool:
    return own.kind == built_in.kind and own.kind in _JOINABLE_KINDS


def joined(own: ConceptEntry, built_in: ConceptEntry, built_in_id: str) -> ConceptEntry:
    """A site's concept, which also has the codes, words and answers of ours of the same name."""
    answers = dict(own.answers)
    for answer, ours in built_in.answers.items():
        theirs = answers.get(answer, AnswerEntry())
        codes = {s: ours.codes.get(s, {}) | theirs.codes.get(s, {}) for s in ours.codes}
        answers[answer] = theirs.model_copy(
            update={"codes": theirs.codes | codes, "words": [*theirs.words, *ours.words]}
        )
    return own.model_copy(
        update={
            "includes": [*own.includes, built_in_id],
            "words": [*own.words, *built_in.words],
            "answers": answers,
        }
    )

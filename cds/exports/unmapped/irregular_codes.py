"""Finds the malformed codes that a site has mapped, but that its export does not hold."""

from collections.abc import Iterator

from cds.exports.unmapped.code_uses import CodeUse, codes_of
from cds.terminology.dead_mappings import code_fault
from cds.terminology.index import Terminology


class IrregularCodes:
    """Such a mapping loads on the site's word that its server sends the code, as LOINC `ALB`."""

    def __init__(self, terminology: Terminology) -> None:
        self._systems = systems = terminology.systems
        self._unseen = {
            code: (name, fault)
            for name, entry in terminology.file.concepts.items()
            for codes in (entry.codes, *(answer.codes for answer in entry.answers.values()))
            for code in systems.flatten(codes)
            if (fault := code_fault(terminology, *code))
        }

    def note(self, use: CodeUse) -> None:
        if self._unseen:
            answer = use.valued.value_codeable_concept if use.valued else None
            for system, code in (*codes_of(use.coded), *codes_of(answer)):
                self._unseen.pop((self._systems.uri(system), code), None)

    def unseen(self) -> Iterator[str]:
        for name, fault in self._unseen.values():
            yield f"May never match: a code for {name} is not in this export, and {fault}."

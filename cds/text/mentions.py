"""Finds the values that a text states about the patient.

The text is read in blocks of a fixed size, so time grows in step with its length. A block is cut
into tokens only for the inputs whose trigger words it holds. The modules that do so are imported on
first use, because most patients have no text to read.
"""

from collections.abc import Iterable, Iterator
from string import ascii_lowercase
from typing import NamedTuple

from cds.core.values import Value
from cds.terminology.index import Concept, Terminology

_BLOCK = 6000
_MARGIN = 700
"""How much of the text on each side of a block is read with it, as its context."""
_LONGEST_TITLE = 300
_LETTERS_ONLY = bytes(byte if chr(byte) in ascii_lowercase else 32 for byte in range(256))


class Mention(NamedTuple):
    input: str
    """The concept's id."""
    value: Value
    """An answer's id, or a number or an interval in the concept's own unit."""
    comparator: str
    """`<`, `<=`, `>`, `>=`, or empty."""
    quote: tuple[int, int]
    """Where the sentence starts and ends in the text. `quotes.py` says how much is taken."""
    place: tuple[int, int]
    """Where the value starts and ends."""


def readable_inputs(terminology: Terminology) -> frozenset[str]:
    """The ids of the concepts that have patterns."""
    return frozenset(_file_names(terminology))


def tumor_names(terminology: Terminology, concept: str) -> list[str]:
    """The tumors that a value of this input could be of. It is empty if that does not matter."""
    from cds.text.pattern_files import pattern_file

    name = _file_names(terminology).get(concept)
    return pattern_file(name).tumors.split(",") if name and pattern_file(name).tumors else []


def find_mentions(
    terminology: Terminology, text: str, inputs: Iterable[str], title: str = ""
) -> list[Mention]:
    """The first mention of each distinct value of the inputs, in the order of the text.

    `title` is the report's name. It can say which specimen the text is about.
    """
    from cds.text.pattern_files import pattern_file

    names = _file_names(terminology)
    triggers = {
        concept: pattern_file(names[concept]).triggers.encode().split()
        for concept in sorted(names.keys() & set(inputs))
    }
    title = title[:_LONGEST_TITLE]
    distinct: dict[tuple[str, Value, str], Mention] = {}
    for start in range(0, len(text), _BLOCK):
        offset = max(start - _MARGIN, 0)
        block = text[offset : start + _BLOCK + _MARGIN]
        words = set(
            f"{title} {block}".encode(errors="replace").lower().translate(_LETTERS_ONLY).split()
        )
        found = [
            mention
            for concept, wanted in triggers.items()
            if not words.isdisjoint(wanted)
            for mention in _in_block(
                terminology.concepts[concept], names[concept], block, offset, title
            )
            if start <= mention.place[0] < start + _BLOCK
        ]
        for mention in sorted(found, key=lambda mention: mention.place):
            distinct.setdefault((mention.input, mention.value, mention.comparator), mention)
    return list(distinct.values())


def _file_names(terminology: Terminology) -> dict[str, str]:
    """Each pattern file's name, by the id of its concept, which a site's own may have displaced."""
    from cds.text.pattern_files import inputs_with_patterns

    return {terminology.built_in(name): name for name in inputs_with_patterns()}


def _in_block(
    concept: Concept, name: str, block: str, offset: int, title: str
) -> Iterator[Mention]:
    from cds.text.passage import Passage, stated_by
    from cds.text.pattern_files import grammar, pattern_file
    from cds.text.quotes import quote_around

    passage = Passage(grammar(name), block, title)
    for position, gives in passage.decisions():
        token = passage.tokens[position]
        if stated := stated_by(token, gives, concept, pattern_file(name).unit):
            first, last = quote_around(passage.tokens, position)
            place = offset + token.start, offset + token.end
            yield Mention(concept.id, *stated, (offset + first, offset + last), place)

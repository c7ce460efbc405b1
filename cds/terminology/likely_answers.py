"""Says which of a concept's answers a value that it cannot read might stand for."""

import re

from cds.terminology.index import Concept, Terminology, plain_words
from cds.terminology.names import load_names, words_of

# A bound, a range or a doubt: `<2`, `0-1`, `+/-`, `positive?`, `N/A`.
_NOT_ONE_ANSWER = re.compile(r"[<>\u2264\u2265\u00b1?]|\+ ?/? ?-|\d ?([-\u2013/]|to) ?\d|^n/[ad]$")


def possible_answers(concept: Concept, text: str) -> list[str]:
    """For a site's own code or word, which may be in any language: all, unless it is no answer."""
    lists = load_names()
    named, rest = _mentioned(concept, text)
    if (
        not plain_words(text)
        or _NOT_ONE_ANSWER.search(text.lower())
        or not rest.isdisjoint(lists.no_answer)
        or len(named) > 1
        # "Not haploidentical" is none of the others in particular. "Not present" is a no.
        or (named and "no" not in concept.answers and not rest.isdisjoint(lists.negating))
        # As an answer, "0.5% of cells" would lose its number.
        or (concept.entry.kind == "quantity" and any(map(str.isdigit, text)))
    ):
        return []
    return list(concept.answers)


def named_answers(terminology: Terminology, concept: Concept, text: str) -> list[str]:
    """The answer that the text names, if it says nothing else.

    So "small cell neuroendocrine carcinoma" is small-cell, and "non-small cell carcinoma" is not.
    """
    named, rest = _mentioned(concept, text)
    if not named or not possible_answers(concept, text):
        return []
    (answer,), lists = named, load_names()
    own = [concept.entry.title, *concept.codes.values()]
    own += [word for word, answers in concept.answer_words.items() if answer in answers]
    for name, entry in terminology.answer_entries(concept.id):
        if name == answer:
            own += [display for codes in entry.codes.values() for display in codes.values()]
    harmless = (words_of(" ".join(own)) | lists.joining | lists.neutral_in_events) - lists.negating
    return [answer] if rest <= harmless else []


def _mentioned(concept: Concept, text: str) -> tuple[set[str], frozenset[str]]:
    """The answers whose words are in the text, and its other words."""
    rest, answers = f" {plain_words(text)} ", set[str]()
    # The longest go first, so that "not detected" is not also "detected".
    for phrase in sorted(concept.answer_words, key=len, reverse=True):
        # A lone sign or letter inside a text is punctuation, or part of something else.
        if (len(phrase) > 1 or concept.entry.kind == "choice") and f" {phrase} " in rest:
            answers.update(concept.answer_words[phrase])
            rest = rest.replace(f" {phrase} ", " ")
    return answers, words_of(rest)

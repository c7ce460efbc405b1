"""Says which answer an unmapped value looks like, for `cds mappings gaps` to propose."""

import re

from cds.terminology.index import YES_NO, Concept, Terminology, plain_words
from cds.terminology.vocabulary import (
    NameRule,
    Terms,
    allowed_terms,
    terms_of,
    without_numbers,
    word_lists,
    words_of,
)

# A bound, a range or a doubt: `<2`, `0-1`, `+/-`, `positive?`, `N/A`.
_NOT_ONE_ANSWER = re.compile(r"[<>\u2264\u2265\u00b1?]|\+ ?/? ?-|\d ?([-\u2013/]|to) ?\d|^n/[ad]$")

# In "ATG: no, TBI", the "no" is not about the word that follows it.
_IN_DOUBT = re.compile(r"[<>\u2264\u2265\u00b1?]|\+ ?/? ?-|\d ?\+ *$|(?i:\bno ?[,;:/+.] ?\w)")


def likely_answer(concept: Concept, text: str) -> str | None:
    """The one answer that accounts for every word of the text, by the rules in `names.toml`."""
    if _IN_DOUBT.search(text):
        return None
    rules, terms = word_lists().answers, terms_of(text)
    sources = concept.id, concept.entry.answers_from or "", YES_NO
    found = {
        answer
        for source in sources
        for answer, rule in rules.get(source, {}).items()
        if answer in concept.answers and _is_answer(rule, terms)
    }
    return found.pop() if len(found) == 1 else None


def _is_answer(rule: NameRule, terms: Terms) -> bool:
    terms = without_numbers(terms) if rule.numbers else terms
    named = [name for name in map(terms_of, rule.names) if name <= terms]
    return bool(named) and terms <= allowed_terms(rule).union(*named)


def possible_answers(concept: Concept, text: str) -> list[str]:
    """The answers that a site's own code or word could be mapped to.

    It may be in any language, so that is all of them, unless the text is plainly not one answer.
    """
    lists = word_lists()
    named, rest = _mentioned(concept, text)
    if (
        not plain_words(text)
        or _NOT_ONE_ANSWER.search(text.lower())
        or not rest.isdisjoint(lists.no_answer)
        or len(named) > 1
        # "Not A" is no other answer in particular, unless the answers are yes and no.
        or (named and "no" not in concept.answers and not rest.isdisjoint(lists.negating))
        # As an answer, "0.5% of cells" would lose its number.
        or (concept.entry.kind == "quantity" and any(map(str.isdigit, text)))
    ):
        return []
    return list(concept.answers)


def named_answers(terminology: Terminology, concept: Concept, text: str) -> list[str]:
    """The answer that the text names, if it says nothing else.

    It may add words from the concept's own names, but no others, and never "non" or "not".
    """
    named, rest = _mentioned(concept, text)
    if not named or not possible_answers(concept, text):
        return []
    (answer,), lists = named, word_lists()
    own = [concept.entry.title, *concept.codes.values()]
    own += [word for word, answers in concept.answer_words.items() if answer in answers]
    for name, entry in terminology.answer_entries(concept.id):
        if name == answer:
            own += [display for codes in entry.codes.values() for display in codes.values()]
    harmless = ({*words_of(" ".join(own))} | lists.joining | lists.neutral["any"]) - lists.negating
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
    return answers, frozenset(words_of(rest))

"""Reads a step of a scale that is written with its label, such as `1 - Restricted in activity`."""

import re

from cds.terminology.index import Concept, plain_words

_LONGEST = 400
_NUMBERED = re.compile(
    r"(?P<before>[^\d<>\u2264\u2265]*)(?P<step>\d+)(?:[.,]0+)?(?![.,]?\d)(?P<label>.*)", re.S
)
_BEFORE_A_STEP = {"grade", "score", "scale", "ps", "of"}
_PERCENTAGE = re.compile(r"\d+ ?(?:%|percent)")
# A second step, a doubt, or a label that says that nobody looked.
_NOT_A_LABEL = re.compile(
    r"[\d+?]|^\W*(?:or|to|and|plus)\b|\b(?:un|not )(?:known|assessed|done|recorded|able to assess)"
)


def labelled_step(concept: Concept, text: str) -> str | None:
    """The answer whose number is in the text, unless the text leaves any doubt of it."""
    match = _NUMBERED.fullmatch(text.lower()) if len(text) <= _LONGEST else None
    if not match or match["step"] not in concept.answers:
        return None
    before, step, label = match.groups()
    if before.strip() == "-" or _NOT_A_LABEL.search(_PERCENTAGE.sub("", label)):
        return None
    described = steps_described(concept, text)
    own_words = _BEFORE_A_STEP.union(plain_words(concept.entry.title).split(), "-")
    if not own_words.issuperset(plain_words(before).split()):
        # The label may come first, as in "Fully active (0)", but then it must be a known one.
        return step if described == {step} else None
    return step if described <= {step} else None


def steps_described(concept: Concept, text: str) -> set[str]:
    """The answers that have one of their `labels` in the text, and not after "not"."""
    words = f" {plain_words(text[:_LONGEST])} "
    return {
        answer
        for answer, listed in concept.entry.answers.items()
        for label in map(plain_words, listed.labels)
        if f" {label} " in words.replace(f" not {label} ", " ")
    }

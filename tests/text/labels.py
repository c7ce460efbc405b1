"""Writes mentions as passages are labelled."""

from cds.core.values import Interval
from cds.terminology.mapping_files import load_terminology
from cds.text.mentions import find_mentions

TERMINOLOGY = load_terminology()


def label(mention):
    """A number, a boolean, an answer's id, or `[low, high]` with None for an open end."""
    value = mention.value
    if mention.comparator:
        return [None, value] if mention.comparator.startswith("<") else [value, None]
    if isinstance(value, Interval):
        return list(value)
    return {"yes": True, "no": False}.get(value, value)


def labels_found(concept, text, title=""):
    return [label(mention) for mention in find_mentions(TERMINOLOGY, text, [concept], title)]

"""Tells when a value may be of another tumor than the one that a model is about."""

import re
from collections.abc import Collection

from cds.terminology.index import plain_words

_DENIED = re.compile(r" (?:no|not|without|negative for|no evidence of)(?: metastatic)? $")


def other_tumor(before: str, after: str, own: Collection[str], tumors: Collection[str]) -> str:
    """The one of the `tumors` that the text around a value is about, or an empty string.

    That is the last to be named before the value, or else the first after it. `own` are the names
    of the patient's diagnosis, which is no other tumor.
    """
    own = set(map(plain_words, own))
    names = sorted({*own, *map(plain_words, tumors)}, key=len, reverse=True)
    pattern = re.compile(rf"(?<= )(?:{'|'.join(map(re.escape, names))})(?= )")

    def named_in(text: str) -> list[str]:
        words = f" {plain_words(text)} "
        found = pattern.finditer(words)
        return [m[0] for m in found if not _DENIED.search(words, max(m.start() - 40, 0), m.start())]

    nearest = named_in(before)[-1:] or named_in(after)[:1]
    return next((name for name in nearest if name not in own), "")

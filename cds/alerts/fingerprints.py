"""Tells that a patient's check would be the same as their last, so that it need not be made.

Whether a patient has news follows from four things: the server's answers, what the store remembers
of them, the rules and the day. A *fingerprint* is a digest of all four. It is kept only from a
check that found no news, and that used nothing else, such as a saved entry or a further request.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from cds.fhir.batches import Answers
from cds.fhir.search_forms import TypeAbsent
from cds.settings import Settings
from cds.store.watch_memory import Remembered


class Fingerprinter:
    """`rules` has the versions of everything that each model's assessment rests on."""

    def __init__(self, settings: Settings, rules: Mapping[str, str]) -> None:
        self._rules = rules, settings.silent, settings.as_of
        # Otherwise each record has its own clock, and its day may end at any hour.
        self._has_one_calendar = bool(settings.timezone or settings.as_of)

    def of(self, answers: Answers, before: Remembered, today: str) -> str | None:
        """Returns the digest and the parts that it covers, or None if more than those counts."""
        if before.has_saved or not self._has_one_calendar:
            return None
        # Links and totals differ with how a search was made, and have been checked by now.
        contents = [
            None
            if isinstance(pages, TypeAbsent)
            else [replace(p, links={}, total=0) for p in pages]
            for _, pages in sorted(answers.items())
        ]
        stored = before.alert_rows, before.seen, before.dates
        digest = hashlib.sha256(msgspec.json.encode([contents, stored, self._rules, today]))
        return " ".join([digest.hexdigest(), *sorted(answers)])


def parts_of(fingerprint: str | None) -> list[str]:
    """Returns the parts of the record to fetch in order to compare with this fingerprint."""
    return fingerprint.split()[1:] if fingerprint else []

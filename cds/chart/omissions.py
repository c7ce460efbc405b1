"""Tells the OperationOutcome issues that mean "results were left out" from the benign ones."""

import re
from collections.abc import Iterable, Iterator

from cds.chart.events import plain_status
from cds.chart.resources import Issue
from cds.terminology.index import Terminology, plain_words

_HARMLESS = "harmless-omissions"
# From FHIR's IssueType: the security and transient families, and a search that was cut short.
_WITHHOLDING = {
    *("security", "login", "unknown", "expired", "forbidden", "suppressed"),
    *("transient", "lock-error", "no-store", "exception", "timeout", "incomplete", "throttled"),
    "too-costly",
}
_EPIC_WITHHELD = "59204"
_EPIC_BENIGN = {"4101", "4119"}
_SUB_TYPE = re.compile(r"not authorized for (\w{1,40} - [^.]{1,80})(?:\.|$)")


class Shortfall(Issue):
    """Our own finding that a search may have missed something. `diagnostics` is the sentence."""

    spares_screening: bool = False
    """Whether the search still settles that a model does not cover the patient."""


def withholds(issue: Issue) -> bool:
    if isinstance(issue, Shortfall):
        return True
    codes = {coding.code for coding in issue.details.coding}
    if _EPIC_WITHHELD in codes:
        return True
    return plain_status(issue.code) in _WITHHOLDING and codes.isdisjoint(_EPIC_BENIGN)


def omissions(issues: Iterable[Issue], terminology: Terminology) -> Iterator[str]:
    """A sentence for each thing withheld that could hold what a model reads."""
    for issue in filter(withholds, issues):
        if isinstance(issue, Shortfall):
            yield issue.diagnostics or ""
            continue
        sub_types = _SUB_TYPE.findall(issue.diagnostics or "")
        if not sub_types:
            yield "The EHR says that it left results out of a search."
        harmless = [plain_words(words) for words in terminology.concepts[_HARMLESS].entry.words]
        for name in sub_types:
            if not any(f" {words} " in f" {plain_words(name)} " for words in harmless):
                yield f"The EHR withheld records of the type {name}."

"""Tells whether the pages of a search's answer hold everything that was searched for.

They may not in two ways. The server may say, in an OperationOutcome, that it withheld records. Or
the pages may hold fewer matches than their `total`. A match is a resource that the search itself
found, as opposed to one that was sent along with it.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence

import msgspec

from cds.chart.bundles import Page
from cds.chart.gaps import Gap
from cds.chart.readers import plain_status
from cds.chart.resources import Issue, Known
from cds.terminology.index import Terminology, plain_words

_HARMLESS = "harmless-omissions"
# From FHIR's IssueType: the security and transient families, and a search that was cut short.
_WITHHOLDING = {
    *("security", "login", "unknown", "expired", "forbidden", "suppressed"),
    *("transient", "lock-error", "no-store", "exception", "timeout", "incomplete", "throttled"),
    "too-costly",
}
# Epic's own codes, in `details`. With 59204, it names each sub-type that the client may not read.
# 4101 says that nothing was found, and 4119 is a general warning that a record may be incomplete
# (onc-healthit/inferno-program#229).
_EPIC_WITHHELD = "59204"
_EPIC_BENIGN = {"4101", "4119"}
_SUB_TYPE = re.compile(r"not authorized for (\w{1,40} - [^.]{1,80})(?:\.|$)")


def withholds(issue: Issue) -> bool:
    """Whether an issue in an OperationOutcome means that results were left out."""
    codes = {coding.code for coding in issue.details.coding}
    if _EPIC_WITHHELD in codes:
        return True
    return plain_status(issue.code) in _WITHHOLDING and codes.isdisjoint(_EPIC_BENIGN)


def gaps_in_search(page: Page, terminology: Terminology) -> list[Gap]:
    """What the server says that it withheld, and what we ourselves found wrong with the search."""
    return [*map(Gap, omissions(page.issues, terminology)), *page.search_gaps]


def omissions(issues: Iterable[Issue], terminology: Terminology) -> Iterator[str]:
    """A sentence for each thing withheld, unless the mappings list it as harmless."""
    for issue in filter(withholds, issues):
        sub_types = _SUB_TYPE.findall(issue.diagnostics or "")
        if not sub_types:
            yield "The EHR says that it left results out of a search."
        harmless = [plain_words(words) for words in terminology.concepts[_HARMLESS].entry.words]
        for name in sub_types:
            if not any(f" {words} " in f" {plain_words(name)} " for words in harmless):
                yield f"The EHR withheld records of the type {name}."


def found_by_search(page: Page) -> list[Known]:
    """The page's contents, without those that were only sent along."""
    if not (page.gaps or page.included):
        return page.resources
    included = set(map(id, page.included))
    return [resource for resource in page.contents() if id(resource) not in included]


def _match_keys(page: Page, resource_type: str) -> set[Hashable]:
    """A key for each distinct match: its id or, if it has none, its whole content."""
    notes = {r.id or bytes(r.json) for r in page.set_aside if r.resource_type == resource_type}
    return notes | {
        resource.id or msgspec.json.encode(resource)
        for resource in found_by_search(page)
        if type(resource).__name__ == resource_type
    }


def count_matches(pages: Sequence[Page], resource_type: str) -> int:
    """A Bundle entry of which nothing could be read counts too, since it is reported as a gap."""
    found: set[Hashable] = set()
    unidentified = 0
    for page in pages:
        found |= _match_keys(page, resource_type)
        for gap in page.gaps:
            unidentified += gap.remains is None
    return len(found) + unidentified


def _total(pages: Sequence[Page]) -> int:
    """The largest counts: a row deleted between two pages makes the server skip another row."""
    return max([page.total or 0 for page in pages])


def is_short(pages: Sequence[Page], resource_type: str) -> bool:
    """Whether the pages hold fewer matches than the server says that it found."""
    total = _total(pages)
    return total > 0 and count_matches(pages, resource_type) < total


def is_saved_short(pages: Sequence[Page]) -> bool:
    """The same for a search that was saved to files, whose type may be one that is not read."""
    total = _total(pages)
    if not total:
        return False
    found = [resource for page in pages for resource in found_by_search(page)]
    distinct = {(type(resource), resource.id or id(resource)) for resource in found}
    surplus = len(found) - len(distinct) + sum(len(page.included) for page in pages)
    return sum(page.size for page in pages) - surplus < total


def may_hide_a_match(pages: Sequence[Page], resource_type: str) -> bool:
    """Whether a match is on two pages, and no `total` shows that none was lost in its place.

    That happens when the order of rows changes between requests. A `total` below the number of
    matches shows nothing, since some servers give each page's own size there.
    """
    on_each = [_match_keys(page, resource_type) for page in pages]
    is_repeated = sum(map(len, on_each)) > len(set().union(*on_each))
    return is_repeated and _total(pages) < count_matches(pages, resource_type)

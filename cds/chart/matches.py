"""Tells whether a search's pages hold as many matches as the server says that it found."""

from collections.abc import Hashable, Sequence

import msgspec

from cds.chart.pages import Page
from cds.chart.resources import Known


def found_by_search(page: Page) -> list[Known]:
    """Its contents, without those that were only sent along."""
    if not (page.damaged or page.included):
        return page.resources
    included = set(map(id, page.included))
    return [resource for resource in page.contents() if id(resource) not in included]


def matches(page: Page, resource_type: str) -> set[Hashable]:
    """A key for each distinct resource that the search itself found: its id, or else all of it."""
    return {
        resource.id or msgspec.json.encode(resource)
        for resource in found_by_search(page)
        if type(resource).__name__ == resource_type
    }


def count_matches(pages: Sequence[Page], resource_type: str) -> int:
    """An entry too damaged to identify counts too, since it is reported as a gap."""
    found: set[Hashable] = set()
    nameless = 0
    for page in pages:
        found |= matches(page, resource_type)
        for entry in page.damaged:
            nameless += entry.remains is None
    return len(found) + nameless


def is_short(pages: Sequence[Page], resource_type: str) -> bool:
    """By the largest total: a row deleted between two pages makes the server skip another."""
    total = max([page.total or 0 for page in pages])
    return total > 0 and count_matches(pages, resource_type) < total


def is_saved_short(pages: Sequence[Page]) -> bool:
    """The same for a search that was saved to files, and may be of any type, even an unread one."""
    total = max(page.total or 0 for page in pages)
    if not total:
        return False
    found = [resource for page in pages for resource in found_by_search(page)]
    distinct = {(type(resource), resource.id or id(resource)) for resource in found}
    surplus = len(found) - len(distinct) + sum(len(page.included) for page in pages)
    return sum(page.size for page in pages) - surplus < total


def may_hide_a_match(pages: Sequence[Page], resource_type: str) -> bool:
    """Whether a repeated row may have taken another's place, with no total to show that it did not.

    A total that is less than the matches is only a page's own size.
    """
    total = max([page.total or 0 for page in pages])
    return overlap(pages, resource_type) and total < count_matches(pages, resource_type)


def overlap(pages: Sequence[Page], resource_type: str) -> bool:
    """Whether a match is on two pages, as when the rows' order changes between requests."""
    on_each = [matches(page, resource_type) for page in pages]
    return sum(map(len, on_each)) > len(set().union(*on_each))

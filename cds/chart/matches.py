"""Tells whether a search's pages hold as many matches as the server says that it found."""

from collections.abc import Hashable, Sequence

import msgspec

from cds.chart.pages import Page
from cds.chart.resources import Known


def matches(page: Page, resource_type: str) -> set[Hashable]:
    """A key for each distinct resource that the search itself found: its id, or else all of it."""
    included = set(map(id, page.included))
    found: list[Known] = [r for r in page.contents() if type(r).__name__ == resource_type]
    if included:
        found = [resource for resource in found if id(resource) not in included]
    return {resource.id or msgspec.json.encode(resource) for resource in found}


def count_matches(pages: Sequence[Page], resource_type: str) -> int:
    """An entry too damaged to identify counts too, since it is reported as a gap."""
    nameless = sum(entry.remains is None for page in pages for entry in page.damaged)
    return nameless + len(set().union(*(matches(page, resource_type) for page in pages)))


def is_short(pages: Sequence[Page], resource_type: str) -> bool:
    """By the largest total: a row deleted between two pages makes the server skip another."""
    total = max((page.total or 0 for page in pages), default=0)
    return total > 0 and count_matches(pages, resource_type) < total


def overlap(pages: Sequence[Page], resource_type: str) -> bool:
    """Whether a match is on two pages, as when the rows' order changes between requests."""
    on_each = [matches(page, resource_type) for page in pages]
    return sum(map(len, on_each)) > len(set().union(*on_each))

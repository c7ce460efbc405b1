"""What a saved page of search results says of itself."""

import re
from collections.abc import Sequence

from cds.chart.matches import is_saved_short
from cds.chart.pages import Page
from cds.terminology.index import Terminology

_SEARCHED = re.compile(r"\b(\w{1,40})(?:/_search)?/?\?")


def cut_short(pages: Sequence[Page]) -> set[int]:
    """The positions of the saved searches whose later pages are not among these."""
    by_link = {page.links.get("self"): page for page in pages}
    continued = {page.links["next"] for page in pages if "next" in page.links}

    def is_cut_short(page: Page) -> bool:
        link = page.links.get("next")
        if page.links.get("self") in continued:  # Its search's first page answers for the count.
            return bool(link) and link not in by_link
        following: dict[str, Page] = {}
        while link and link in by_link and link not in following:
            following[link] = by_link[link]
            link = following[link].links.get("next")
        if link:
            return not following  # Or else it is a later page whose next one is missing.
        return is_saved_short([page, *following.values()])

    return {position for position, page in enumerate(pages) if is_cut_short(page)}


def searched_for(page: Page, terminology: Terminology) -> frozenset[str] | None:
    """The concepts that it could hold, going by its own link. None if that does not tell."""
    match = _SEARCHED.search(page.links.get("self", ""))
    return terminology.concepts_in.get(match[1]) if match else None

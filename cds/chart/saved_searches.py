"""What a saved page of search results says of itself."""

import re
from collections.abc import Sequence

from cds.chart.pages import Page
from cds.terminology.index import Terminology

_SEARCHED = re.compile(r"\b(\w{1,40})(?:/_search)?/?\?")


def cut_short(pages: Sequence[Page]) -> set[int]:
    """The positions of the saved searches whose later pages are not among these."""
    followed = {page.links.get("self") for page in pages}
    continued = {page.links["next"] for page in pages if "next" in page.links}

    def is_cut_short(page: Page) -> bool:
        if link := page.links.get("next"):
            return link not in followed
        return page.size < (page.total or 0) and page.links.get("self") not in continued

    return {position for position, page in enumerate(pages) if is_cut_short(page)}


def searched_for(page: Page, terminology: Terminology) -> frozenset[str] | None:
    """The concepts that it could hold, going by its own link. None if that does not tell."""
    match = _SEARCHED.search(page.links.get("self", ""))
    return terminology.concepts_in.get(match[1]) if match else None

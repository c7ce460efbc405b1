"""Searches for one patient's results or doses on some days only, where that loses nothing.

A search by date misses a resource that has no effective date, such as a result that has only
`issued`, and one whose date stands for "none", such as the year 1. It also misses a correction
that moves a result to another day. So the server is asked to count what the search leaves out.
Unless its answers show that all of that is plainly dated, the caller must make the whole search.

See https://hl7.org/fhir/R4/search.html#date and https://hl7.org/fhir/R4/search.html#summary.
"""

import math
import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from functools import partial
from typing import NamedTuple

from cds.chart.bundles import Page
from cds.chart.dates import FIRST_YEAR, LAST_YEAR, When, iso
from cds.chart.readers import result_time
from cds.chart.resources import Known, Observation
from cds.chart.revisions import identifiers_of
from cds.chart.searchsets import count_matches, found_by_search
from cds.chart.timeline import Window
from cds.chart.versions import CORRECTED, step_of
from cds.fhir.client import Client, FhirServer, Query
from cds.fhir.http import FetchError
from cds.fhir.search_forms import is_refusal
from cds.fhir.searches import PAGE_SIZE, Search

DATE_PARAMETERS = {"Observation": "date", "MedicationAdministration": "effective-time"}
"""Orders are not here: one that was placed years ago may be for today."""
REMEMBERED_SECONDS = 300
"""For how long a server is taken to search a type by date properly, or not to."""

# Beyond the days that are wanted. It covers any time zone, and a server that dates an infusion by
# its start alone.
_MARGIN_DAYS = 31
# A server that ignores a parameter sends a full page, so these pages are small.
_SMALL_PAGE = 50
# The rest is kept for the whole search, in case the server is slow to count.
_SHARE_OF_THE_DEADLINE = 1 / 3
_CORRECTIONS = "amended,corrected"
_EVERY_STATUS = f"registered,preliminary,final,{_CORRECTIONS},cancelled,entered-in-error,unknown"
_ANY_REAL_DATE = f"le{LAST_YEAR}-12-31", f"ge{FIRST_YEAR}-01-01"


class DatedAnswer(NamedTuple):
    pages: list[Page]
    is_whole: bool
    """Whether the patient has nothing on any other day."""


class _Unproven(Exception):
    """Nothing is wrong with the server, but this patient's search must be made in full."""


def searches_by_date(server: FhirServer, kind: str) -> bool | None:
    """None if the server has not shown either way of late."""
    does, expires = server.date_searches.get(kind, (None, 0))
    return does if time.monotonic() < expires else None


class DateSearch:
    """Making one sends for the checks, so that `answer` can wait for them from the same pool.

    Only a patient with results on other days needs them all. But nearly every patient has some, and
    to ask afterwards would keep the clinician waiting for two more round trips.
    """

    def __init__(self, client: Client, search: Search, patient_id: str, days: Window) -> None:
        """`days` are ordinals. The last may be infinite."""
        self._client, self._search, self._patient_id, self.days = client, search, patient_id, days
        self._kind = search.resource_type
        self._parameter = DATE_PARAMETERS[self._kind]
        self._ends = time.monotonic() + client.budget.seconds_left() * _SHARE_OF_THE_DEADLINE
        submit, has_statuses = client.server.pool.submit, self._kind == "Observation"
        # The statuses prove that a search for corrections will be understood.
        statuses: Query = {"status": _EVERY_STATUS} if has_statuses else {}
        self._total = submit(self._count, {})
        self._dated = submit(self._count, {self._parameter: _ANY_REAL_DATE, **statuses})
        corrections = partial(self._first_page, {"status": _CORRECTIONS}, _SMALL_PAGE)
        self._corrections = submit(corrections) if has_statuses else None

    def answer(self) -> DatedAnswer | None:
        """None if the whole search has to be made instead."""
        try:
            return self._checked_answer()
        except _Unproven:
            return None
        except (FetchError, TimeoutError):
            self._client.budget.seconds_left()  # If the call is over, the server is not to blame.
            self._remember(does=False)
            return None

    def _checked_answer(self) -> DatedAnswer:
        query = self._query({self._parameter: _bounds(self.days)}, PAGE_SIZE)
        pages = self._client.search(self._kind, query)
        found = count_matches(pages, self._kind)
        total = self._total.result(self._ends - time.monotonic())
        if total < found:
            raise FetchError("the server's count is untrue")
        if found:
            self._remember(does=True)
        elif not (total or self._has_counted_before()):
            raise _Unproven  # A server may find nothing whenever it meets an unknown parameter.
        if total == found:
            return DatedAnswer(pages, is_whole=True)
        pages += self._undated(total)
        self._check_corrections(pages)
        return DatedAnswer(pages, is_whole=False)

    def _has_counted_before(self) -> bool:
        return any(searches_by_date(self._client.server, kind) for kind in DATE_PARAMETERS)

    def _count(self, query: Query) -> int:
        try:
            page = self._first_page({**query, "_summary": "count"}, 1)
        except FetchError as error:
            if not is_refusal(error):
                raise
            page = self._first_page(query, 1)
        if page.total is None or page.size > 1:
            raise FetchError("the server does not count")
        if page.size and page.total <= page.size:
            if page.links.get("next"):
                raise FetchError("the server counts only one page")
            raise _Unproven  # It may have taken `_count` for a limit on the whole search.
        return page.total

    def _undated(self, total: int) -> list[Page]:
        """Whatever no search by date would find. There is seldom any."""
        undated = total - self._dated.result(self._ends - time.monotonic())
        if not undated:
            return []
        try:
            page = self._first_page({f"{self._parameter}:missing": "true"}, _SMALL_PAGE)
        except FetchError:
            raise _Unproven from None
        is_whole = page.size < _SMALL_PAGE and not page.links.get("next")
        if not is_whole or count_matches([page], self._kind) != undated:
            raise _Unproven
        return [page]

    def _check_corrections(self, pages: list[Page]) -> None:
        """A correction may have another time than the result whose identifier it shares.

        Which of them counts then turns on every result with that identifier, whatever its day.
        """
        results = _results_on(pages)
        if not (self._corrections and any(map(identifiers_of, results))):
            return
        first = self._corrections.result(self._ends - time.monotonic())
        if not all(map(_is_a_correction, found_by_search(first))):
            raise FetchError("the server ignores `status`")
        if first.size == _SMALL_PAGE and not (first.links.get("next") or first.total):
            raise _Unproven
        url = f"{self._client.server.connection.base}/{self._kind}"
        corrections = self._client.all_pages(first, self._kind, url)
        results += _results_on(corrections)
        corrected = {key for r in filter(_is_a_correction, results) for key in identifiers_of(r)}
        times: dict[object, set[When | None]] = defaultdict(set)
        for result in results if corrected else ():
            for key in corrected.intersection(identifiers_of(result)):
                times[key].add(result_time(result))
        if any(page.gaps for page in corrections) or any(len(held) > 1 for held in times.values()):
            raise _Unproven

    def _first_page(self, query: Query, size: int) -> Page:
        return self._client.first_page(self._kind, self._query(query, size))

    def _query(self, query: Query, size: int) -> Query:
        search = self._search
        count = {"_count": str(size)} if search.is_counted else {}
        codes = {"code": ",".join(search.codes)} if search.codes else {}
        return {"patient": self._patient_id, **count, **codes, **query}

    def _remember(self, *, does: bool) -> None:
        """A failure stands for its whole time, whatever other searches are still to end well."""
        server = self._client.server
        if searches_by_date(server, self._kind) is not False:
            server.date_searches[self._kind] = does, time.monotonic() + REMEMBERED_SECONDS


def _bounds(days: Window) -> tuple[str, ...]:
    """They take in New Year, since some servers take a date such as `2026` for its first day."""
    first, last = days
    new_year = date.fromordinal(int(first)).replace(month=1, day=1).toordinal()
    since = f"ge{iso(min(int(first) - _MARGIN_DAYS, new_year - 1))}"
    return (since,) if last == math.inf else (f"le{iso(int(last) + _MARGIN_DAYS)}", since)


def _results_on(pages: Iterable[Page]) -> list[Observation]:
    return [r for page in pages for r in page.contents() if isinstance(r, Observation)]


def _is_a_correction(resource: Known) -> bool:
    return isinstance(resource, Observation) and step_of(resource.status) == CORRECTED

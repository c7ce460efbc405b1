"""Searches for one patient's results or doses on some days only, where that loses nothing.

A search by date misses a resource that has no effective date, such as a result that has only
`issued`, and one whose date stands for "none", such as the year 1. It also misses a correction
that moves a result to another day. So those *strays* are searched for too, once for each type. A
server that refuses or ignores any of these searches is asked for the whole record instead.

See https://hl7.org/fhir/R4/search.html#date and https://hl7.org/fhir/R4/search.html#modifiers.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

from cds.chart.bundles import Page
from cds.chart.dates import FIRST_YEAR, LAST_YEAR, When, iso, parse_when
from cds.chart.readers import result_time
from cds.chart.resources import Known, MedicationAdministration, Observation
from cds.chart.revisions import identifiers_of
from cds.chart.searchsets import count_matches, found_by_search, withholds
from cds.chart.timeline import Window
from cds.chart.versions import CORRECTED, step_of
from cds.fhir.client import Client, FhirServer, Query
from cds.fhir.http import FetchError
from cds.fhir.searches import PAGE_SIZE, Search

DATE_PARAMETERS = {"Observation": "date", "MedicationAdministration": "effective-time"}
"""Orders are not here: one that was placed years ago may be for today."""
REMEMBERED_SECONDS = 300
"""For how long a server is taken to search a type by date properly, or not to."""

# Beyond the days that are wanted. It covers any time zone, and a server that dates an infusion by
# its start alone.
_MARGIN_DAYS = 31
# A server that ignores a parameter sends a full page, so the page is small.
_STRAYS_ON_A_PAGE = 50
# The rest is kept for the whole search, in case the server is slow to find what has no date.
_SHARE_OF_THE_DEADLINE = 1 / 3
_CORRECTIONS = "amended,corrected"
_EARLIEST, _LATEST = f"{FIRST_YEAR}-01-01T00:00:00Z", f"{LAST_YEAR}-12-31T00:00:00Z"


class DatedAnswer(NamedTuple):
    on_the_days: list[Page]
    strays: list[Page]
    """These are of any code."""

    def may_be_corrected_elsewhere(self) -> bool:
        """Whether a correction has another time than a result with the same identifier.

        Which of them counts then turns on every result with that identifier, whatever its day.
        """
        pages = *self.on_the_days, *self.strays
        results = [r for page in pages for r in page.resources if isinstance(r, Observation)]
        corrected = {key for r in results if _is_a_correction(r) for key in identifiers_of(r)}
        times: dict[object, set[When | None]] = defaultdict(set)
        for result in results if corrected else ():
            for key in corrected.intersection(identifiers_of(result)):
                times[key].add(result_time(result))
        return any(len(found) > 1 for found in times.values())


def searches_by_date(server: FhirServer, kind: str) -> bool | None:
    """None if the server has not been tried of late."""
    does, expires = server.date_searches.get(kind, (None, 0))
    return does if time.monotonic() < expires else None


def _remember(server: FhirServer, kind: str, *, does: bool) -> None:
    server.date_searches[kind] = does, time.monotonic() + REMEMBERED_SECONDS


class DateSearcher:
    """Makes one call's searches by date, for one patient."""

    def __init__(self, client: Client, patient_id: str) -> None:
        self._client, self._patient = client, {"patient": patient_id}
        self._strays: dict[str, Future[list[Page]]] = {}
        self._trials: dict[str, Future[bool]] = {}

    def begin(self, search: Search, days: Window) -> Callable[[], DatedAnswer | None]:
        """Sends for the strays, and returns the rest of the work, which gives None if it fails.

        `days` are ordinals. The work waits only for what is ahead of it in the server's pool.
        """
        kind, pool = search.resource_type, self._client.server.pool
        if searches_by_date(self._client.server, kind) is None and kind not in self._trials:
            self._trials[kind] = pool.submit(self._finds_any, search)
        strays = []
        for query, fits in _stray_searches(kind, is_open_ended=days[1] == math.inf):
            if (name := f"{kind} {query}") not in self._strays:
                self._strays[name] = pool.submit(self._find_strays, search, query, fits)
            strays.append(self._strays[name])
        return partial(self._finish, search, days, strays)

    def _finish(
        self, search: Search, days: Window, strays: Sequence[Future[list[Page]]]
    ) -> DatedAnswer | None:
        client, kind = self._client, search.resource_type
        ends = time.monotonic() + client.budget.seconds_left() * _SHARE_OF_THE_DEADLINE
        try:
            on_the_days = self._find_on(search, days)
            found = [page for each in strays for page in each.result(ends - time.monotonic())]
            if trial := self._trials.get(kind):
                if not trial.result(ends - time.monotonic()):
                    return None
                _remember(client.server, kind, does=True)
        except (FetchError, TimeoutError):
            client.budget.seconds_left()  # If the call is over, the server is not to blame.
            _remember(client.server, kind, does=False)
            return None
        return DatedAnswer(on_the_days, found)

    def _find_on(self, search: Search, days: Window) -> list[Page]:
        kind, (first, last) = search.resource_type, days
        bounds = [f"ge{iso(int(first) - _MARGIN_DAYS)}T00:00:00Z"]
        bounds += [f"le{iso(int(last) + _MARGIN_DAYS)}T00:00:00Z"] if last < math.inf else []
        query = self._query(search, {DATE_PARAMETERS[kind]: tuple(bounds)}, PAGE_SIZE)
        if search.codes:
            return self._client.search_by_code(kind, query, search.codes)
        return self._client.search(kind, query)

    def _find_strays(self, search: Search, query: Query, fits: Callable[[Known], bool]) -> list[Page]:
        client, kind = self._client, search.resource_type
        first = client.first_page(kind, self._query(search, query, _STRAYS_ON_A_PAGE))
        if not all(map(fits, found_by_search(first))):
            raise FetchError("the server ignores a search parameter")
        if first.size == _STRAYS_ON_A_PAGE and not first.links.get("next"):
            raise FetchError("the server may have stopped at a full page")
        pages = client.all_pages(first, kind, f"{client.server.connection.base}/{kind}")
        if any(page.gaps or any(map(withholds, page.issues)) for page in pages):
            raise FetchError("the answer could not be read in full")
        return pages

    def _finds_any(self, search: Search) -> bool:
        """Asks for what nearly every patient has, with each parameter that the other searches use.

        A server that answers a parameter it does not know with no results would pass for one that
        has no strays.
        """
        kind, parameter = search.resource_type, DATE_PARAMETERS[search.resource_type]
        query: dict[str, str | tuple[str, ...]] = {
            parameter: (f"ge{_EARLIEST}", f"le{_LATEST}"),
            f"{parameter}:missing": "false",
        }
        if kind == "Observation":
            query["status"] = f"{_CORRECTIONS},final"
        page = self._client.first_page(kind, self._query(search, query, 1))
        return count_matches([page], kind) > 0

    def _query(self, search: Search, query: Query, size: int) -> Query:
        count: Mapping[str, str] = {"_count": str(size)} if search.is_counted else {}
        return {**self._patient, **query, **count}


def _stray_searches(kind: str, *, is_open_ended: bool) -> list[tuple[Query, Callable[[Known], bool]]]:
    """Each search's own parameter, and the test that all of its matches must pass."""
    parameter = DATE_PARAMETERS[kind]
    undated = [{f"{parameter}:missing": "true"}, {parameter: f"lt{_EARLIEST}"}]
    undated += [] if is_open_ended else [{parameter: f"gt{_LATEST}"}]
    searches: list[tuple[Query, Callable[[Known], bool]]] = [(q, _is_undated) for q in undated]
    if kind == "Observation":
        searches.append(({"status": _CORRECTIONS}, _is_a_correction))
    return searches


def _is_undated(resource: Known) -> bool:
    is_of_the_type = isinstance(resource, Observation | MedicationAdministration)
    return is_of_the_type and not parse_when(getattr(resource, "effective_date_time", None))


def _is_a_correction(resource: Known) -> bool:
    return isinstance(resource, Observation) and step_of(resource.status) == CORRECTED

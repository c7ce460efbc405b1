"""Reads and searches on one FHIR server, through every page."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Raw

from cds.chart.matches import is_short
from cds.chart.omissions import withholds
from cds.chart.pages import NotFhir, Page, TooMany, read_page
from cds.fhir.capabilities import Capabilities, CapabilityCache
from cds.fhir.http import CONNECTIONS, Budget, Connection, FetchError, Reply, joined
from cds.fhir.searches import PAGE_SIZE, Search

MAX_PAGES = 5_000
MAX_RESOURCES = 200_000
CALLS_AT_ONCE = 64

_REFUSED = (400, 422, 501)
_REFUSING_ISSUES = ("required", "not-supported")
_TOO_LONG = (413, 414, 431)
_PERHAPS_TOO_LONG = (400, 403, 404)
_TOO_MANY = f"the search has more than {MAX_PAGES:,} pages or {MAX_RESOURCES:,} results"
# For servers that search a type only together with this parameter. The first value must work;
# a server that refuses another is saying that it has no such records, unless it withholds them.
_SUBDIVISIONS = {
    "Observation": (
        "category",
        (
            "laboratory",
            "survey",
            "exam",
            "procedure",
            "therapy",
            "imaging",
            "social-history",
            "vital-signs",
        ),
    ),
    "Condition": ("category", ("problem-list-item", "encounter-diagnosis", "health-concern")),
    "MedicationRequest": ("intent", ("order", "original-order", "instance-order", "plan")),
}


class FhirServer:
    """One listed server, shared by all calls. It holds nothing about any patient."""

    def __init__(self, base: str) -> None:
        self.connection = Connection(base)
        self.pool = ThreadPoolExecutor(CONNECTIONS, thread_name_prefix="fhir")
        self.calls = threading.BoundedSemaphore(CALLS_AT_ONCE)
        """So that a server that hangs can tie up only so many of the service's threads."""
        self.capabilities = CapabilityCache()
        self.search_forms: dict[str, int] = {}
        """For each resource type, the form of search that the server last accepted."""
        self.link_search_resumes = -math.inf
        """When, on the monotonic clock, to try a refused or ignored `Patient?link=` again."""


@dataclass(slots=True)
class Client:
    """One call's access to a server."""

    server: FhirServer
    token: Callable[[Budget], str | None]
    budget: Budget
    _shared: dict[str, Future[list[Page]]] = field(default_factory=dict, init=False, repr=False)

    def headers(self) -> dict[str, str]:
        headers = {
            "Accept": "application/fhir+json",
            "Accept-Encoding": "gzip",
            "Cache-Control": "no-cache",
        }
        if token := self.token(self.budget):
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def send(
        self,
        method: str,
        path: str,
        resource: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        relative_to: str | None = None,
    ) -> Reply:
        connection = self.server.connection
        url = joined(relative_to or f"{connection.base}/", path)
        if path.startswith("/") and path[1:2].isupper() and not url.startswith(connection.base):
            url = connection.base + path  # `/Observation?page=2`, counted from the server's base
        typed = {"Content-Type": "application/fhir+json"} if resource else {}
        body = msgspec.json.encode(resource) if resource else None
        return connection.send(
            method, url, {**self.headers(), **typed, **(headers or {})}, self.budget, body
        )

    def get(self, path: str, relative_to: str | None = None) -> tuple[Page, str]:
        """A page, and the URL that it came from."""
        reply = self.send("GET", path, relative_to=relative_to)
        return checked_page(reply.body), reply.url

    def capabilities(self) -> Capabilities:
        """Raises FetchError if the server's CapabilityStatement cannot be had."""
        return self.server.capabilities.get(lambda: self.send("GET", "metadata").body)

    def read(self, resource_type: str, resource_id: str) -> list[Page]:
        return [self.get(f"{resource_type}/{quote(resource_id, safe='')}")[0]]

    def rest_of(self, page: Page, resource_type: str, url: str) -> list[Page]:
        """`page` and all that follow it."""
        pages, seen, size = [page], set(), page.size
        while link := page.links.get("next"):
            if link in seen:
                raise FetchError("the search's pages go round in a circle")
            if len(pages) >= MAX_PAGES:
                raise FetchError(_TOO_MANY)
            seen.add(link)
            try:
                page, url = self.get(link, url)
            except FetchError as error:
                # Without its status, so that a lost page is never taken for a refused search.
                raise FetchError(f"a later page failed: {error}") from None
            if page.resource_type != "Bundle":
                raise FetchError("a later page of the search is not a Bundle")
            pages.append(page)
            size += page.size
            if size > MAX_RESOURCES:
                raise FetchError(_TOO_MANY)
        if is_short(pages, resource_type):
            raise FetchError("the server sent fewer results than it said there were")
        return pages

    def query(self, resource_type: str, parameters: dict[str, str]) -> list[Page]:
        page, url = self.get(
            f"{resource_type}?{urlencode(parameters, safe=':/,', quote_via=quote)}"
        )
        if page.resource_type != "Bundle":
            raise FetchError("the server did not answer the search with a Bundle")
        return self.rest_of(page, resource_type, url)

    def search(self, search: Search, patient_id: str) -> list[Page]:
        """Tries ever plainer forms of the search until the server accepts one."""
        kind, server = search.resource_type, self.server
        if kind == "Patient":
            return self.read(kind, patient_id)
        forms = list(self._forms(search, {"patient": patient_id}))
        position = min(server.search_forms.get(kind, 0), len(forms) - 1)
        while True:
            try:
                pages = forms[position]()
            except FetchError as error:
                position += 1
                if _is_refusal(error) and position < len(forms):
                    continue
                if _is_refusal(error):
                    server.search_forms.pop(kind, None)
                raise
            server.search_forms[kind] = position
            return pages

    def _forms(self, search: Search, patient: dict[str, str]) -> Iterator[Callable[[], list[Page]]]:
        kind = search.resource_type
        sizes = (patient | {"_count": str(PAGE_SIZE)}, patient)
        ways: list[Callable[[dict[str, str]], list[Page]]] = [partial(self._query_once, kind)]
        if search.codes:
            ways.insert(0, lambda given: self.by_code(kind, given, search.codes))
        if kind in _SUBDIVISIONS:
            ways.append(partial(self._subdivided, kind))
        return (partial(way, given) for way in ways for given in sizes)

    def _query_once(self, kind: str, given: dict[str, str]) -> list[Page]:
        """Without their codes, all of a call's Observation searches are the same one."""
        mine: Future[list[Page]] = Future()
        answer = self._shared.setdefault(f"{kind}?{urlencode(given)}", mine)
        if answer is mine:
            try:
                mine.set_result(self.query(kind, given))
            except Exception as error:
                mine.set_exception(error)
        return list(answer.result())

    def by_code(self, kind: str, given: dict[str, str], codes: tuple[str, ...]) -> list[Page]:
        try:
            return self.query(kind, given | {"code": ",".join(codes)})
        except FetchError as error:
            if len(codes) == 1 or error.status not in _TOO_LONG + _PERHAPS_TOO_LONG:
                raise
            if error.status in _PERHAPS_TOO_LONG:
                # If one code is refused too, the length was not the trouble.
                self._query_once(kind, given | {"code": codes[0]})
        half = len(codes) // 2
        return self.by_code(kind, given, codes[:half]) + self.by_code(kind, given, codes[half:])

    def _subdivided(self, kind: str, given: dict[str, str]) -> list[Page]:
        name, (first, *others) = _SUBDIVISIONS[kind]
        pages = self._query_once(kind, given | {name: first})
        for value in others:
            try:
                pages += self._query_once(kind, given | {name: value})
            except FetchError as error:
                if error.status not in _REFUSED:
                    raise
                with suppress(NotFhir):
                    issues = read_page(error.body, MAX_RESOURCES).issues
                    pages.append(Page("Bundle", issues=list(filter(withholds, issues))))
        return pages


def _is_refusal(error: FetchError) -> bool:
    """Whether it is the form of the search that the server objects to."""
    # athenahealth answers 403 when a required parameter is missing.
    return error.status in _REFUSED or (error.status == 403 and b"parameter" in error.body)


def checked_page(document: bytes | Raw) -> Page:
    """Raises FetchError for an answer that is no answer, which must never pass for an empty one."""
    try:
        page = read_page(document, MAX_RESOURCES)
    except TooMany:
        raise FetchError(_TOO_MANY) from None
    except NotFhir:
        raise FetchError("the answer is not FHIR JSON") from None
    if page.failed:
        refused = any(issue.code in _REFUSING_ISSUES for issue in page.issues)
        raise FetchError("the EHR reported an error", 400 if refused else None, bytes(document))
    return page

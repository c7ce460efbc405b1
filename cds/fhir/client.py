"""Reads and searches on one FHIR server, through every page."""

import math
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from msgspec import Raw

from cds.chart.matches import is_short, may_hide_a_match
from cds.chart.pages import NotFhir, Page, TooMany, read_page
from cds.fhir.capabilities import DOWNLOAD_SECONDS, Capabilities, CapabilityCache
from cds.fhir.http import CONNECTIONS, Budget, Connection, FetchError, Reply, joined

MAX_PAGES = 5_000
MAX_RESOURCES = 200_000
CALLS_AT_ONCE = 64

_REFUSING_ISSUES = ("required", "not-supported")
_TOO_LONG = (413, 414, 431)
_PERHAPS_TOO_LONG = (400, 403, 404)
_TOO_MANY = f"the search has more than {MAX_PAGES:,} pages or {MAX_RESOURCES:,} results"


class FhirServer:
    """One listed server, shared by all calls. It holds nothing about any patient."""

    def __init__(self, base: str) -> None:
        self.connection = Connection(base)
        self.pool = ThreadPoolExecutor(CONNECTIONS, thread_name_prefix="fhir")
        self.calls = threading.BoundedSemaphore(CALLS_AT_ONCE)
        """So that a server that hangs can tie up only so many of the service's threads."""
        self.capabilities = CapabilityCache()
        self.search_forms: dict[str, tuple[str, float]] = {}
        """By resource type, a form of search to try first, and until when (monotonic clock)."""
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
        return {
            "Accept": "application/fhir+json",
            "Accept-Encoding": "gzip",
            "Cache-Control": "no-cache",
            **self.authorization(),
        }

    def authorization(self) -> dict[str, str]:
        token = self.token(self.budget)
        return {"Authorization": f"Bearer {token}"} if token else {}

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

        def download() -> bytes:
            # It has time of its own, so that a slow one is there for the next call.
            return (
                Client(self.server, self.token, Budget(DOWNLOAD_SECONDS))
                .send("GET", "metadata")
                .body
            )

        return self.server.capabilities.get(download, self.budget.seconds_left())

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
        if len(pages) > 1 and may_hide_a_match(pages, resource_type):
            raise FetchError("the search's pages overlap, so some results may be missing")
        return pages

    def query(self, resource_type: str, parameters: dict[str, str]) -> list[Page]:
        """Every page. Some servers take `_count` as a limit, so one full page is asked again."""
        pages = self.query_as_given(resource_type, parameters)
        if len(pages) > 1 or str(pages[0].size) != parameters.get("_count"):
            return pages
        uncounted = {name: value for name, value in parameters.items() if name != "_count"}
        again = self.query_as_given(resource_type, uncounted)
        limit, found = pages[0].size, sum(page.size for page in again)
        if found < limit or (found == limit and len(again) == 1 and not again[0].total):
            raise FetchError("the server stopped at a full page, with no link to the next")
        return again

    def query_as_given(self, resource_type: str, parameters: dict[str, str]) -> list[Page]:
        # Slashes are escaped, since proxies such as SMART's launcher turn `//` into `/`.
        query = urlencode(parameters, safe=":,", quote_via=quote)
        page, url = self.get(f"{resource_type}?{query}")
        if page.resource_type != "Bundle":
            raise FetchError("the server did not answer the search with a Bundle")
        return self.rest_of(page, resource_type, url)

    def query_once(self, kind: str, given: dict[str, str]) -> list[Page]:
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
                self.query_once(kind, given | {"code": codes[0]})
        half = len(codes) // 2
        return self.by_code(kind, given, codes[:half]) + self.by_code(kind, given, codes[half:])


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

"""The FHIR client: it reads resources, follows a search through every page, and creates once.

A search either returns all of its results or raises FetchError, since a model must never be scored
from part of one.
"""

import math
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import quote

import msgspec
from msgspec import Raw

from cds.chart.bundles import NotFhir, Page, TooMany, read_page
from cds.chart.references import relative
from cds.chart.searchsets import is_short, may_hide_a_match
from cds.fhir.capabilities import DOWNLOAD_SECONDS, Capabilities, CapabilityCache
from cds.fhir.http import (
    GONE,
    Budget,
    Connection,
    FetchError,
    Reply,
    RequestPool,
    joined,
)

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]
Query: TypeAlias = Mapping[str, str | tuple[str, ...]]
"""A search's parameters. One with several values is repeated, so that all of them must hold."""
_Get: TypeAlias = Callable[[str, str | None], tuple[Page, str]]

MAX_PAGES = 5_000
MAX_RESOURCES = 200_000
CALLS_AT_ONCE = 64

_REFUSING_ISSUES = ("required", "not-supported")
_URL_TOO_LONG = (413, 414, 431)
_URL_PERHAPS_TOO_LONG = (400, 403, 404)
_NO_SUCH_SEARCH = (400, 403, 404, 422, 501)
_TOO_MANY = f"the search has more than {MAX_PAGES:,} pages or {MAX_RESOURCES:,} results"
_TOO_FEW = "the server sent fewer results than it said there were"
_SAFE_ID = re.compile(r"(?!\.+$)[\w.-]+", re.ASCII)
# Slashes are escaped, since proxies such as SMART's launcher turn `//` into `/`.
_escaped = partial(quote, safe=":,")
_escaped_codes = lru_cache(maxsize=512)(_escaped)
"""A list of codes runs to thousands of characters, and is the same for every patient."""


class FhirServer:
    """One listed server, shared by all calls. It holds nothing about any patient."""

    def __init__(self, base: str) -> None:
        self.connection = Connection(base)
        self.pool = RequestPool()
        self.calls = threading.BoundedSemaphore(CALLS_AT_ONCE)
        """Limits how many of the service's threads can wait for a server that hangs."""
        self.capabilities = CapabilityCache()
        self.search_forms: dict[str, tuple[str, float]] = {}
        """By resource type, the form of search to try first and when to forget it (monotonic)."""
        self.date_searches: dict[str, tuple[bool, float]] = {}
        """By resource type, whether it can be searched by date and when to forget that."""
        self.link_search_resumes = -math.inf
        """When, on the monotonic clock, to try a refused or ignored `Patient?link=` again."""


class OwnIdentifier(NamedTuple):
    """The identifier that we put on a resource which we write, so that we can find it again."""

    system: str
    value: str

    @property
    def token(self) -> str:
        return f"{self.system}|{self.value}"

    def is_on(self, resource: Json) -> bool:
        return any(
            (i.get("system"), i.get("value")) == self for i in resource.get("identifier", ())
        )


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
        """Sends one request. `path` counts from the URL `relative_to`, or from the base."""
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
        """Returns the decoded answer to a GET, and the URL that it came from."""
        reply = self.send("GET", path, relative_to=relative_to)
        return checked_page(reply.body), reply.url

    def capabilities(self) -> Capabilities:
        """Raises FetchError if the server's CapabilityStatement cannot be had."""

        def download() -> bytes:
            # The download has its own deadline, so a slow one is still there for the next call.
            client = Client(self.server, self.token, Budget(DOWNLOAD_SECONDS))
            return client.send("GET", "metadata").body

        return self.server.capabilities.get(download, self.budget.seconds_left())

    def read(self, resource_type: str, resource_id: str) -> list[Page]:
        page, _ = self.get(f"{resource_type}/{quote(resource_id, safe='')}")
        return [page]

    def read_whole(self, resource_type: str, resource_id: str) -> bytes:
        """Returns the undecoded answer, for types and fields that a Page does not keep."""
        return self.send("GET", f"{resource_type}/{quote(resource_id, safe='')}").body

    def first_page(self, resource_type: str, parameters: Query) -> Page:
        """Returns only the start of a search, for a caller that asks whether anything matches."""
        page, _ = _start_search(self.get, resource_type, parameters)
        return page

    def all_pages(self, first: Page, resource_type: str, url: str) -> list[Page]:
        """Returns a search's first page, which came from `url`, and every page after it."""
        pages = _follow_next_links(self.get, first, url)
        if is_short(pages, resource_type):
            raise FetchError(_TOO_FEW)
        if len(pages) > 1 and may_hide_a_match(pages, resource_type):
            raise FetchError("the search's pages overlap, so some results may be missing")
        return pages

    def search_as_given(self, resource_type: str, parameters: Query) -> list[Page]:
        """Returns every page of exactly this search."""
        first, url = _start_search(self.get, resource_type, parameters)
        return self.all_pages(first, resource_type, url)

    def search(self, resource_type: str, parameters: Query) -> list[Page]:
        """Returns every page of a search.

        Some servers take `_count` as a limit on the whole search. So if exactly one full page
        comes, the search is made again without `_count`.
        """
        pages = self.search_as_given(resource_type, parameters)
        if len(pages) > 1 or str(pages[0].size) != parameters.get("_count"):
            return pages
        uncounted = {name: value for name, value in parameters.items() if name != "_count"}
        again = self.search_as_given(resource_type, uncounted)
        limit, found = pages[0].size, sum(page.size for page in again)
        if found < limit or (found == limit and len(again) == 1 and not again[0].total):
            raise FetchError("the server stopped at a full page, with no link to the next")
        return again

    def shared_search(self, resource_type: str, parameters: Query) -> list[Page]:
        """Like `search`, but this client sends each search only once, however many threads ask.

        On a server that refuses `code`, all of a call's Observation searches become the same one.
        """
        mine: Future[list[Page]] = Future()
        answer = self._shared.setdefault(search_path(resource_type, parameters), mine)
        if answer is mine:
            try:
                mine.set_result(self.search(resource_type, parameters))
            except Exception as error:
                mine.set_exception(error)
        return list(answer.result())

    def search_by_code(
        self, resource_type: str, parameters: Query, codes: tuple[str, ...]
    ) -> list[Page]:
        """Searches for any of the codes, and halves the list while the URL is too long."""
        try:
            return self.search(resource_type, {**parameters, "code": ",".join(codes)})
        except FetchError as error:
            if len(codes) == 1 or error.status not in _URL_TOO_LONG + _URL_PERHAPS_TOO_LONG:
                raise
            if error.status in _URL_PERHAPS_TOO_LONG:
                # If a single code is refused too, length was not the cause, and this raises.
                self.shared_search(resource_type, {**parameters, "code": codes[0]})
        half = len(codes) // 2
        search = partial(self.search_by_code, resource_type, parameters)
        return search(codes[:half]) + search(codes[half:])

    def find_written(
        self, resource_type: str, identifier: OwnIdentifier, patients: Iterable[str]
    ) -> list[Json]:
        """Returns the resources that we wrote with this identifier, whole.

        `patients` are one person's ids, with the one in use first. What was written before a merge
        may still be under a retired id.
        """
        in_use, *retired = dict.fromkeys(patients)
        written_for = partial(self._written_for, resource_type, identifier)
        found = written_for(in_use)
        for patient in retired:
            found = found or unless_gone(partial(written_for, patient))
        return found

    def _written_for(self, kind: str, identifier: OwnIdentifier, patient: str) -> list[Json]:
        query = {"patient": patient, "identifier": identifier.token}
        pages, resources = self.search_whole(kind, query)
        try:
            # The results are filtered here too, because a server may ignore `identifier`.
            found = list(filter(identifier.is_on, resources))
        except (TypeError, AttributeError):
            raise FetchError(f"the search for our {kind} was not answered with a Bundle") from None
        if not found and len(resources) < (pages[0].total or 0):
            raise FetchError(_TOO_FEW)
        return found

    def search_whole(self, resource_type: str, parameters: Query) -> tuple[list[Page], list[Json]]:
        """Returns a search's pages, and its resources with every field. The caller checks `total`.

        This is for what no model reads, since a Page keeps only the types and fields that they do.
        """
        bodies: list[bytes] = []

        def get(path: str, relative_to: str | None) -> tuple[Page, str]:
            reply = self.send("GET", path, relative_to=relative_to)
            bodies.append(reply.body)
            return checked_page(reply.body), reply.url

        pages = _follow_next_links(get, *_start_search(get, resource_type, parameters))
        try:
            entries = [e for body in bodies for e in msgspec.json.decode(body).get("entry", ())]
            resources = [entry["resource"] for entry in entries]
            return pages, [r for r in resources if r["resourceType"] == resource_type]
        except (ValueError, TypeError, KeyError, AttributeError):
            cause = f"the search for {resource_type} was not answered with a Bundle"
            raise FetchError(cause) from None

    def create_once(
        self,
        resource: Json,
        identifier: OwnIdentifier,
        patients: Iterable[str],
        *,
        needs_search: bool = True,
    ) -> str | None:
        """Creates the resource, unless an earlier attempt arrived although its answer did not.

        Returns its address, such as `Flag/7`, or None if the server does not say. Where the server
        cannot search by identifier, it is created only if `needs_search` is false.
        """
        kind = resource["resourceType"]
        try:
            # Not every server honours If-None-Exist, so we look first as well.
            if earlier := self.find_written(kind, identifier, patients):
                return address_of(kind, earlier[0].get("id"))
            condition = {"If-None-Exist": f"identifier={quote(identifier.token, safe=':')}"}
        except FetchError as error:
            if needs_search or not lacks_the_search(error):
                raise
            condition = {}
        return _created_at(kind, self.send("POST", kind, resource, condition))


def search_path(resource_type: str, parameters: Query) -> str:
    pairs = (
        f"{name}={_escaped_codes(value) if name == 'code' else _escaped(value)}"
        for name, values in parameters.items()
        for value in ((values,) if isinstance(values, str) else values)
    )
    return f"{resource_type}?{'&'.join(pairs)}"


def _start_search(get: _Get, resource_type: str, parameters: Query) -> tuple[Page, str]:
    page, url = get(search_path(resource_type, parameters), None)
    if page.resource_type != "Bundle":
        raise FetchError("the server did not answer the search with a Bundle")
    return page, url


def _follow_next_links(get: _Get, page: Page, url: str) -> list[Page]:
    """Returns `page`, which came from `url`, and every page after it."""
    pages, followed, size = [page], set(), page.size
    while link := page.links.get("next"):
        if link in followed:
            raise FetchError("the search's pages go round in a circle")
        if len(pages) >= MAX_PAGES:
            raise FetchError(_TOO_MANY)
        followed.add(link)
        try:
            page, url = get(link, url)
        except FetchError as error:
            # The status is dropped, so that a lost page is never taken for a refused search.
            raise FetchError(f"a later page failed: {error}") from None
        if page.resource_type != "Bundle":
            raise FetchError("a later page of the search is not a Bundle")
        pages.append(page)
        size += page.size
        if size > MAX_RESOURCES:
            raise FetchError(_TOO_MANY)
    return pages


def address_of(resource_type: str, resource_id: object) -> str | None:
    """Returns `Type/id` for an id that a server gave, or None if it is not safe in a URL."""
    is_safe = isinstance(resource_id, str) and _SAFE_ID.fullmatch(resource_id)
    return f"{resource_type}/{resource_id}" if is_safe else None


def _created_at(resource_type: str, reply: Reply) -> str | None:
    """Finds a new resource's address in the Location header or, failing that, in the body."""
    kind, _, resource_id = relative(reply.headers.get("Location", "")).partition("/")
    if kind == resource_type and (address := address_of(kind, resource_id)):
        return address
    with suppress(ValueError, RecursionError):
        created = msgspec.json.decode(reply.body, type=Json)
        if created.get("resourceType", resource_type) == resource_type:
            return address_of(resource_type, created.get("id"))
    return None


def lacks_the_search(error: FetchError) -> bool:
    """Whether a search failed because the server does not offer it to us."""
    return error.status in _NO_SUCH_SEARCH


def unless_gone(fetch: Callable[[], list[T]]) -> list[T]:
    """Takes "not found" for an empty list. A server may delete a record once it is merged."""
    try:
        return fetch()
    except FetchError as error:
        if error.status in GONE:
            return []
        raise


def checked_page(document: bytes | Raw) -> Page:
    """Decodes an answer. One that reports an error raises, so that it cannot pass for empty."""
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

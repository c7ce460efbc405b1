"""Fills a chart from prefetch and from the server, one part at a time.

A *part* is one of a plan's searches, named by its key, or a resource that another refers to, such
as a Medication, named by its address, or one of those in `family_reader.py`. To *file* a part is to
add its answer to the chart.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self

from msgspec import Raw

from cds.chart.bundles import Page
from cds.chart.chart import Chart, DaysKnown
from cds.chart.persons import Person
from cds.chart.relatives import RECORD_PART, RELATIVES_PART, is_family_part
from cds.chart.resource_types import REFERENCED_TYPES
from cds.chart.resources import ABSENT, address
from cds.chart.searchsets import is_short
from cds.fhir.answer_checks import (
    AnotherPatient,
    check_answer,
    check_subjects,
    denies_the_patient,
    is_another_patient,
)
from cds.fhir.client import Client, checked_page
from cds.fhir.family_reader import fetcher, file_family_part
from cds.fhir.http import GONE, TOO_LATE, FetchError
from cds.fhir.search_forms import TypeAbsent, search_person
from cds.fhir.searches import PAGE_SIZE, RELATIVES, Plan, Search
from cds.models.model import Model
from cds.terminology.index import DONOR

log = logging.getLogger(__name__)

PATIENT_PART = "patient"
_MERGE = "merge"
"""The part that fails when the records merged with this one cannot be read."""


class Record:
    """One call's reading of one patient. Leaving its `with` block stops unfinished searches."""

    def __init__(
        self, plan: Plan, chart: Chart, prefetch: Mapping[str, Raw], client: Client | str
    ) -> None:
        """If there is no server to call, `client` is the reason why not, in words for a card."""
        self.plan = plan
        self.chart = chart
        self.failed_types: list[str] = []
        """The resource type of each part that could not be read."""
        self._prefetch = prefetch
        self._decoded: dict[str, Page] = {}
        self.client = client
        self._started: set[str] = set()
        self._fetching: dict[str, Future[list[Page]]] = {}
        self._filed: dict[int, Page] = {}
        self._holds_a_call = False
        self.patient_pages: list[Page] = []
        self.is_patient_unknown = False
        """Whether the EHR says that it has no such Patient, or answers with another."""
        for part, concepts in plan.concepts.items():
            chart.expect(part, concepts)

    def __enter__(self) -> Self:
        # If the prefetched Patient is someone else, then so is the rest of the prefetch.
        with suppress(KeyError, FetchError):
            if is_another_patient(self._prefetched(PATIENT_PART), self.chart.patient_id):
                self._prefetch = {}
        return self

    def __exit__(self, *_: object) -> None:
        if isinstance(self.client, Client):
            self.client.budget.end()
            if self._holds_a_call:
                self.client.server.calls.release()
        for future in self._fetching.values():
            future.cancel()

    def start_afresh(self, person: Person, patient_pages: list[Page]) -> None:
        """Starts again for a merged person, since all that was asked so far was for one id."""
        if person == self.chart.person:
            return
        for future in self._fetching.values():
            future.cancel()
        self._prefetch, self._fetching, self._started = {}, {}, {PATIENT_PART}
        self.patient_pages, self.is_patient_unknown = patient_pages, False
        self.chart.identify(person)
        self.chart.add([(page, self.plan.concepts[PATIENT_PART]) for page in patient_pages])
        for part, concepts in self.plan.concepts.items():
            self.chart.failed.pop(part, None)
            self.chart.expect(part, concepts)
        self.chart.complete(PATIENT_PART)

    def give_up_without_patient(self) -> None:
        """Leaves every concept unread, so that empty searches cannot pass for a clean record."""
        self.chart.expect(PATIENT_PART, self.plan.all_concepts)

    def give_up(self, error: FetchError) -> None:
        """Leaves every concept unread, for a failure that could bear on any of them."""
        self.chart.expect(_MERGE, self.plan.all_concepts)
        self._fail(_MERGE, error)

    def prefetched_pages(self) -> list[Page]:
        return [checked_page(raw) for raw in self._prefetch.values() if raw != ABSENT]

    def is_fetching(self, part: str) -> bool:
        return part in self._fetching

    def is_prefetched(self, part: str) -> bool:
        return part in self._prefetch

    def expect_days(self, days_known: Mapping[Model, DaysKnown]) -> None:
        """Says where day 0 is for the models whose parts are next. Only `DatedRecord` cares."""

    def is_worth_fetching_ahead(self, part: str, model: Model) -> bool:
        return True

    def start(self, parts: Iterable[str]) -> None:
        """Files what was prefetched whole, and sends for the rest."""
        # The Patient goes first, because the rest may refer to it by its identifiers.
        for part in sorted(set(parts) - self._started, key=lambda p: (p != PATIENT_PART, p)):
            if part in self._started:  # Starting one part may start another.
                continue
            self._started.add(part)
            search = self.plan.searches.get(part)
            try:
                if is_family_part(part):
                    self._start_family_part(part)
                elif search is None:
                    self._start_reference(part)
                elif part in self._prefetch:
                    self._start_prefetched(search)
                else:
                    self._start_search(search)
            except FetchError as error:
                self._fail(part, error)

    def wait(self, parts: Iterable[str], *, file_others: bool = True) -> None:
        """Waits until one of the parts is filed or has failed, and files others that have come."""
        parts = set(parts)
        if not parts or not parts <= self._fetching.keys():
            return
        assert isinstance(self.client, Client)
        try:
            timeout = self.client.budget.seconds_left()
        except FetchError:
            timeout = 0
        in_time = wait([self._fetching[part] for part in parts], timeout, FIRST_COMPLETED).done
        for part, future in list(self._fetching.items()):
            if not (file_others or part in parts):
                continue
            try:
                if future.done():
                    self._file(part, self._fetching.pop(part).result())
                elif not in_time:
                    self._fetching.pop(part).cancel()
                    raise FetchError(TOO_LATE)
            except TypeAbsent:
                self.chart.absent_types.add(self._resource_type(part))
                self.chart.complete(part)
            except FetchError as error:
                self._fail(part, error)

    def _start_reference(self, part: str) -> None:
        kind, _, resource_id = part.partition("/")
        if kind not in REFERENCED_TYPES:
            raise FetchError("an order refers to a drug that cannot be looked up")
        if kind == RELATIVES.resource_type and (relatives := self._prefetched_relatives()):
            self._file_relative(part, relatives)
            if self.chart.holds(part) or part in self.chart.absent:
                return
        self._submit(part, lambda client: client.read(kind, resource_id))

    def _start_family_part(self, part: str) -> None:
        """With no server to search, only the relatives who were prefetched are found."""
        prefetched = self._prefetched_relatives() if part == RELATIVES_PART else None
        is_alone = isinstance(self.client, str) and not part.startswith(RECORD_PART)
        # An EHR that prefetches every search but this one has refused it already.
        unsent = {RELATIVES_PART, *self.plan.searches} - self._prefetch.keys()
        if is_alone or unsent == {part} or (prefetched and _is_whole(prefetched)):
            file_family_part(self.chart, part, [prefetched] if prefetched else [])
        else:
            self._submit(part, fetcher(self.chart, part))

    def _start_search(self, search: Search) -> None:
        self._submit(search.key, partial(search_person, search=search, person=self.chart.person))
        if DONOR in search.concepts and search.key not in self.plan.all_screening:
            self.start([RELATIVES_PART])  # They will be asked for next.

    def _start_prefetched(self, search: Search) -> None:
        """Files a whole prefetch, sends for the rest of a paged one, and replaces a bad one."""
        try:
            page = self._prefetched(search.key)
            if not page.links.get("next"):
                _check_not_cut_short(page, search.resource_type)
                self._file(search.key, [page])
                return
        except FetchError as error:
            if isinstance(error, AnotherPatient):
                self._distrust_prefetch()
            if isinstance(self.client, str):
                raise
            self._start_search(search)
        else:
            self._submit(search.key, partial(_rest_of_prefetch, page, search, self.chart.person))

    def _prefetched(self, key: str) -> Page:
        """Decodes a prefetched value once. An EHR sends null for a search that found nothing."""
        raw = self._prefetch[key]
        if key not in self._decoded:
            self._decoded[key] = Page("Bundle") if raw == ABSENT else checked_page(raw)
        return self._decoded[key]

    def _distrust_prefetch(self) -> None:
        """Forgets the prefetch. If one search was for someone else, the empty ones may be too."""
        filed = self._started.intersection(self._prefetch).difference(self.chart.outstanding)
        for part in filed - {PATIENT_PART}:
            self._started.remove(part)
            self.chart.expect(part, self.plan.concepts[part])
        self._prefetch = {}

    def _prefetched_relatives(self) -> Page | None:
        try:
            return self._prefetched(RELATIVES.key)
        except (KeyError, FetchError):
            return None

    def _file_relative(self, relative: str, page: Page) -> None:
        """With no server to ask, a relative whom a whole prefetch lacks is taken not to exist."""
        if not self.chart.holds(relative):
            copies = [resource for resource in page.resources if address(resource) == relative]
            self.chart.add([(Page("Bundle", copies), None)])
        if _is_whole(page) and isinstance(self.client, str):
            self.chart.absent.add(relative)

    def _submit(self, part: str, fetch: Callable[[Client], list[Page]]) -> None:
        client = self._hold_a_call()
        self._fetching[part] = client.server.pool.submit(fetch, client)

    def _hold_a_call(self) -> Client:
        """Raises FetchError if nothing can be sent."""
        client = self.client
        if isinstance(client, str):
            raise FetchError(f"it was not prefetched in full, and {client}")
        self._holds_a_call = self._holds_a_call or client.server.calls.acquire(blocking=False)
        if not self._holds_a_call:
            raise FetchError("too many calls are already waiting for the server")
        return client

    def _file(self, part: str, pages: list[Page]) -> None:
        """Checks a part's answer, and adds it to the chart."""
        if is_family_part(part):
            file_family_part(self.chart, part, pages)
            return
        chart, kind = self.chart, self._resource_type(part)
        is_search = part in self.plan.searches
        check_answer(pages, kind, chart.patient_id)
        if is_search and (len(pages) > 1 or not pages[0].is_empty):
            pages = [*pages, *check_subjects(pages, kind, chart, self.patient_pages)]
        for page in pages:
            self._file_page(page, self.plan.concepts.get(part))
        chart.complete(part)
        if part == PATIENT_PART:
            self.patient_pages = pages
        elif not is_search and not chart.holds(part):
            raise FetchError("the answer is not the one asked for, or cannot be used")

    def _file_page(self, page: Page, concepts: frozenset[str] | None) -> None:
        """`concepts` are those that the page's search holds, on which its gaps therefore bear."""
        if concepts and page.search_gaps and any(gap.spares_screening for gap in page.search_gaps):
            concepts -= self.plan.screening_concepts
            if not concepts:
                return
        # Searches can share a page. Its gaps count for each of them, but its resources only once.
        unfiled = replace(page, resources=[]) if id(page) in self._filed else page
        self._filed[id(page)] = page
        self.chart.add([(unfiled, concepts)])

    def _resource_type(self, part: str) -> str:
        if search := self.plan.searches.get(PATIENT_PART if part == _MERGE else part):
            return search.resource_type
        if is_family_part(part):
            return RELATIVES.resource_type if part == RELATIVES_PART else "Patient"
        kind = part.partition("/")[0]
        return kind if kind in REFERENCED_TYPES else "Medication"

    def _fail(self, part: str, error: FetchError) -> None:
        kind = self._resource_type(part)
        is_absent = error.status in GONE and part not in self.plan.searches
        self.chart.fail(part, f"{kind}: {error}.", is_absent=is_absent)
        if part == PATIENT_PART:
            self.is_patient_unknown = denies_the_patient(error)
        self.failed_types.append(kind)
        log.warning("could not read %s: %s", kind, error)


def _is_whole(relatives: Page) -> bool:
    is_cut_short = relatives.links.get("next") or is_short([relatives], RELATIVES.resource_type)
    return not (is_cut_short or relatives.gaps or relatives.issues)


def _check_not_cut_short(page: Page, resource_type: str) -> None:
    """A full page with no link and no total may be from an EHR that takes `_count` as a limit."""
    may_be_limited = page.size == PAGE_SIZE and page.total is None
    if may_be_limited or (page.total and is_short([page], resource_type)):
        raise FetchError("the prefetched search is cut short")


def _rest_of_prefetch(first: Page, search: Search, person: Person, client: Client) -> list[Page]:
    kind = search.resource_type
    try:
        return client.all_pages(first, kind, f"{client.server.connection.base}/{kind}")
    except FetchError:
        # The EHR's own links may name its inner address, or belong to its own session.
        return search_person(client, search, person)

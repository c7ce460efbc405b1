"""Fills a chart from prefetch and from the server, one part at a time.

A *part* is one of a plan's searches, named by its key, or a resource that another refers to, such
as a Medication, named by its address.
"""

import logging
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Self, get_args

from msgspec import Raw

from cds.chart.chart import Chart
from cds.chart.matches import is_short
from cds.chart.merges import Person, replacements
from cds.chart.omissions import Shortfall
from cds.chart.pages import NotFhir, Page, read_page
from cds.chart.resources import ABSENT, Patient, Referenced, address
from cds.fhir.client import Client, checked_page
from cds.fhir.forms import TypeAbsent
from cds.fhir.http import FetchError
from cds.fhir.merges import GONE, search_merged
from cds.fhir.searches import PAGE_SIZE, RELATIVES, Plan
from cds.fhir.strangers import AnotherPatient, check_subjects

log = logging.getLogger(__name__)

_REFERENCED = {kind.__name__ for kind in get_args(Referenced)}
PATIENT_PART, _MERGE = "patient", "merge"
_NO_SUCH_RESOURCE = ("not-found", "deleted")


class Record:
    def __init__(
        self, plan: Plan, chart: Chart, prefetch: Mapping[str, Raw], client: Client | str
    ) -> None:
        """With no server to call, `client` says why not."""
        self.plan = plan
        self.chart = chart
        self.failed_types: list[str] = []
        self._prefetch = prefetch
        self.client = client
        self._started: set[str] = set()
        self._fetching: dict[str, Future[list[Page]]] = {}
        self._filed: dict[int, Page] = {}
        self._holds_a_call = False
        self.patient_pages: list[Page] = []
        self.is_patient_unknown = False
        """Whether the EHR says that it has no such Patient, or answers with another."""
        chart.outstanding = dict(plan.concepts)

    def __enter__(self) -> Self:
        # If the Patient is someone else, so is the rest, which would filter to a blank chart.
        with suppress(FetchError):
            if self._is_someone_else(checked_page(self._prefetch.get(PATIENT_PART, ABSENT))):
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
        """What was prefetched or sent for is of one id alone."""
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
            self.chart.outstanding[part] = concepts
        del self.chart.outstanding[PATIENT_PART]

    def give_up_without_patient(self) -> None:
        """An unknown patient's searches come back empty, which must not pass for a clean record."""
        self.chart.outstanding[PATIENT_PART] = frozenset().union(*self.plan.concepts.values())

    def give_up(self, error: FetchError) -> None:
        """Leaves every concept unread, for a failure that could bear on any of them."""
        self.chart.outstanding[_MERGE] = frozenset().union(*self.plan.concepts.values())
        self._fail(_MERGE, error)

    def prefetched_pages(self) -> list[Page]:
        return [checked_page(raw) for raw in self._prefetch.values() if raw != ABSENT]

    def is_fetching(self, part: str) -> bool:
        return part in self._fetching

    def is_prefetched(self, part: str) -> bool:
        return part in self._prefetch

    def start(self, parts: Iterable[str]) -> None:
        """Files what was prefetched whole, and sends for the rest."""
        # The Patient goes first: the rest may refer to it by its identifiers.
        for part in sorted(set(parts) - self._started, key=lambda p: (p != PATIENT_PART, p)):
            self._started.add(part)
            try:
                if fetch := self._from_prefetch(part):
                    self._submit(part, fetch)
            except FetchError as error:
                self._fail(part, error)

    def wait(self, parts: Iterable[str], *, file_others: bool = True) -> None:
        """Until any of the parts is filed or has failed. Files whatever else has come meanwhile."""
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
                    raise FetchError("the server did not answer in time")
            except TypeAbsent:
                self.chart.absent_types.add(self._resource_type(part))
                del self.chart.outstanding[part]
            except FetchError as error:
                self._fail(part, error)

    def _from_prefetch(self, part: str) -> Callable[[Client], list[Page]] | None:
        """Files the part if prefetch holds all of it; otherwise says how to get it."""
        search = self.plan.searches.get(part)
        if search is None:
            kind, _, resource_id = part.partition("/")
            if kind not in _REFERENCED:
                raise FetchError("an order refers to a drug that cannot be looked up")
            if kind == RELATIVES.resource_type and self._is_settled_by_prefetch(part):
                return None
            return lambda client: client.read(kind, resource_id)
        from_scratch = partial(search_merged, search=search, person=self.chart.person)

        def remaining_pages(client: Client) -> list[Page]:
            try:
                base = client.server.connection.base
                return client.rest_of(page, search.resource_type, f"{base}/{search.resource_type}")
            except FetchError:
                # The EHR's own links may name its inner address, or belong to its own session.
                return from_scratch(client)

        if part not in self._prefetch:
            return from_scratch
        try:
            raw = self._prefetch[part]
            page = Page("Bundle") if raw == ABSENT else checked_page(raw)
            if page.links.get("next"):
                return remaining_pages
            may_be_limited = page.size == PAGE_SIZE and page.total is None
            if may_be_limited or (page.total and is_short([page], search.resource_type)):
                raise FetchError("the prefetched search is cut short")
            self._file(part, [page])
        except FetchError as error:
            if isinstance(error, AnotherPatient):
                self._distrust_prefetch()
            if isinstance(self.client, str):
                raise
            return from_scratch
        return None

    def _distrust_prefetch(self) -> None:
        """If one search was made for someone else, then the empty ones may have been too."""
        filed = self._started.intersection(self._prefetch).difference(self.chart.outstanding)
        for part in filed - {PATIENT_PART}:
            self._started.remove(part)
            self.chart.outstanding[part] = self.plan.concepts[part]
        self._prefetch = {}

    def _is_settled_by_prefetch(self, relative: str) -> bool:
        """Whether the prefetched relatives hold this one or, with no server, rule it out."""
        try:
            raw = self._prefetch[RELATIVES.key]
            page = Page("Bundle") if raw == ABSENT else checked_page(raw)
        except (KeyError, FetchError):
            return False
        if not self.chart.holds(relative):
            copies = [resource for resource in page.resources if address(resource) == relative]
            self.chart.add([(Page("Bundle", copies), None)])
        is_cut_short = page.links.get("next") or is_short([page], RELATIVES.resource_type)
        is_whole = not (is_cut_short or page.damaged or page.issues)
        if is_whole and isinstance(self.client, str):
            self.chart.absent.add(relative)
        return self.chart.holds(relative) or relative in self.chart.absent

    def _submit(self, part: str, fetch: Callable[[Client], list[Page]]) -> None:
        client = self.client
        if isinstance(client, str):
            raise FetchError(f"it was not prefetched in full, and {client}")
        self._holds_a_call = self._holds_a_call or client.server.calls.acquire(blocking=False)
        if not self._holds_a_call:
            raise FetchError("too many calls are already waiting for the server")
        self._fetching[part] = client.server.pool.submit(fetch, client)

    def _file(self, part: str, pages: list[Page]) -> None:
        chart, kind = self.chart, self._resource_type(part)
        for page in pages:
            if page.resource_type not in ("Bundle", kind) or _holds_only_others(page, kind):
                raise FetchError("the answer is a resource of another type")
            if kind == "Patient" and self._is_someone_else(page):
                raise AnotherPatient("the answer is about another patient")
        if part in self.plan.searches and (len(pages) > 1 or not pages[0].is_empty):
            pages = [*pages, *check_subjects(pages, kind, chart, self.patient_pages)]
        for page in pages:
            holds = self.plan.concepts.get(part)
            if holds and page.issues and _spares_screening(page):
                holds -= self.plan.screening_concepts
                if not holds:
                    continue
            # Searches can share pages, whose gaps count for each but whose resources count once.
            unfiled = replace(page, resources=[]) if id(page) in self._filed else page
            self._filed[id(page)] = page
            chart.add([(unfiled, holds)])
        chart.outstanding.pop(part, None)
        if part == PATIENT_PART:
            self.patient_pages = pages
        elif part not in self.plan.searches and not chart.holds(part):
            raise FetchError("the answer is not the one asked for, or cannot be used")

    def _is_someone_else(self, page: Page) -> bool:
        """Asked for a retired id, a server may answer with the Patient that replaced it."""
        patients = page.patients()
        ids = {patient.id for patient in patients}
        ids.update(retired for patient in patients for retired, _ in replacements(patient, {}))
        return bool(ids) and ids.isdisjoint((self.chart.patient_id, None))

    def _resource_type(self, part: str) -> str:
        if search := self.plan.searches.get(PATIENT_PART if part == _MERGE else part):
            return search.resource_type
        kind = part.partition("/")[0]
        return kind if kind in _REFERENCED else "Medication"

    def _fail(self, part: str, error: FetchError) -> None:
        kind = self._resource_type(part)
        self.chart.failed[part] = f"{kind}: {error}."
        if error.status in GONE and part not in self.plan.searches:
            self.chart.absent.add(part)
        if part == PATIENT_PART:
            self.is_patient_unknown = _denies_the_patient(error)
        self.failed_types.append(kind)
        log.warning("could not read %s: %s", kind, error)


def _spares_screening(page: Page) -> bool:
    return any(isinstance(issue, Shortfall) and issue.spares_screening for issue in page.issues)


def _denies_the_patient(error: FetchError) -> bool:
    if isinstance(error, AnotherPatient) or error.status in GONE:
        return True
    try:
        return any(issue.code in _NO_SUCH_RESOURCE for issue in read_page(error.body).issues)
    except NotFhir:
        return False


def _holds_only_others(page: Page, kind: str) -> bool:
    """As when a hand-entered prefetch template sits under the wrong key."""
    if any(type(resource).__name__ == kind for resource in page.resources):
        return False
    return not all(isinstance(resource, Patient | Referenced) for resource in page.resources)

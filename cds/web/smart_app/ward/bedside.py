"""Reads one patient for the ward list, with the user's own token."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache, partial
from typing import Any, NamedTuple

from cds.advice.cards import is_shown
from cds.assessment.assessment import Assessment
from cds.chart.bundles import Page
from cds.chart.chart import Chart
from cds.chart.dates import Calendar
from cds.chart.resources import Encounter
from cds.fhir.answer_checks import refuses_the_patient
from cds.fhir.client import Client, FhirServer, checked_page
from cds.fhir.fetch import AssessedRecord, fetch_and_assess
from cds.fhir.http import Budget, FetchError, Reply
from cds.fhir.identity import identify
from cds.fhir.record import Record
from cds.fhir.search_forms import TypeAbsent, search_person
from cds.fhir.searches import Plan, Search
from cds.fhir.server_library import ServerLibrary
from cds.models.model import Model
from cds.proposer import Proposer
from cds.runtime import Runtime
from cds.store.audit import Visit
from cds.store.clinician_entries import saved_entries
from cds.web.smart_app.banner import Identity, read_identity
from cds.web.smart_app.consultation import app_budget
from cds.web.smart_app.ward.changes import Change, LastDay, change_in, is_covered
from cds.web.smart_app.ward.whereabouts import UNREAD, location_name, whereabouts
from cds.web.smart_app.ward.yesterday import Yesterday

_SECONDS_FOR_TEXT = 8


class NoRecord(Enum):
    """Why there is nothing to show of a patient."""

    NOT_COVERED = auto()
    REFUSED = auto()
    UNAUTHORIZED = auto()
    """HTTP 401. The token has expired, unless this server refuses a patient in that way."""
    FAILED = auto()


class Sighting(NamedTuple):
    """What was read of a patient whom the user may see."""

    visit: Visit
    identity: Identity
    location: str
    results: AssessedRecord
    changes: Mapping[Model, Change]
    is_text_unread: bool = False
    """Whether a report or note that might propose a value could not be searched."""
    was_denied: bool = False
    """Whether the EHR refused the user some part of the record."""


@dataclass(slots=True)
class _BedsideClient(Client):
    """Reads each Patient once, and keeps what the chart does not: names and locations."""

    patients: dict[str, Reply] = field(default_factory=dict)
    encounter_pages: list[bytes] = field(default_factory=list)
    statuses: set[int | None] = field(default_factory=set)
    """Those of the requests that failed."""

    def send(self, method: str, path: str, *more: Any, **options: Any) -> Reply:
        try:
            reply = self.patients.get(path) or Client.send(self, method, path, *more, **options)
        except FetchError as error:
            self.statuses.add(error.status)
            raise
        if path.startswith("Patient/"):
            self.patients[path] = reply
        return reply

    def get(self, path: str, relative_to: str | None = None) -> tuple[Page, str]:
        reply = self.send("GET", path, relative_to=relative_to)
        page = checked_page(reply.body)
        if any(isinstance(resource, Encounter) for resource in page.contents()):
            self.encounter_pages.append(reply.body)
        return page, reply.url


class BedsideReader:
    """Reads the patients of one view, each on the thread that asks."""

    def __init__(
        self, runtime: Runtime, plan: Plan, server: FhirServer, token: Callable[[Budget], str]
    ) -> None:
        self._runtime, self._plan, self._server, self._token = runtime, plan, server, token
        as_of, zone = runtime.site.as_of(), runtime.settings.timezone
        self._calendar, self._yesterday = Calendar(as_of, zone), Yesterday(as_of, zone)
        self._assess = partial(runtime.site.assess, day=as_of)
        is_counted = "_count" not in plan.terminology.file.searches.without
        self._encounters = Search("encounters", "Encounter", frozenset(), is_counted=is_counted)
        self._name_of = cache(lambda address: location_name(self.client(), address))

    def client(self) -> _BedsideClient:
        return _BedsideClient(self._server, self._token, app_budget(self._runtime.settings))

    def read(self, visit: Visit, library: type[ServerLibrary]) -> Sighting | NoRecord:
        """Nothing is searched for, here or in the store, until the EHR has given the Patient."""
        client = self.client()
        try:
            client.read("Patient", visit.patient)
            chart = Chart(self._plan.terminology, visit.patient)
            with Record(self._plan, chart, {}, client) as record:
                return self._read_record(record, client, visit, library)
        except FetchError as error:
            if error.status == 401:
                return NoRecord.UNAUTHORIZED
            return NoRecord.REFUSED if refuses_the_patient(error) else NoRecord.FAILED

    def _read_record(
        self, record: Record, client: _BedsideClient, visit: Visit, library: type[ServerLibrary]
    ) -> Sighting | NoRecord:
        runtime = self._runtime

        def prepare() -> None:
            if runtime.knows_its_callers:
                runtime.entries.add_saved(record, visit)
            else:
                identify(record)

        results = fetch_and_assess(record, self._assess, prepare)
        visit = visit.of(results.person)
        changes = self._changes(record, visit, results)
        has_left = any(change.has_left for change in changes.values())
        if not (has_left or results.unread or any(map(is_covered, results.assessments.values()))):
            return NoRecord.NOT_COVERED
        was_denied = bool(results.unread) and not client.statuses.isdisjoint((401, 403))
        identity, location = read_identity(client, visit.patient), self._location(record, client)
        is_text_unread = self._add_proposals(record, results, library)
        return Sighting(visit, identity, location, results, changes, is_text_unread, was_denied)

    def _changes(
        self, record: Record, visit: Visit, results: AssessedRecord
    ) -> dict[Model, Change]:
        """A model that has found no day 0 for the patient cannot have covered them yesterday."""
        runtime, yesterday = self._runtime, self._yesterday
        compared = {
            model: found
            for model, found in results.assessments.items()
            if is_covered(found) or found.anchor or found.ended
        }
        if not compared:
            return {}
        uses_store, keys = runtime.knows_its_callers, visit.server_keys.all
        entries = saved_entries(runtime.store, keys, *visit.patients) if uses_store else []
        # It is made again only when another part of the record has arrived.
        chart_with = cache(lambda _pages: yesterday.chart(record.chart, entries))

        def assess(model: Model, chart: Chart) -> Assessment:
            return runtime.site.assess(model, chart_with(len(chart.pages())), yesterday.as_of)

        before = fetch_and_assess(record, assess, lambda: None, list(compared)).assessments
        told = yesterday.told(runtime.store, visit) if uses_store else []
        last_day = LastDay(before, list(yesterday.revised(record.chart)), told)
        return {model: change_in(model, found, last_day) for model, found in compared.items()}

    def _location(self, record: Record, client: _BedsideClient) -> str:
        """The search is sent only if no model has sent it already."""
        try:
            search_person(client, self._encounters, record.chart.person)
        except TypeAbsent:
            return "No location recorded"
        except FetchError:
            return UNREAD
        return whereabouts(client.encounter_pages, record.chart, self._calendar, self._name_of)

    def _add_proposals(
        self, record: Record, results: AssessedRecord, kind: type[ServerLibrary]
    ) -> bool:
        """Returns whether any text went unread, which the proposer tells in a note."""
        settings, found = self._runtime.settings, results.assessments
        asking = {model: a for model, a in found.items() if a.lacks_inputs and is_shown(a)}
        if not asking:
            return False
        library = kind(record, None, _SECONDS_FOR_TEXT, with_notes=True)
        proposed = Proposer(record.chart, library, self._assess, settings.timezone).propose(asking)
        found |= proposed.assessments
        return any(found[model].notes != before.notes for model, before in asking.items())

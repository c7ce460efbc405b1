"""Finds the patients who may be covered: by diagnosis, in a Group or List, or from hooks."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from threading import Event
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from cds.access.ehrs import LinkedEhr
from cds.chart import resources as fhir
from cds.chart.references import resolve
from cds.chart.resource_types import codings, is_void
from cds.chart.searchsets import omissions
from cds.exports.group_members import exported_members
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import FetchError
from cds.fhir.search_forms import NoSearchAcrossPatients, search_across_patients
from cds.models.model import Model
from cds.store import watchlist
from cds.store.clinician_entries import patients_with_entries
from cds.store.database import Store
from cds.store.issued_cards import patients_with_cards
from cds.store.server_keys import ServerKeys
from cds.store.tables import LONGEST_ID
from cds.terminology.index import Code

log = logging.getLogger(__name__)

_NO_READ = (400, 403, 404, 405, 422, 501)
_EXPORT_EVERY = 3600
_EXPORT_AGAIN_AFTER = 300
_EXPORT_COUNTS_FOR = 26 * 3600
# No built-in model's tier stays firm for longer than this.
_CARDS_COUNT_FOR = 730 * 86_400


class Found(NamedTuple):
    patients: set[str]
    troubles: list[str]
    """Why there may be others."""
    has_failed: bool = False
    """Whether the server named nobody because of them."""


class _Member(msgspec.Struct):
    entity: fhir.Reference | None = None
    item: fhir.Reference | None = None
    inactive: bool = False
    deleted: bool = False


class _Roster(fhir.Element):
    resource_type: str
    member: list[_Member] = []
    entry: list[_Member] = []


def patient_ids(references: Iterable[fhir.Reference | None]) -> set[str]:
    targets = ((resolve(reference, {}) or "").partition("/") for reference in references)
    return {
        name
        for kind, _, name in targets
        if kind == "Patient" and name.strip(".") and name.isprintable()
    }


def can_be_stored(patient: str) -> bool:
    return len(patient.encode()) <= LONGEST_ID


class Finder:
    def __init__(
        self,
        store: Store,
        ehr: LinkedEhr,
        server: FhirServer,
        home: ServerKeys,
        models: Sequence[Model],
        stopping: Event,
    ) -> None:
        self._store, self._ehr, self._server, self._home = store, ehr, server, home
        self._models, self._stopping = models, stopping
        self.is_roster = bool(ehr.settings.group or ehr.settings.patient_list)
        """Whether an up-to-date Group or List says who is watched, so that nobody else is."""
        self._exported = Found(set(), [])
        self._next_export = -math.inf
        self._has_warned = False

    def find(self, client: Client) -> Found:
        settings = self._ehr.settings
        has_roster = settings.group or settings.patient_list
        patients, troubles, _ = (
            self._on_rosters(client) if has_roster else self._by_diagnosis(client)
        )
        has_failed = bool(troubles and not patients)
        if not self.is_roster:
            patients = patients | self._known_from_clinicians()
        if too_long := {patient for patient in patients if not can_be_stored(patient)}:
            troubles.append(f"a patient's id is longer than {LONGEST_ID:,} bytes")
        return Found(patients - too_long, troubles, has_failed)

    def _known_from_clinicians(self) -> set[str]:
        """Those whom a hook found covered, and those whose diagnosis may be only in an entry."""
        with_cards = patients_with_cards(
            self._store, self._home.all, time.time() - _CARDS_COUNT_FOR
        )
        return with_cards | patients_with_entries(self._store, self._home.all)

    def _by_diagnosis(self, client: Client) -> Found:
        searches = _diagnosis_searches(client, self._models)
        patients, errors = _run(searches)
        is_all_refused = sum(isinstance(error, NoSearchAcrossPatients) for error in errors) == len(
            searches
        )
        if not (is_all_refused and self._known_from_clinicians()):
            return Found(patients, list(map(str, errors)))
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s has no search across patients, so only those whose chart has been opened are "
                "watched. Set group to watch others too",
                self._ehr.name,
            )
        return Found(set(), [])

    def _on_rosters(self, client: Client) -> Found:
        group, patient_list = self._ehr.settings.group, self._ehr.settings.patient_list
        patients, errors = _run([_members(client, "List", patient_list)] if patient_list else [])
        troubles = list(map(str, errors))
        if group:
            members, failures, _ = self._in_group(client, group)
            patients, troubles = patients | members, troubles + failures
        return Found(patients, troubles)

    def _in_group(self, client: Client, group: str) -> Found:
        """Some servers tell a Group's members only by exporting them."""
        members, errors = _run([_members(client, "Group", group)])
        if members and not errors:
            self.is_roster = True
        if members or (errors and errors[0].status not in _NO_READ):
            return Found(members, list(map(str, errors)))
        exported = self._export(group)
        if errors:
            failures = [
                f"reading the Group failed: {errors[0]}; {why}" for why in exported.troubles
            ]
            return Found(exported.patients, failures)
        if exported.troubles and _lists_export(client):
            return exported
        if not exported.patients:
            self.is_roster = True  # It was read, and is simply empty.
        return Found(exported.patients, [])

    def _export(self, group: str) -> Found:
        """An export is costly for the server, so its list is kept for a while, and may be stale."""
        if time.monotonic() < self._next_export:
            return self._exported
        store, key = self._store, self._home.key
        try:
            members = exported_members(self._ehr, self._server, group, self._stopping)
            self._exported = Found(members, [])
            watchlist.note_export(store, key)
        except FetchError as error:
            # Epic allows one export of a Group a day (its Bulk Data tutorial).
            kept = watchlist.found_by_export(store, key, time.time() - _EXPORT_COUNTS_FOR)
            self._exported = Found(set(), [str(error)]) if kept is None else Found(kept, [])
            log.warning("%s: %s", self._ehr.name, error)
        has_failed = bool(self._exported.troubles)
        self.is_roster = self.is_roster and has_failed
        self._next_export = time.monotonic() + (
            _EXPORT_AGAIN_AFTER if has_failed else _EXPORT_EVERY
        )
        return self._exported


def _lists_export(client: Client) -> bool:
    try:
        return client.capabilities().exports_groups
    except FetchError:
        return False


def _run(searches: list[Iterator[fhir.Reference | None]]) -> tuple[set[str], list[FetchError]]:
    """One search that fails does not keep those whom the others find from being watched."""
    patients, errors = set(), []
    for search in searches:
        try:
            for reference in search:
                patients |= patient_ids([reference])
        except FetchError as error:
            errors.append(error)
    return patients, errors


def _members(client: Client, kind: str, name: str) -> Iterator[fhir.Reference | None]:
    reply = client.send("GET", f"{kind}/{quote(name, safe='')}")
    try:
        roster = msgspec.json.decode(reply.body, type=_Roster)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise FetchError(f"the {kind} cannot be read") from None
    if roster.resource_type != kind:
        raise FetchError(f"the answer is not a {kind}")
    for member in roster.member + roster.entry:
        if not (member.inactive or member.deleted):
            yield member.entity or member.item


def _diagnosis_searches(
    client: Client, models: Sequence[Model]
) -> list[Iterator[fhir.Reference | None]]:
    terminology = models[0].terminology
    wanted = {f.concept for model in models for f in model.definition.population.diagnoses}
    codes: dict[str, set[Code]] = defaultdict(set)
    for concept in map(terminology.concepts.__getitem__, wanted):
        for kind in concept.resource_types:
            codes[kind] |= {
                c for code in concept.codes for c in terminology.systems.to_search(*code)
            }

    def diagnosed(kind: str) -> Iterator[fhir.Reference | None]:
        withheld: list[str] = []
        without = terminology.file.searches.without
        for page in search_across_patients(client, kind, sorted(codes[kind]), without):
            withheld += omissions(page.issues, terminology)
            # A damaged entry may be a diagnosis too. Rescoring its patient will say.
            yield from (getattr(damaged.remains, "subject", None) for damaged in page.damaged)
            for resource in page.resources:
                if isinstance(resource, fhir.Condition | fhir.Observation):
                    found = terminology.tables[type(resource).__name__].find(codings(resource))
                    if not wanted.isdisjoint(found) and not is_void(resource):
                        yield resource.subject
        if withheld:
            raise FetchError(withheld[0])

    return [diagnosed(kind) for kind in sorted(codes) if codes[kind]]

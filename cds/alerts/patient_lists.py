"""Lists the patients to watch on one server.

If the settings name a *roster*, that is a Group or a List, its members are watched. Otherwise the
server is searched for the models' diagnoses. Patients who have had a card or have a saved entry are
watched too, unless an up-to-date roster says exactly who is wanted.
"""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from threading import Event
from typing import NamedTuple

from cds.auth.ehrs import LinkedEhr
from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.gaps import Gap
from cds.chart.resource_types import code_table, codings, is_void, types_holding
from cds.chart.searchsets import gaps_in_search
from cds.exports.bulk.group_members import exported_members
from cds.fhir.client import Client, FhirServer
from cds.fhir.http import FetchError
from cds.fhir.rosters import patient_ids, read_roster
from cds.fhir.search_forms import NoSearchAcrossPatients, search_across_patients
from cds.models.model import Model
from cds.store import watchlist
from cds.store.clinician_entries import patients_with_entries
from cds.store.database import Store
from cds.store.issued_cards import patients_with_cards
from cds.store.server_keys import ServerKeys
from cds.store.tables import LONGEST_ID
from cds.terminology.index import Code, Terminology

log = logging.getLogger(__name__)

_NO_READ = (400, 403, 404, 405, 422, 501)
_EXPORT_EVERY = 3600
_EXPORT_AGAIN_AFTER = 300
_EXPORT_COUNTS_FOR = 26 * 3600
# No built-in model's tier stays firm for longer than this.
_CARDS_COUNT_FOR = 730 * 86_400


class PatientList(NamedTuple):
    patients: set[str]
    gaps: list[Gap]
    """What could not be read, and so why there may be other patients."""
    has_failed: bool = False
    """Whether the gaps left the server naming nobody at all."""


def can_be_stored(patient: str) -> bool:
    return len(patient.encode()) <= LONGEST_ID


def roster_members(client: Client, kind: str, name: str) -> set[str]:
    """Reads a Group or a List, and returns the ids of its active members."""
    return set(read_roster(client, kind, name).members)


class PatientLister:
    """Lists one server's patients. Between passes it remembers a Group's last export."""

    def __init__(
        self,
        store: Store,
        ehr: LinkedEhr,
        server: FhirServer,
        keys: ServerKeys,
        models: Sequence[Model],
        stopping: Event,
    ) -> None:
        self._store, self._ehr, self._server, self._keys = store, ehr, server, keys
        self._terminology, self._stopping = models[0].terminology, stopping
        self._diagnoses = {f.concept for m in models for f in m.definition.population.diagnoses}
        self._has_roster = bool(ehr.settings.group or ehr.settings.patient_list)
        self.is_roster = self._has_roster
        """Whether an up-to-date roster says who is watched, so that nobody else is.

        It is false while a Group's members are known only from an export, which may be stale.
        """
        self._exported = PatientList(set(), [])
        self._next_export = -math.inf
        self._has_warned = False

    def refresh(self, client: Client) -> PatientList:
        """Asks the server who should be watched now, and updates `is_roster`."""
        listed = self._on_rosters(client) if self._has_roster else self._by_diagnosis(client)
        patients, gaps = listed.patients, listed.gaps
        has_failed = bool(gaps and not patients)
        if not self.is_roster:
            patients = patients | self._known_from_clinicians()
        if too_long := {patient for patient in patients if not can_be_stored(patient)}:
            gaps = [*gaps, Gap(f"a patient's id is longer than {LONGEST_ID:,} bytes")]
        return PatientList(patients - too_long, gaps, has_failed)

    def _known_from_clinicians(self) -> set[str]:
        """Returns those whom a hook found covered, or whose diagnosis may be only in an entry."""
        store, keys = self._store, self._keys.all
        with_cards = patients_with_cards(store, keys, time.time() - _CARDS_COUNT_FOR)
        return with_cards | patients_with_entries(store, keys)

    def _by_diagnosis(self, client: Client) -> PatientList:
        """Searches each resource type in turn. If one search fails, the others still count."""
        terminology = self._terminology
        without = terminology.file.searches.without
        codes_by_type = _codes_by_type(terminology, self._diagnoses)
        patients: set[str] = set()
        gaps: list[Gap] = []
        refused = 0
        for kind, codes in codes_by_type.items():
            try:
                pages = search_across_patients(client, kind, codes, without)
            except FetchError as error:
                gaps.append(Gap(str(error)))
                refused += isinstance(error, NoSearchAcrossPatients)
                continue
            for page in pages:
                patients |= patient_ids(self._diagnosed_subjects(page))
                gaps += gaps_in_search(page, terminology)
        if refused == len(codes_by_type) and self._known_from_clinicians():
            self._warn_of_no_search()
            return PatientList(set(), [])
        return PatientList(patients, gaps)

    def _diagnosed_subjects(self, page: Page) -> Iterator[fhir.Reference | None]:
        # An unreadable Bundle entry may be a diagnosis too. Rescoring its patient will show that.
        yield from (getattr(gap.remains, "subject", None) for gap in page.gaps)
        for resource in page.resources:
            if isinstance(resource, fhir.Condition | fhir.Observation) and not is_void(resource):
                table = code_table(self._terminology, type(resource).__name__)
                if not self._diagnoses.isdisjoint(table.find(codings(resource))):
                    yield resource.subject

    def _warn_of_no_search(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s has no search across patients, so only those whose chart has been opened are "
                "watched. Set group to watch others too",
                self._ehr.name,
            )

    def _on_rosters(self, client: Client) -> PatientList:
        settings = self._ehr.settings
        lists = [_on_list(client, settings.patient_list)] if settings.patient_list else []
        if settings.group:
            lists.append(self._in_group(client, settings.group))
        patients = {patient for listed in lists for patient in listed.patients}
        return PatientList(patients, [gap for listed in lists for gap in listed.gaps])

    def _in_group(self, client: Client, group: str) -> PatientList:
        """Reads the Group. Some servers refuse that, or show it empty, but will export it."""
        try:
            members = roster_members(client, "Group", group)
        except FetchError as error:
            if error.status not in _NO_READ:
                return PatientList(set(), [Gap(str(error))])
            exported = self._export(group)
            gaps = [Gap(f"reading the Group failed: {error}; {gap}") for gap in exported.gaps]
            return PatientList(exported.patients, gaps)
        if members:
            self.is_roster = True
            return PatientList(members, [])
        exported = self._export(group)
        if exported.gaps and _offers_export(client):
            return exported
        if not exported.patients:
            self.is_roster = True  # The Group was read, and is simply empty.
        return PatientList(exported.patients, [])

    def _export(self, group: str) -> PatientList:
        """Exports the Group. That is costly for the server, so the result is kept for a while."""
        if time.monotonic() < self._next_export:
            return self._exported
        store, key = self._store, self._keys.key
        try:
            members = exported_members(self._ehr, self._server, group, self._stopping)
            self._exported = PatientList(members, [])
            watchlist.note_export(store, key)
        except FetchError as error:
            # Epic allows one export of a Group a day (its Bulk Data tutorial), so the
            # members from a recent export are used instead.
            kept = watchlist.found_by_export(store, key, time.time() - _EXPORT_COUNTS_FOR)
            self._exported = PatientList(kept or set(), [Gap(str(error))] if kept is None else [])
            log.warning("%s: %s", self._ehr.name, error)
        if self._exported.gaps:
            self._next_export = time.monotonic() + _EXPORT_AGAIN_AFTER
        else:
            self._next_export = time.monotonic() + _EXPORT_EVERY
            self.is_roster = False
        return self._exported


def _on_list(client: Client, name: str) -> PatientList:
    try:
        return PatientList(roster_members(client, "List", name), [])
    except FetchError as error:
        return PatientList(set(), [Gap(str(error))])


def _offers_export(client: Client) -> bool:
    try:
        return client.capabilities().exports_groups
    except FetchError:
        return False


def _codes_by_type(terminology: Terminology, concepts: Iterable[str]) -> dict[str, list[Code]]:
    """Returns the codes to search for, for each resource type that can hold these concepts."""
    codes: dict[str, set[Code]] = defaultdict(set)
    for name in concepts:
        concept = terminology.concepts[name]
        for kind, code in product(types_holding(concept), concept.codes):
            codes[kind].update(terminology.systems.to_search(*code))
    return {kind: sorted(codes[kind]) for kind in sorted(codes) if codes[kind]}

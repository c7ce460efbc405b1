"""Adds to a live record what the store holds of its patient: merges, entries and rejections."""

import logging
from collections.abc import Iterator, Sequence
from itertools import product

from cds.chart.chart import Chart, traits_of
from cds.chart.entries import Entry, add_entries, documents_in_use, leave_out_entries
from cds.chart.persons import Person, Traits
from cds.chart.rejected_proposals import add_rejections
from cds.fhir.identity import identify
from cds.fhir.record import Record
from cds.fhir.server_library import retracted
from cds.site import Site
from cds.store.audit import Visit
from cds.store.clinician_entries import (
    remember_merges,
    remember_traits,
    saved_decisions,
    saved_entries,
    saved_under,
    withdraw_retracted,
)
from cds.store.database import Store, StoreError
from cds.terminology.index import PATIENT

log = logging.getLogger(__name__)

_ENTRIES = "entries"


class EntryLoader:
    def __init__(self, store: Store, site: Site) -> None:
        self._store = store
        # A test behind an input is only ever entered as negative, which makes nobody covered.
        self._enterable = frozenset().union(
            *(m.enterable.difference(m.tests_behind.values()) for m in site.models.values())
        )

    def add_saved(
        self,
        record: Record,
        visit: Visit,
        *,
        checks_documents: bool = True,
        instead: Sequence[Entry] | None = None,
    ) -> None:
        """Follows merges, and adds what was saved under any of the person's ids.

        `checks_documents` asks the EHR whether a confirmed entry's document has been retracted.
        `instead` takes the place of the stored entries, to see what a change to them would do.
        """
        chart, keys = record.chart, visit.server_keys.all
        try:
            saved = saved_under(self._store, keys, visit.patient)
        except StoreError as error:
            identify(record)
            self._withhold(chart, error)
            return
        is_confirmed = identify(record, saved.linked)
        entries, rejections = saved.decisions
        try:
            if further := self._merged_before(keys, chart.person):
                is_confirmed = identify(record, [*saved.linked, *further])
            person = chart.person
            if person.retired:
                # Most patients have one id, and so need only the first query.
                entries, rejections = saved_decisions(self._store, keys, *person.ids)
                saved = saved_under(self._store, keys, person.id)
            else:
                chart.may_have_overrides = saved.has_overrides
            if is_confirmed and set(saved.linked) != set(person.retired):
                remember_merges(self._store, visit.server, person)
            needs_traits = (entries or rejections) and chart.is_read(PATIENT)
            if needs_traits and (traits := traits_of(chart)) != saved.traits:
                remember_traits(self._store, visit.server, person.id, traits)
            if instead is not None:
                entries = list(instead)
            elif checks_documents:
                entries = self._without_retracted(record, visit.of(person), entries)
            add_entries(chart, entries)
            add_rejections(chart, rejections)
            if visit.server_keys.doubtful:
                leave_out_entries(chart, self._doubtful_entries(chart, visit), entries)
        except StoreError as error:
            self._withhold(chart, error)

    def _without_retracted(self, record: Record, visit: Visit, entries: list[Entry]) -> list[Entry]:
        """The withdrawal is stored, so it holds even for a caller that cannot read the document."""
        documents = documents_in_use(entries)
        if not (documents and (void := retracted(record, documents))):
            return entries
        withdraw_retracted(self._store, visit, void)
        return saved_entries(self._store, visit.server_keys.all, *visit.patients)

    def _merged_before(self, keys: Sequence[str], person: Person) -> set[str]:
        """Returns the ids that were last seen merged into one of the person's retired records."""
        linked = (saved_under(self._store, keys, retired).linked for retired in person.retired)
        return set().union(*linked).difference(person.ids)

    def _doubtful_entries(self, chart: Chart, visit: Visit) -> Iterator[Entry]:
        """Yields the entries saved for the same id under a key that may be this server's.

        Those of a patient whose traits show them to be someone else are left out.
        """
        for key, patient in product(visit.server_keys.doubtful, chart.person.ids):
            saved = saved_under(self._store, [key], patient)
            if (saved.traits or Traits()).is_same_person(traits_of(chart)) is not False:
                yield from saved.decisions.entries

    def _withhold(self, chart: Chart, error: StoreError) -> None:
        """Marks every input that can be entered as unread, so no tier is given without entries."""
        log.error("could not read saved entries: %s", error)
        chart.expect(_ENTRIES, self._enterable)
        chart.fail(_ENTRIES, "Clinicians' saved entries: the service's own store is down.")

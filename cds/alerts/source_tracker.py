"""Tracks the resources in a patient's record, to tell a deletion from a search that went wrong.

A search that comes back empty by mistake looks like a deletion. So the watcher remembers which
resources it saw, and reads by id each one that the searches no longer return. If it is still
there, it joins the chart as if the search had returned it. A *source* is the address that an
assessment gives for a value, such as `Observation/7` or `Entry/ID`.
"""

from collections.abc import Collection, Iterable
from typing import TypeAlias

import msgspec

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.chart import Chart
from cds.chart.dates import When, first_day, iso
from cds.chart.entries import Entered
from cds.chart.items import Item, Result
from cds.chart.persons import replacements
from cds.chart.references import resource_of
from cds.chart.resource_types import is_void
from cds.chart.values.measurements import as_recorded
from cds.chart.versions import CORRECTED, step_of
from cds.fhir.client import Client
from cds.fhir.http import GONE, FetchError
from cds.models.phrases import quote
from cds.terminology.index import PATIENT

Seen: TypeAlias = dict[str, set[str]]
"""For each concept, the addresses of the resources that were filed under it."""

MOST_READS = 100
_READ_REFUSED = (400, 403, 405, 501)


def decode_seen(rows: Iterable[str]) -> Seen:
    seen: Seen = {}
    for row in rows:
        for concept, addresses in msgspec.json.decode(row, type=Seen).items():
            seen.setdefault(concept, set()).update(addresses)
    return seen


class SourceTracker:
    def __init__(self, chart: Chart, client: Client, concepts: Collection[str], seen: Seen) -> None:
        self.chart, self._client, self._seen = chart, client, seen
        self._concepts = [concept for concept in concepts if concept != PATIENT]
        self._asked: set[str] = set()
        self._gone: set[str] = set()
        self.unconfirmed: set[str] = set()
        """The addresses that have vanished from searches, where the server will not say why."""
        self.has_recovered = False
        """Whether a resource has vanished from its search, and yet could be read by id."""

    @property
    def has_vanished(self) -> bool:
        """Whether anything that was expected has had to be read by id, or could not be."""
        return bool(self._asked or self.unconfirmed)

    def recover_vanished(self, also: Iterable[str]) -> bool:
        """Reads by id whatever the searches no longer return, and adds what it finds to the chart.

        `also` are further sources to expect. Returns whether the chart has grown. Raises FetchError
        if the server cannot say just now what became of something.
        """
        chart, vanished = self.chart, self._vanished(also)
        # A server that has stopped offering a type would answer "not found" for each resource.
        of_absent_types = {a for a in vanished if a.partition("/")[0] in chart.absent_types}
        self.unconfirmed |= of_absent_types
        to_read = sorted(vanished - of_absent_types)
        allowed = to_read[: MOST_READS - len(self._asked)]
        self._asked.update(allowed)
        pages = [page for page in self._client.server.pool.map(self._read, allowed) if page]
        chart.add([(page, None) for page in pages])
        self.has_recovered |= bool(pages)
        if len(allowed) < len(to_read):
            raise FetchError(f"more than {MOST_READS} resources have vanished from its searches")
        gone_types = {address.partition("/")[0] for address in self._gone}
        if len(gone_types) > 1 and not any(chart.filed()):
            # A whole record is far likelier to be out of reach than to have been deleted.
            self.unconfirmed |= self._gone
            self._gone.clear()
        return bool(pages)

    def _vanished(self, also: Iterable[str]) -> set[str]:
        """Returns the addresses that were expected but have not come, and are yet to be read."""
        expected = set(filter(None, map(resource_of, also)))
        for concept, addresses in self._seen.items():
            if self.chart.is_read(concept):
                expected |= addresses
        if not expected:
            return set()
        return expected - self.chart.received().keys() - self.chart.family.sources() - self._asked

    def _read(self, address: str) -> Page | None:
        """Returns the resource, or else notes it as gone or unconfirmed and returns None."""
        kind, _, resource_id = address.partition("/")
        try:
            (page,) = self._client.read(kind, resource_id)
        except FetchError as error:
            if error.status not in GONE + _READ_REFUSED:
                raise FetchError(f"a {kind} has vanished from its search, and {error}") from None
            missing = self._gone if error.status in GONE else self.unconfirmed
            missing.add(address)
            return None
        if address not in map(fhir.address, page.contents()):
            raise FetchError(f"a {kind} has vanished from its search, and cannot be read by id")
        if any(map(self._is_a_relatives, page.contents())):
            # It is still there. If it was searched for, then a search has lost it.
            if self._was_searched_for(kind):
                self.unconfirmed.add(address)
            return None
        for resource in page.contents():
            self._check_not_merged_away(resource)
        return page

    def _was_searched_for(self, kind: str) -> bool:
        """Whether a relative's resource of this type should have come with the record.

        The list of relatives may be fetched in advance, for a patient who then turns out not to be
        covered. Their own records are then never asked for.
        """
        family = self.chart.family
        if family.relatives is None:
            return False
        was_followed = bool(family.patient_of or family.records)
        return kind == "RelatedPerson" or not family.relatives or was_followed

    def _is_a_relatives(self, resource: fhir.Known) -> bool:
        """Whether it is a RelatedPerson, or a sound result that was never in this record."""
        if not isinstance(resource, fhir.Observation):
            return isinstance(resource, fhir.RelatedPerson)
        chart, address = self.chart, fhir.address(resource)
        was_own = not self._seen or any(address in held for held in self._seen.values())
        is_own = chart.address_of(resource.subject) in {f"Patient/{i}" for i in chart.person.ids}
        return not (was_own or is_own or is_void(resource))

    def _check_not_merged_away(self, resource: fhir.Known) -> None:
        """A resource that has moved was misfiled, unless its new Patient has replaced this one."""
        kind, _, other = (self.chart.address_of(fhir.subject_of(resource)) or "").partition("/")
        own = set(self.chart.person.ids)
        if kind != "Patient" or other in own:
            return
        try:
            pages = self._client.read(kind, other)
        except FetchError as error:
            if error.status in GONE + _READ_REFUSED:
                return
            raise
        patients = (patient for page in pages for patient in page.patients())
        if any(
            own.intersection(pair) for patient in patients for pair in replacements(patient, {})
        ):
            raise FetchError("it has been merged into a record that has not been read yet")

    def _items(self) -> dict[str, list[Item]]:
        chart = self.chart
        return {name: list(chart.items(name)) for name in self._concepts if chart.is_read(name)}

    def seen_now(self) -> str:
        """Returns, as JSON, what to expect next time: all that is filed or unaccounted for."""
        accounted_for = self._gone.union(self.chart.received())
        seen = {concept: held - accounted_for for concept, held in self._seen.items()}
        for concept, items in self._items().items():
            filed = (resource_of(item.source) for item in items)
            seen.setdefault(concept, set()).update(filter(None, filed))
        kept = {name: sorted(seen[name]) for name in sorted(seen) if seen[name]}
        return msgspec.json.encode(kept).decode()

    def dates(self, *, seen_before: bool = False) -> set[str]:
        """Returns the days of the record's results and events. Mere plans are left out."""
        return {
            iso(first_day(when))
            for concept, items in self._items().items()
            for item in items
            if not seen_before or item.source in self._seen.get(concept, ())
            for when in _times_past(item)
            if when
        }

    def is_counted(self, source: str) -> bool:
        """Whether the chart files anything from this source."""
        is_filed = any(item.source == source for item in self.chart.filed())
        is_of_a_relative = source in self.chart.family.sources() or (
            source.startswith("RelatedPerson/") and self.chart.holds(source)
        )
        return is_filed or is_of_a_relative or source.startswith("Patient/")

    def is_retracted(self, source: str) -> bool:
        """Whether the record itself has withdrawn, deleted or moved this source."""
        if source.startswith("Entry/"):
            return source in self.chart.withdrawn_entries
        address = resource_of(source)
        resource = self.chart.received().get(address or "")
        if not isinstance(resource, fhir.Observation | fhir.Clinical):
            return address in self._gone
        own = {f"Patient/{patient}" for patient in self.chart.person.ids}
        return is_void(resource) or self.chart.address_of(resource.subject) not in {*own, None}

    def values_of(self, source: str) -> set[str]:
        """Returns what this source's results say, worded as an assessment's `original` is."""
        own = (item for item in self.chart.filed() if item.source == source)
        return {quote(as_recorded(item.part)) for item in own if isinstance(item, Result)}

    def is_a_correction(self, source: str) -> bool:
        resource = self.chart.received().get(source)
        return isinstance(resource, fhir.Observation) and step_of(resource.status) == CORRECTED


def _times_past(item: Item) -> tuple[When | None, ...]:
    """When it happened and, for a stay that is over, when it ended."""
    if isinstance(item, Entered):
        return ()
    if isinstance(item, Result):
        return (item.when,)
    if item.proposed or item.status == "planned":
        return ()
    return (item.when, item.end) if item.status == "finished" else (item.when,)

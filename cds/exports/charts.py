"""Builds a chart for each person in some saved pages, from only what bears on that person.

A person's chart gets:

- the resources whose subject is one of their ids;
- the resources that name no patient, if they are in that person's own Bundle or in a page that
  is everyone's, so that the chart reports them as gaps;
- the Medications, Specimens and the like that any of those refer to.

A donor who is a Patient too keeps their own chart, which is built if an assessment asks for it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeAlias

from msgspec.json import encode

from cds.chart import resources as fhir
from cds.chart.bundles import Page
from cds.chart.chart import Chart
from cds.chart.gaps import Gap
from cds.chart.persons import Person, broken_merge
from cds.chart.references import resolve
from cds.chart.relatives import LINK_PART, RELATIVES_PART, own_record, same_person
from cds.chart.resource_types import concepts_in
from cds.chart.searchsets import is_saved_short
from cds.exports.people import People, references_in
from cds.terminology.index import Terminology

_BundleEntry: TypeAlias = fhir.Known | Gap
_ByPage: TypeAlias = dict[int, list[_BundleEntry]]
"""Some of the entries of some pages, under each page's position."""

_ANYONE = Person("(anyone)")
_MOST_SHARED_GAPS = 50
_SEARCHED_TYPE = re.compile(r"\b(\w{1,40})(?:/_search)?/?\?")


class BrokenMergeChart(Chart):
    """The chart of a retired id whose replacement is unknown. It holds only a gap that says so."""


class ChartBuilder:
    def __init__(self, people: People, terminology: Terminology) -> None:
        self._people, self._terminology = people, terminology
        self._all_concepts = frozenset(terminology.concepts)
        self._cut_short = _searches_cut_short(people.pages)
        self._owned: dict[str, _ByPage] = defaultdict(lambda: defaultdict(list))
        self._unowned: _ByPage = defaultdict(list)
        self._referable: dict[str, list[tuple[int, _BundleEntry]]] = defaultdict(list)
        """By address, the Medications and the like that go to whoever refers to them."""
        for position, page in enumerate(people.pages):
            for patient_id in people.bundle_patients[position]:
                self._owned[f"Patient/{patient_id}"][position] = []
            for entry in (*page.resources, *page.gaps):
                self._sort_out(position, entry)
        self._shared = {
            position
            for position, page in enumerate(people.pages)
            if not people.bundle_patients[position]
            and (position in self._unowned or position in self._cut_short or page.issues)
        }
        """The pages that are everyone's, and that may give every chart a gap."""

    def _sort_out(self, position: int, entry: _BundleEntry) -> None:
        resource = _resource_in(entry)
        if resource and (owner := self._people.owner_of(resource)):
            self._owned[owner][position].append(entry)
        elif isinstance(resource, fhir.Referenced) and not self._people.bundle_patients[position]:
            self._referable[fhir.address(resource)].append((position, entry))
        else:
            self._unowned[position].append(entry)

    def charts(self, ids: Iterable[str]) -> Iterator[Chart]:
        """One chart for each person among `ids`. A retired id gives the chart that replaced it."""
        summary, done = self._summary_of_shared_gaps(), set()
        for patient_id in ids:
            person = self._people.person(patient_id)
            if person is None:
                yield self._broken_merge_chart(patient_id)
            elif person.id not in done:
                done.add(person.id)
                chart = self._chart(person, self._entries_of(person, with_shared=not summary))
                for gap in summary:
                    chart.add_gap(gap)
                yield chart

    def gaps_in_shared_bundles(self) -> list[Gap]:
        """The gaps that every chart gets from the Bundles that have no Patient."""
        return self._gaps_for_anyone(self._shared - {self._people.loose_position})

    def unowned_loose_resources(self) -> list[fhir.Known]:
        """The resources that are in no Bundle and name no patient, and so could be anyone's."""
        entries = self._unowned.get(self._people.loose_position, ())
        return [entry for entry in entries if not isinstance(entry, Gap)]

    def _gaps_for_anyone(self, positions: Iterable[int]) -> list[Gap]:
        return self._chart(_ANYONE, {p: list(self._unowned.get(p, ())) for p in positions}).gaps

    def _summary_of_shared_gaps(self) -> list[Gap]:
        """One gap to stand for the shared pages' gaps if they are a great many, or else none."""
        if sum(len(self._unowned.get(p, ())) for p in self._shared) <= _MOST_SHARED_GAPS:
            return []
        gaps = self._gaps_for_anyone(self._shared)
        if len(gaps) <= _MOST_SHARED_GAPS:
            return []
        text = f"{len(gaps):,} records that may be this patient's were not used."
        return [Gap(text, frozenset().union(*(gap.concepts for gap in gaps)))]

    def _entries_of(self, person: Person, *, with_shared: bool) -> _ByPage:
        found: _ByPage = defaultdict(list, {p: [] for p in self._shared} if with_shared else {})
        for patient_id in person.ids:
            for position, entries in self._owned.get(f"Patient/{patient_id}", {}).items():
                found[position] += entries
        for position, entries in found.items():
            if with_shared or position not in self._shared:
                entries += self._unowned.get(position, ())
        if self._referable:
            for position, entry in self._referred_to(found):
                found[position].append(entry)
        return found

    def _referred_to(self, own: _ByPage) -> list[tuple[int, _BundleEntry]]:
        """What these entries refer to, however indirectly, such as a drug's ingredients."""
        pending = [(position, entry) for position, entries in own.items() for entry in entries]
        found, followed = [], set()
        for position, entry in pending:
            resource = _resource_in(entry)
            for reference in references_in(resource) if resource else ():
                address = resolve(reference, self._people.aliases_in(position))
                if address in self._referable and address not in followed:
                    followed.add(address)
                    pending += self._referable[address]
                    found += self._referable[address]
        return found

    def _chart(self, person: Person, entries: _ByPage) -> Chart:
        chart = Chart(self._terminology, person.id, self._people.aliases, is_final=True)
        chart.identify(person)
        chart.family.read_from_files = self._read_family_part
        pages, gaps = [], []
        for position, own in self._in_fixed_order(entries):
            page = replace(
                self._people.pages[position],
                resources=[entry for entry in own if not isinstance(entry, Gap)],
                aliases=self._people.local_aliases[position],
            )
            page.gaps = [entry for entry in own if isinstance(entry, Gap)]
            concepts = self._concepts_searched_for(page)
            pages.append((page, concepts))
            if position in self._cut_short:
                gaps.append(Gap("A search has more pages than were given.", concepts))
        chart.add(pages)
        for gap in gaps:
            chart.add_gap(gap)
        return chart

    def _read_family_part(self, chart: Chart, part: str) -> None:
        """Only a chart that has a donor to find ever asks. See `cds/chart/relatives.py`."""
        family, people = chart.family, self._people
        if part == RELATIVES_PART:
            pages = (self._owned.get(f"Patient/{id_}", {}).values() for id_ in chart.person.ids)
            own = chain.from_iterable(chain.from_iterable(pages))
            related = {fhir.address(r) for r in own if isinstance(r, fhir.RelatedPerson)}
            family.relatives = sorted(related)
        elif part.startswith(LINK_PART):
            relative = part.removeprefix(LINK_PART)
            patients = people.who_may_be(relative, chart.look_up([relative]).get(relative))
            family.patient_of[relative] = same_person(chart, relative, patients)
        elif (patient_id := part.partition("/")[2]) in people.patients:
            if people.namesakes(patient_id):
                chart.fail(part, "Different Patients share their id.")
                return
            person = Person(patient_id)
            theirs = self._chart(person, self._entries_of(person, with_shared=False))
            family.records[theirs.address] = own_record(theirs)

    def _in_fixed_order(self, entries: _ByPage) -> list[tuple[int, list[_BundleEntry]]]:
        """Sorts pages and loose resources by content, so that the files' order breaks no tie."""
        loose = self._people.loose_position
        pages = [(position, own) for position, own in entries.items() if position != loose]
        if len(pages) > 1:
            pages.sort(key=lambda page: list(map(_sort_key, page[1])))
        if loose in entries:
            pages.append((loose, sorted(entries[loose], key=lambda e: encode(_resource_in(e)))))
        return pages

    def _concepts_searched_for(self, page: Page) -> frozenset[str]:
        """What a page could hold. A saved search's own link gives the type that it asked for."""
        match = _SEARCHED_TYPE.search(page.links.get("self", ""))
        concepts = concepts_in(self._terminology, match[1]) if match else None
        return concepts or self._all_concepts

    def _broken_merge_chart(self, patient_id: str) -> Chart:
        chart = BrokenMergeChart(self._terminology, patient_id, is_final=True)
        cause = broken_merge(patient_id, self._people.merges.person(patient_id))
        chart.add_gap(Gap(cause, self._all_concepts, patient=patient_id))
        return chart


def charts_of(
    pages: Sequence[Page], ids: Iterable[str], terminology: Terminology
) -> Iterator[Chart]:
    """One chart for each person among `ids`, from pages that have been decoded already."""
    return ChartBuilder(People(pages), terminology).charts(ids)


def gives_everyone_a_gap(page: Page, terminology: Terminology) -> bool:
    """Whether a page holds something that a model could read, without saying whose it is."""
    return bool(next(charts_of([page], [_ANYONE.id], terminology)).gaps)


def _resource_in(entry: _BundleEntry) -> fhir.Known | None:
    return entry.remains if isinstance(entry, Gap) else entry


def _sort_key(entry: _BundleEntry) -> str:
    """An id is enough for a sound resource, since the chart itself sorts the copies of one."""
    if isinstance(entry, Gap) or not entry.id:
        return encode(_resource_in(entry)).decode()
    return entry.id


def _searches_cut_short(pages: Sequence[Page]) -> set[int]:
    """The positions of the saved searches whose later pages are not among these."""
    by_link = {page.links.get("self"): page for page in pages}
    continued = {page.links["next"] for page in pages if "next" in page.links}

    def is_cut_short(page: Page) -> bool:
        link = page.links.get("next")
        if page.links.get("self") in continued:
            # This is a later page. The search's total is checked from its first page.
            return bool(link) and link not in by_link
        following: dict[str, Page] = {}
        while link and link in by_link and link not in following:
            following[link] = by_link[link]
            link = following[link].links.get("next")
        if link:
            # If the chain breaks further on, the page where it breaks is the one cut short.
            return not following
        return is_saved_short([page, *following.values()])

    return {position for position, page in enumerate(pages) if is_cut_short(page)}

"""Deals out the saved pages of many people, so that each chart gets only what bears on it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TypeAlias

from msgspec.json import encode

from cds.chart import resources as fhir
from cds.chart.aliases import references_in
from cds.chart.chart import Chart
from cds.chart.items import Gap
from cds.chart.merges import Person, broken_merge
from cds.chart.pages import Damaged
from cds.chart.people import People
from cds.chart.references import resolve
from cds.chart.saved_searches import cut_short, searched_for
from cds.terminology.index import Terminology

_Item: TypeAlias = fhir.Known | Damaged
_Hand: TypeAlias = dict[int, list[_Item]]
"""Some of the items of some pages, by each page's position."""

_STRANGER = Person("(anyone)")
_MOST_SHARED_GAPS = 50


class Stranded(Chart):
    """That of a retired record whose replacement is unknown. It holds only a gap that says so."""


class Charting:
    def __init__(self, people: People, terminology: Terminology) -> None:
        self._people, self._terminology = people, terminology
        self._everything = frozenset(terminology.concepts)
        self._cut_short = cut_short(people.pages)
        self._last = len(people.pages) - 1
        self._own: dict[str, _Hand] = defaultdict(lambda: defaultdict(list))
        self._unowned: _Hand = defaultdict(list)
        """What names nobody. It goes to all who have a part in its page."""
        self._library: dict[str, list[tuple[int, _Item]]] = defaultdict(list)
        """By address, the Medications and the like that go to whoever refers to them."""
        for position, page in enumerate(people.pages):
            for name in people.named[position]:
                self._own[f"Patient/{name}"][position] = []
            for item in (*page.resources, *page.damaged):
                self._deal(position, item)
        self._shared = {
            position
            for position, page in enumerate(people.pages)
            if not people.named[position]
            and (position in self._unowned or position in self._cut_short or page.issues)
        }

    def _deal(self, position: int, item: _Item) -> None:
        resource = _resource(item)
        if isinstance(resource, fhir.Patient):
            self._own[fhir.address(resource)][position].append(item)
        elif resource and (owner := resolve(fhir.subject_of(resource), self._people.aliases)):
            self._own[owner][position].append(item)
        elif isinstance(resource, fhir.Referenced) and not self._people.named[position]:
            self._library[fhir.address(resource)].append((position, item))
        else:
            self._unowned[position].append(item)

    def charts(self, ids: Iterable[str]) -> Iterator[Chart]:
        """One for each person among `ids`. A retired id gives the chart that replaced it."""
        summary, done = self._summary(), set()
        for patient_id in ids:
            person = self._people.person(patient_id)
            if person is None:
                stranded = Stranded(self._terminology, patient_id)
                stranded.is_final = True
                cause = broken_merge(patient_id, self._people.merges.person(patient_id))
                stranded.gaps.append(Gap(cause, self._everything))
                yield stranded
            elif person.id not in done:
                done.add(person.id)
                chart = self._chart(person, self._hand_of(person, with_shared=not summary))
                chart.gaps += summary
                yield chart

    def gaps_in_shared_bundles(self) -> list[Gap]:
        """Those that every chart gets from the Bundles that have no Patient."""
        return self._gaps_for_anyone(self._shared - {self._last})

    def _gaps_for_anyone(self, positions: Iterable[int]) -> list[Gap]:
        return self._chart(_STRANGER, {p: list(self._unowned.get(p, ())) for p in positions}).gaps

    def unowned_resources(self) -> list[fhir.Known]:
        """Those in no Bundle that could be any patient's."""
        return [item for item in self._unowned.get(self._last, ()) if not isinstance(item, Damaged)]

    def _summary(self) -> list[Gap]:
        """One gap in place of a great many that would be the same in every chart."""
        if sum(len(self._unowned.get(p, ())) for p in self._shared) <= _MOST_SHARED_GAPS:
            return []
        gaps = self._gaps_for_anyone(self._shared)
        if len(gaps) <= _MOST_SHARED_GAPS:
            return []
        text = f"{len(gaps):,} records that may be this patient's were not used."
        return [Gap(text, frozenset().union(*(gap.concepts for gap in gaps)))]

    def _hand_of(self, person: Person, *, with_shared: bool) -> _Hand:
        hand: _Hand = defaultdict(list, {p: [] for p in self._shared} if with_shared else {})
        for name in person.ids:
            for position, items in self._own.get(f"Patient/{name}", {}).items():
                hand[position] += items
        for position, items in hand.items():
            if with_shared or position not in self._shared:
                items += self._unowned.get(position, ())
        if self._library:
            self._add_referenced(hand)
        return hand

    def _add_referenced(self, hand: _Hand) -> None:
        pending = [(position, item) for position, items in hand.items() for item in items]
        followed = set()
        for position, item in pending:
            resource = _resource(item)
            for reference in references_in(resource) if resource else ():
                address = resolve(reference, self._people.aliases_in(position))
                if address in self._library and address not in followed:
                    followed.add(address)
                    pending += self._library[address]
                    for source, found in self._library[address]:
                        hand[source].append(found)

    def _chart(self, person: Person, hand: Mapping[int, list[_Item]]) -> Chart:
        chart = Chart(self._terminology, person.id, self._people.aliases)
        chart.identify(person)
        chart.is_final = True
        pages, gaps = [], []
        for position, items in sorted(hand.items()):
            if position == self._last:
                # Where resources tie, the order of files and lines must not choose between them.
                items.sort(key=lambda item: encode(_resource(item)))
            page = replace(
                self._people.pages[position],
                resources=[item for item in items if not isinstance(item, Damaged)],
                damaged=[item for item in items if isinstance(item, Damaged)],
                aliases=self._people.local_aliases[position],
            )
            holds = searched_for(page, self._terminology) or self._everything
            pages.append((page, holds))
            if position in self._cut_short:
                gaps.append(Gap("A search has more pages than were given.", holds))
        chart.add(pages)
        chart.gaps += gaps
        return chart


def _resource(item: _Item) -> fhir.Known | None:
    return item.remains if isinstance(item, Damaged) else item


def gaps_for_a_stranger(people: People, terminology: Terminology) -> list[Gap]:
    return next(Charting(people, terminology).charts([_STRANGER.id])).gaps

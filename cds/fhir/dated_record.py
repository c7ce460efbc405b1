"""A record that fetches results and doses only for the days that its models are likely to read.

Such a part stays outstanding on the chart, which notes the days that it holds. A step that reads
any other day raises `Unread`, and the whole part is then fetched.
"""

import math
from collections.abc import Callable, Mapping
from datetime import date
from functools import partial

from msgspec import Raw

from cds.chart.bundles import Page
from cds.chart.chart import Chart, DaysKnown
from cds.chart.dates import FIRST_YEAR, LAST_YEAR
from cds.chart.resource_types import codings
from cds.chart.resources import Known, Observation, address
from cds.chart.timeline import Window
from cds.fhir.client import Client
from cds.fhir.date_searches import DATE_PARAMETERS, DatedAnswer, DateSearcher, searches_by_date
from cds.fhir.record import Record
from cds.fhir.search_forms import search_person
from cds.fhir.searches import Plan, Search
from cds.models.model import Model
from cds.models.reach import spanning_all

_FIRST_DAY, _LAST_DAY = date(FIRST_YEAR, 1, 1).toordinal(), date(LAST_YEAR, 1, 1).toordinal()


def open_record(
    plan: Plan, chart: Chart, prefetch: Mapping[str, Raw], client: Client | str
) -> Record:
    """Bounds the searches by date, unless the EHR has prefetched more than the screening ones."""
    if isinstance(client, str) or not plan.beyond_screening.isdisjoint(prefetch):
        return Record(plan, chart, prefetch, client)
    if "date" in plan.terminology.file.searches.without:
        return Record(plan, chart, prefetch, client)
    is_worth_splitting = searches_by_date(client.server, "Observation") is not False
    return DatedRecord(plan.split_by_reach if is_worth_splitting else plan, chart, prefetch, client)


class DatedRecord(Record):
    def __init__(
        self, plan: Plan, chart: Chart, prefetch: Mapping[str, Raw], client: Client
    ) -> None:
        super().__init__(plan, chart, prefetch, client)
        self._server, self._searcher = client.server, DateSearcher(client, chart.patient_id)
        self._days_wanted: dict[str, Window] = {}
        self._days_fetched: dict[str, Window] = {}
        self._resources: dict[str, Known] = {}

    def expect_days(self, days_known: Mapping[Model, DaysKnown]) -> None:
        self._days_wanted = {}
        for part in self.plan.searches.keys() - self._started - self.chart.days_read.keys():
            reaches = [(self.plan.reach[m].get(part), known) for m, known in days_known.items()]
            wanted = [_days_to_fetch(reach, known) for reach, known in reaches if reach]
            if wanted and self._can_bound(part) and (days := spanning_all(wanted))[0] > -math.inf:
                self._days_wanted[part] = days

    def is_worth_fetching_ahead(self, part: str, model: Model) -> bool:
        """A part that can be bounded waits until day 0 is known, and is not fetched twice."""
        first_day, _ = self.plan.reach[model].get(part, (-math.inf, 0))
        can_wait = first_day > -math.inf and self._can_bound(part)
        return part in self._days_wanted or not (can_wait or part in self.chart.days_read)

    def _can_bound(self, part: str) -> bool:
        kind = self.plan.searches[part].resource_type
        is_offered = kind in DATE_PARAMETERS and searches_by_date(self._server, kind) is not False
        return is_offered and not self.chart.person.retired

    def _start_search(self, search: Search) -> None:
        if days := self._days_wanted.pop(search.key, None):
            self._hold_a_call()
            by_date = self._searcher.begin(search, days)
            self._submit(search.key, partial(self._search_on, search, days, by_date))
        else:
            super()._start_search(search)

    def _search_on(
        self,
        search: Search,
        days: Window,
        by_date: Callable[[], DatedAnswer | None],
        client: Client,
    ) -> list[Page]:
        answer = by_date()
        if answer is None or answer.may_be_corrected_elsewhere():
            return search_person(client, search, self.chart.person)
        self._days_fetched[search.key] = days
        return [*answer.on_the_days, *(self._with_codes_of(search, p) for p in answer.strays)]

    def _with_codes_of(self, search: Search, page: Page) -> Page:
        terminology = self.plan.terminology
        tables = terminology.tables["result"], terminology.donor_table

        def is_of_another_search(resource: Known) -> bool:
            concepts = (name for table in tables for name in table.find(codings(resource)))
            return isinstance(resource, Observation) and search.concepts.isdisjoint(concepts)

        return page.without(set(map(id, filter(is_of_another_search, page.resources))))

    def _file(self, part: str, pages: list[Page]) -> None:
        days = self._days_fetched.pop(part, None)
        super()._file(part, pages)
        if days:
            self.chart.expect(part, self.plan.concepts[part])
            self.chart.days_read[part] = days
            self._started.remove(part)

    def _file_page(self, page: Page, concepts: frozenset[str] | None) -> None:
        """A stray, or a whole search after a bounded one, repeats what has been filed already."""
        repeats = set()
        for resource in page.resources:
            if resource.id and type(resource).__name__ in DATE_PARAMETERS:
                if self._resources.get(address(resource)) == resource:
                    repeats.add(id(resource))
                self._resources[address(resource)] = resource
        super()._file_page(page.without(repeats) if repeats else page, concepts)


def _days_to_fetch(reach: Window, known: DaysKnown) -> Window:
    """They start with the year, since some servers take a date such as `2026` for its first day."""
    first, last = known.earliest_day_zero + reach[0], known.latest_day_zero + reach[1]
    if not _FIRST_DAY < first < _LAST_DAY:
        return -math.inf, math.inf
    new_year = date.fromordinal(int(first)).replace(month=1, day=1).toordinal()
    return new_year, math.ceil(last) if last < min(known.today, _LAST_DAY) else math.inf

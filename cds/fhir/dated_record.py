"""A record that fetches results and doses only for the days that its models are likely to read.

Such a part stays outstanding on the chart, which notes the days that it holds. A step that reads
any other day raises `Unread`, and the whole part is then fetched.
"""

import math
from collections.abc import Mapping
from datetime import date
from functools import partial

from msgspec import Raw

from cds.chart.bundles import Page
from cds.chart.chart import Chart, DaysKnown
from cds.chart.dates import FIRST_YEAR, LAST_YEAR
from cds.chart.timeline import Window
from cds.fhir.client import Client
from cds.fhir.date_searches import DATE_PARAMETERS, DateSearch, searches_by_date
from cds.fhir.record import Record
from cds.fhir.search_forms import search_person
from cds.fhir.searches import Plan, Search
from cds.models.model import Model
from cds.models.reach import spanning_all
from cds.models.spans import ALWAYS

_FIRST_DAY, _LAST_DAY = date(FIRST_YEAR, 1, 1).toordinal(), date(LAST_YEAR, 1, 1).toordinal()


def open_record(
    plan: Plan, chart: Chart, prefetch: Mapping[str, Raw], client: Client | str
) -> Record:
    """Bounds the searches by date, unless the EHR has prefetched more than the screening ones."""
    if (
        isinstance(client, str)
        or not plan.beyond_screening.isdisjoint(prefetch)
        or {"date", "code"}.intersection(plan.terminology.file.searches.without)
    ):
        return Record(plan, chart, prefetch, client)
    is_worth_splitting = searches_by_date(client.server, "Observation") is not False
    return DatedRecord(plan.split_by_reach if is_worth_splitting else plan, chart, prefetch, client)


class DatedRecord(Record):
    def __init__(
        self, plan: Plan, chart: Chart, prefetch: Mapping[str, Raw], client: Client
    ) -> None:
        super().__init__(plan, chart, prefetch, client)
        self._server = client.server
        self._days_wanted: dict[str, Window] = {}
        self._days_fetched: dict[str, Window] = {}

    def expect_days(self, days_known: Mapping[Model, DaysKnown]) -> None:
        self._days_wanted = {}
        for part in self.plan.searches.keys() - self._started - self.chart.days_read.keys():
            reaches = [(self.plan.reach[m].get(part), known) for m, known in days_known.items()]
            wanted = [_days_to_fetch(reach, known) for reach, known in reaches if reach]
            if wanted and self._can_bound(part) and (days := spanning_all(wanted))[0] > -math.inf:
                self._days_wanted[part] = days

    def is_worth_fetching_ahead(self, part: str, model: Model) -> bool:
        """A part that can be bounded waits until day 0 is known, and is not fetched twice."""
        first_day, _ = self.plan.reach[model].get(part, ALWAYS)
        can_wait = first_day > -math.inf and self._can_bound(part)
        return part in self._days_wanted or not (can_wait or part in self.chart.days_read)

    def _can_bound(self, part: str) -> bool:
        kind = self.plan.searches[part].resource_type
        is_offered = kind in DATE_PARAMETERS and searches_by_date(self._server, kind) is not False
        return is_offered and not self.chart.person.retired

    def _start_search(self, search: Search) -> None:
        if days := self._days_wanted.pop(search.key, None):
            by_date = DateSearch(self._hold_a_call(), search, self.chart.patient_id, days)
            self._submit(search.key, partial(self._search_by_date, search, by_date))
        else:
            super()._start_search(search)

    def _search_by_date(self, search: Search, by_date: DateSearch, client: Client) -> list[Page]:
        answer = by_date.answer()
        if answer is None:
            return search_person(client, search, self.chart.person)
        if not answer.is_whole:
            self._days_fetched[search.key] = by_date.days
        return answer.pages

    def _file(self, part: str, pages: list[Page]) -> None:
        days = self._days_fetched.pop(part, None)
        super()._file(part, pages)
        if days:
            self.chart.expect(part, self.plan.concepts[part])
            self.chart.days_read[part] = days
            self._started.remove(part)


def _days_to_fetch(reach: Window, known: DaysKnown) -> Window:
    """As ordinals. Days that reach today are left open, since a result may be dated ahead."""
    first, last = known.earliest_day_zero + reach[0], known.latest_day_zero + reach[1]
    if not _FIRST_DAY < first < _LAST_DAY:
        return ALWAYS
    return math.floor(first), math.ceil(last) if last < min(known.today, _LAST_DAY) else math.inf

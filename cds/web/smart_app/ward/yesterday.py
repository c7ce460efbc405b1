"""Works out what a record said at this time yesterday.

Assessing it as of yesterday is not enough. A sample that was taken on Monday and reported today
would count on both days, as would a value that was entered today, and nothing would seem to have
changed. So whatever has been *filed* since the *cut-off*, 24 hours ago, is taken out first.
"""

import time
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo

from msgspec.structs import replace

from cds.chart import resources as fhir
from cds.chart.chart import Chart
from cds.chart.dates import When, parse_when
from cds.chart.entries import Entry, add_entries
from cds.chart.readers import result_time
from cds.chart.versions import CORRECTED, stamp_of
from cds.store.audit import Told, Visit, told_since
from cds.store.database import Store

_DAY = timedelta(days=1)
_ONE_LOAD = timedelta(minutes=10)


class Yesterday:
    """`as_of` is the present moment or, if the settings fix one, a day. All of that day is new."""

    def __init__(self, as_of: date, zone: tzinfo | None) -> None:
        self.as_of = as_of - _DAY
        self._saved_since = time.time() - _DAY.total_seconds()
        """The cut-off for the store's rows, which go by the clock even if the day is fixed."""
        if isinstance(as_of, datetime):
            self._cut_off = self.as_of = (as_of.astimezone(UTC) - _DAY).astimezone(as_of.tzinfo)
        else:
            self._cut_off = datetime.combine(as_of, datetime.min.time(), zone or UTC)

    def chart(self, chart: Chart, entries: list[Entry]) -> Chart:
        """Returns the chart as it stood. It lacks the same parts as `chart`, which it follows."""
        loaded, pages = _loaded(chart), chart.pages()
        new = {id(r) for page in pages for r in page.contents() if self._is_new(r, loaded)}
        as_they_were = list(map(self._as_it_was, entries))
        if not new and as_they_were == entries:
            return chart
        earlier = Chart(chart.terminology, chart.patient_id)
        earlier.identify(chart.person)
        earlier.outstanding, earlier.failed = chart.outstanding, chart.failed
        earlier.absent, earlier.absent_types = chart.absent, chart.absent_types
        earlier.family = chart.family
        earlier.add([(page.without(new), None) for page in pages])
        add_entries(earlier, as_they_were)
        return earlier

    def revised(self, chart: Chart) -> Iterator[fhir.Known]:
        """What was corrected or retracted since the cut-off. What it said before is not known."""
        loaded = _loaded(chart)
        for resource in chart.received().values():
            stamp = stamp_of(resource)
            if stamp.step is not None and stamp.step >= CORRECTED:
                issued = parse_when(getattr(resource, "issued", None))
                if self._is_since(issued) or self._is_fresh(stamp.updated, loaded):
                    yield resource

    def told(self, store: Store, visit: Visit) -> list[Told]:
        """Each answer given since the cut-off, after each model's last one in the day before that.

        That last one may be what yesterday's handover went by, if it was a little earlier.
        """
        found = told_since(store, visit, self._saved_since - _DAY.total_seconds())
        last = {each.model: each for each in found if each.at < self._saved_since}
        return [*last.values(), *(each for each in found if each.at >= self._saved_since)]

    def _as_it_was(self, entry: Entry) -> Entry:
        """One that was not yet made counts as withdrawn, so that its copy is still ignored."""
        if entry.made > self._saved_since:
            return replace(entry, withdrawn=entry.made)
        if entry.withdrawn and entry.withdrawn > self._saved_since:
            return replace(entry, withdrawn=None, withdrawn_by=None)
        return entry

    def _is_new(self, resource: fhir.Known, loaded: datetime | None) -> bool:
        if not isinstance(resource, fhir.Observation | fhir.Clinical):
            return False
        is_dated_since = any(map(self._is_since, _own_times(resource)))
        return is_dated_since or self._is_fresh(_created(resource), loaded)

    def _is_fresh(self, stamp: datetime | None, loaded: datetime | None) -> bool:
        """What came with the Patient was copied from another system, so its stamp says nothing."""
        is_copied = stamp and loaded and abs(stamp - loaded) < _ONE_LOAD
        return self._is_since(stamp) and not is_copied

    def _is_since(self, when: When | None) -> bool:
        """A date with no time counts if any of that day is after the cut-off."""
        if isinstance(when, datetime):
            return when >= self._cut_off
        return when is not None and self._cut_off.toordinal() <= when.first == when.last


def _loaded(chart: Chart) -> datetime | None:
    """When the Patient was put on the server, if that is known."""
    patients = (patient for page in chart.pages() for patient in page.patients())
    return next(filter(None, map(_created, patients)), None)


def _created(resource: fhir.Known) -> datetime | None:
    """Only a first version's `lastUpdated` says when the server got the resource."""
    stamp = stamp_of(resource)
    return stamp.updated if stamp.number == 1 else None


def _own_times(resource: fhir.Observation | fhir.Clinical) -> Iterator[When | None]:
    """The times before which the resource cannot have been filed."""
    if isinstance(resource, fhir.Observation):
        yield result_time(resource)
    for name in ("issued", "recorded_date", "authored_on"):
        yield parse_when(getattr(resource, name, None))

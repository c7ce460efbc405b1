"""Joins clinicians' saved entries to charts that were read from files."""

from cds.chart.chart import Chart
from cds.chart.charting import Stranded
from cds.chart.entries import add_entries
from cds.settings import Settings
from cds.store.database import existing_store
from cds.store.entries import patients_with_entries, saved_entries


class SavedEntries:
    def __init__(self, settings: Settings, ehr: str) -> None:
        self._store, self._ehr = existing_store(settings), ehr
        self.patients = patients_with_entries(self._store, ehr) if self._store else set()
        """The ids that have any."""
        self.charts_joined = 0

    def join(self, chart: Chart) -> Chart:
        """Adds those saved under any of the person's ids, oldest first."""
        ids = self.patients.intersection(chart.person.ids)
        if self._store and ids and not isinstance(chart, Stranded):
            add_entries(chart, saved_entries(self._store, self._ehr, *ids))
            self.charts_joined += 1
        return chart

"""Joins clinicians' saved entries to charts that were read from files.

A file's patient ids may be any server's, so an id alone never brings an entry with it.
"""

from cds.chart.chart import Chart
from cds.chart.charting import Stranded
from cds.chart.entries import Entry, add_entries, leave_out_entries
from cds.chart.traits import Traits, traits_of
from cds.settings import DEFAULT_EHR, Settings
from cds.store.database import existing_store
from cds.store.entries import saved_entries, saved_under, where_entries_are
from cds.store.homes import Homes, is_name, of_several
from cds.store.refiling import stored_keys


class SavedEntries:
    def __init__(self, settings: Settings, exported_by: str | None = None) -> None:
        """`exported_by` is the address of the server that the files came from, if it is known."""
        self._store = existing_store(settings)
        self._where = where_entries_are(self._store) if self._store else {}
        self.patients = set(self._where)
        """The ids that have any, on any server."""
        self.charts_joined = self.charts_left_out = 0
        self._named_ehr = settings.ehr_name if "ehr_name" in settings.model_fields_set else None
        stored = stored_keys(self._store) if self._store else ()
        homes = Homes(settings.ehrs(), stored, is_partial=True)
        self._named_ehrs_keys = {
            key for home in homes.of_each_server(self._named_ehr or "") for key in home.keys
        }
        self._exporters_keys = homes.keys_of(exported_by) if exported_by else None

    def join(self, chart: Chart) -> Chart:
        """Adds those that were saved for this person, under any of their ids."""
        ids = sorted(self.patients.intersection(chart.person.ids))
        if not (self._store and ids) or isinstance(chart, Stranded):
            return chart
        servers = {server: ehr for id_ in ids for server, ehr in self._where[id_].items()}
        verdicts = {server: self._is_theirs(chart, server, ehr) for server, ehr in servers.items()}
        own = [server for server, verdict in verdicts.items() if verdict]
        doubtful = [server for server, verdict in verdicts.items() if verdict is None]
        if sum(not is_name(server) for server in own) > 1 and self._exporters_keys is None:
            own, doubtful = [], own + doubtful
        entries = saved_entries(self._store, own, *ids) if own else []
        add_entries(chart, entries)
        if doubtful:
            leave_out_entries(chart, saved_entries(self._store, doubtful, *ids), entries)
        self.charts_joined += bool(own)
        self.charts_left_out += not own
        return chart

    def warning(self) -> str | None:
        if not self.charts_left_out:
            return None
        return (
            f"Patients whose id has saved entries that were not used: {self.charts_left_out:,}. "
            "The files show another server or person, or too little to tell. "
            "If they are from the store's EHR, name it with --ehr-name."
        )

    def _is_theirs(self, chart: Chart, server: str, ehr: str) -> bool | None:
        """Whether the entries under this key are the chart's patient's. None if there is doubt."""
        assert self._store
        is_exporters = server in (self._exporters_keys or ())
        if is_exporters and not is_name(server):
            return True
        is_named = ehr == self._named_ehr or server in self._named_ehrs_keys
        if self._named_ehr and not is_named:
            return False
        saved = [saved_under(self._store, [server], id_) for id_ in chart.person.ids]
        known = next((one.traits for one in saved if one.traits), None)
        is_same = (known or Traits()).is_same_person(traits_of(chart))
        if is_same is False:
            return False
        if self._exporters_keys is not None and not is_name(server):
            return None  # It is another server, unless the one has two addresses.
        if is_same or is_named:
            return True
        # With no traits to go by, the same id and episode will do for the EHR that is assumed.
        entries = [entry for one in saved for entry in one.entries]
        is_assumed = is_exporters or (ehr == DEFAULT_EHR and server != of_several(ehr))
        return True if is_assumed and _holds_their_episode(chart, entries) else None


def _holds_their_episode(chart: Chart, entries: list[Entry]) -> bool:
    """Whether the chart has the very transplant, stay or diagnosis that an entry was made for."""
    received = chart.received()
    return any(source in received for entry in entries for source in entry.episode.sources)

"""Adds the values that clinicians saved in the app (*entries*) to charts that were read from files.

The store files an entry under a server and a patient id. The ids in a file could be any server's,
so a matching id is not enough: the export's manifest, the `--ehr-name` option or the patient's
birth date and identifiers must show that it is the same person. Rejected proposals are
matched in the same way.
"""

import time
from collections.abc import Collection, Iterable, Iterator

from cds.chart.chart import Chart, traits_of
from cds.chart.documents import void_addresses
from cds.chart.entries import (
    Episode,
    add_entries,
    after_retraction,
    documents_in_use,
    leave_out_entries,
)
from cds.chart.persons import Traits
from cds.chart.rejected_proposals import add_rejections
from cds.exports.charts import BrokenMergeChart
from cds.settings import DEFAULT_EHR, Settings
from cds.store.clinician_entries import (
    saved_decisions,
    saved_entries,
    saved_under,
    where_entries_are,
)
from cds.store.database import existing_store
from cds.store.server_keys import KeyDirectory, is_name, of_several, stored_keys


class EntryMatcher:
    def __init__(self, settings: Settings) -> None:
        """Opens the store if there is one. It never creates one."""
        self._store = existing_store(settings)
        self._where = where_entries_are(self._store) if self._store else {}
        self.patients = set(self._where)
        """The patient ids that have entries or rejections, on any server."""
        self.charts_joined = self.charts_left_out = 0
        self._named_ehr = settings.ehr_name if "ehr_name" in settings.model_fields_set else None
        stored = stored_keys(self._store) if self._store else ()
        self._directory = KeyDirectory(settings.ehrs(), stored, is_partial=True)
        self._named_ehrs_keys = {
            key
            for keys in self._directory.of_each_server(self._named_ehr or "")
            for key in keys.all
        }

    def with_entries(self, charts: Iterable[Chart], exported_by: str | None) -> Iterator[Chart]:
        """Adds each person's entries. `exported_by` is the files' server, if that is known."""
        exporter = self._directory.keys_of(exported_by) if exported_by else None
        for chart in charts:
            ids = sorted(self.patients.intersection(chart.person.ids))
            if ids and not isinstance(chart, BrokenMergeChart):
                self._add_entries(chart, ids, exporter)
            yield chart

    def warnings(self) -> Iterator[str]:
        if count := self.charts_left_out:
            yield (
                f"Patients whose id has saved entries that were not used: {count:,}. "
                "The files show another server or person, or too little to tell. "
                "If they are from the store's EHR, name it with --ehr-name."
            )

    def _add_entries(self, chart: Chart, ids: list[str], exporter: Collection[str] | None) -> None:
        """Entries that may be someone else's are not used, and leave a gap on the chart."""
        assert self._store
        ehr_of = {server: ehr for id_ in ids for server, ehr in self._where[id_].items()}
        verdicts = {key: self._is_theirs(chart, key, ehr, exporter) for key, ehr in ehr_of.items()}
        own = [server for server, verdict in verdicts.items() if verdict]
        doubtful = [server for server, verdict in verdicts.items() if verdict is None]
        if sum(not is_name(server) for server in own) > 1 and exporter is None:
            # The files can be from only one of these servers, and nothing says which.
            own, doubtful = [], own + doubtful
        entries, rejections = saved_decisions(self._store, own, *ids) if own else ([], [])
        if documents_in_use(entries):
            retracted = void_addresses([*chart.pages(), *chart.library.holdings().pages])
            entries = [after_retraction(entry, retracted, time.time()) for entry in entries]
        add_entries(chart, entries)
        add_rejections(chart, rejections)
        if doubtful:
            leave_out_entries(chart, saved_entries(self._store, doubtful, *ids), entries)
        if own:
            self.charts_joined += 1
        else:
            self.charts_left_out += 1

    def _is_theirs(
        self, chart: Chart, server: str, ehr: str, exporter: Collection[str] | None
    ) -> bool | None:
        """Whether the entries under a server's key are this patient's. None if there is doubt.

        A key is the server's address or, where that was not known, just the EHR's name.
        """
        is_exporter, is_address = server in (exporter or ()), not is_name(server)
        if is_exporter and is_address:
            return True
        is_named = self._is_named(server, ehr)
        if self._named_ehr and not is_named:
            return False
        traits, episodes = self._saved_for(chart, server)
        is_same = traits.is_same_person(traits_of(chart))
        if is_same is False:
            return False
        if exporter is not None and is_address:
            return None  # It is another server, unless the exporter has two addresses.
        if is_same or is_named:
            return True
        # With no traits to go by, the same id and episode will do for the EHR that is assumed.
        is_assumed = is_exporter or _is_default(server, ehr)
        return (is_assumed and _holds_their_episode(chart, episodes)) or None

    def _is_named(self, server: str, ehr: str) -> bool:
        """Whether `--ehr-name` says that the files are from this server's EHR."""
        return ehr == self._named_ehr or server in self._named_ehrs_keys

    def _saved_for(self, chart: Chart, server: str) -> tuple[Traits, list[Episode]]:
        """The traits under this server for any of the person's ids, and the episodes saved for."""
        assert self._store
        saved = [saved_under(self._store, [server], id_) for id_ in chart.person.ids]
        traits = next((one.traits for one in saved if one.traits), Traits())
        return traits, [each.episode for one in saved for kind in one.decisions for each in kind]


def _is_default(server: str, ehr: str) -> bool:
    """Whether this is the default EHR, and it is known which of its servers is meant."""
    return ehr == DEFAULT_EHR and server != of_several(ehr)


def _holds_their_episode(chart: Chart, episodes: list[Episode]) -> bool:
    """Whether the chart has the very transplant, stay or diagnosis that an entry was made for."""
    received = chart.received()
    return any(source in received for episode in episodes for source in episode.sources)

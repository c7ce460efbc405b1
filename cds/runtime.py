"""What a running service holds: its models, its store and its EHRs."""

import logging
from collections.abc import Mapping, Sequence

from msgspec import Raw
from sqlalchemy import Connection, Table

from cds.auth.ehrs import Ehrs
from cds.chart.chart import Chart
from cds.chart.entries import Entry, add_entries
from cds.core.errors import UserError
from cds.entry_loader import EntryLoader
from cds.fhir.addresses import is_loopback
from cds.fhir.client import Client
from cds.fhir.fetch import AssessedRecord, fetch_and_assess
from cds.fhir.identity import identify
from cds.fhir.record import Record
from cds.fhir.searches import Plan
from cds.settings import Settings
from cds.site import Site
from cds.store.audit import Visit
from cds.store.database import Store, store_url
from cds.store.homes import Homes, advice_on, of_several
from cds.store.overrides import Override, standing
from cds.store.refiling import SERVICES_TABLES, WATCHERS_TABLES, refile, stored_keys

log = logging.getLogger(__name__)


def check_silent(settings: Settings, site: Site) -> None:
    if unknown := sorted(set(settings.silent) - site.models.keys()):
        raise UserError(f"silent: there is no model '{unknown[0]}'")


class Runtime:
    def __init__(self, settings: Settings, *, only_watches: bool = False) -> None:
        self.settings = settings
        self.site = Site(settings)
        check_silent(settings, self.site)
        self.ehrs = Ehrs(settings)
        self.store = Store(store_url(settings))
        self.entries = EntryLoader(self.store, self.site)
        self._stored_keys = stored_keys(self.store)
        self.homes = Homes(settings.ehrs(), self._stored_keys, is_partial=only_watches)
        if not only_watches:
            for name, ehr in settings.ehrs().items():
                for home in self.homes.of_each_server(name) if ehr.fhir_server else ():
                    self.refile(home.key, home.former, SERVICES_TABLES + WATCHERS_TABLES)
            for name in self.homes.unplaced_names():
                # Or else a watcher that is told of only one of the servers would take them all.
                self.refile(of_several(name), [name], SERVICES_TABLES)
        self.knows_its_callers = not settings.no_auth or is_loopback(settings.host)
        """Otherwise anyone could read saved entries, or hide a card from the team."""

    def refile(self, key: str, former: Sequence[str], tables: Sequence[Table]) -> None:
        """Moves a server's rows to its present key, if any are under a former one."""
        if held := [old for old in former if old in self._stored_keys]:
            refile(self.store, key, held, tables)

    def log_store(self) -> None:
        """Tells the operator, at the start, of whatever could mean that entries are missing."""
        if self.store.is_new:
            log.warning("created a new, empty store: %s", self.store.name)
        for key in self.homes.stranded:
            log.warning("%s", advice_on(key))

    def app_url(self, ehr: str) -> str | None:
        """Where the SMART app is launched, if this EHR has registered it."""
        linked = self.ehrs.by_name.get(ehr)
        is_registered = linked and linked.settings.app_client_id and self.settings.public_url
        return f"{self.settings.public_url}/app/launch" if is_registered else None

    def visit(
        self,
        ehr: str,
        server: str | None,
        patient: str,
        user: str | None = None,
        caller: str | None = None,
    ) -> Visit:
        """`server` is the FHIR server's address, as a call or a launch gave it."""
        return Visit(ehr, self.homes.of(ehr, server), patient, user, caller)

    def assess(
        self,
        plan: Plan,
        visit: Visit,
        client: Client | str,
        prefetch: Mapping[str, Raw],
        *,
        use_saved: bool = True,
        what_if: Sequence[Entry] = (),
    ) -> AssessedRecord:
        """A patient's assessments, from prefetch, the EHR and clinicians' entries."""
        chart = Chart(self.site.terminology, visit.patient)

        def prepare() -> None:
            if use_saved:
                self.entries.add_saved(record, visit)
            else:
                identify(record)
            add_entries(chart, what_if)

        with Record(plan, chart, prefetch, client) as record:
            return fetch_and_assess(record, self.site.assess, prepare)

    def standing_overrides(
        self, connection: Connection, visit: Visit, results: AssessedRecord
    ) -> list[Override]:
        """Returns the overrides that hide this patient's cards from the visit's user."""
        anchored = {model: found for model, found in results.assessments.items() if found.anchor}
        if not (anchored and self.knows_its_callers):
            return []
        return standing(connection, visit, anchored, results.chart)

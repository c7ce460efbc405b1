"""What a running service or watcher holds, and its one way of assessing a patient in an EHR."""

import logging
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Raw
from sqlalchemy import Connection, Table

from cds.advice.cards import is_shown
from cds.assessment.baseline_tests import without_reported_tests
from cds.auth.ehrs import Ehrs
from cds.chart.bundles import Page
from cds.chart.chart import Chart
from cds.chart.drafts import as_signed
from cds.chart.entries import Entry, add_entries
from cds.core.errors import UserError
from cds.entry_loader import EntryLoader
from cds.fhir.addresses import is_loopback
from cds.fhir.client import Client
from cds.fhir.dated_record import open_record
from cds.fhir.draft_review import review_drafts
from cds.fhir.fetch import AssessedRecord, fetch_and_assess
from cds.fhir.identity import identify
from cds.fhir.record import Record
from cds.fhir.searches import Plan
from cds.fhir.server_library import REPORTS, ServerLibrary
from cds.models.model import Model
from cds.proposer import Proposer
from cds.settings import Settings
from cds.site import Site
from cds.store.audit import Visit
from cds.store.card_overrides import Override, reconcile
from cds.store.database import Store, store_url
from cds.store.server_keys import (
    SERVICES_TABLES,
    WATCHERS_TABLES,
    KeyDirectory,
    advice_on,
    of_several,
    refile,
    stored_keys,
)

log = logging.getLogger(__name__)


def check_silent(settings: Settings, site: Site) -> None:
    """Refuses a `silent` setting that names an unknown model."""
    if unknown := sorted(set(settings.silent) - site.models.keys()):
        raise UserError(f"silent: there is no model '{unknown[0]}'")


class Runtime:
    """The loaded models, the EHRs and the store, shared by every request of one process.

    `only_watches` is for `cds watch`, whose settings may list only some of the store's servers.
    """

    def __init__(self, settings: Settings, *, only_watches: bool = False) -> None:
        self.settings = settings
        self.site = Site(settings)
        check_silent(settings, self.site)
        self.ehrs = Ehrs(settings)
        self.store = Store(store_url(settings))
        self.entries = EntryLoader(self.store, self.site)
        self._stored_keys = stored_keys(self.store)
        self.server_keys = KeyDirectory(settings.ehrs(), self._stored_keys, is_partial=only_watches)
        if not only_watches:
            self._refile_every_server()
        self.knows_its_callers = not settings.no_auth or is_loopback(settings.host)
        """False if anyone on the network may call. Entries and overrides are then not used, or a
        stranger could read the entries, or hide a card from the team."""

    def _refile_every_server(self) -> None:
        for name, ehr in self.settings.ehrs().items():
            if ehr.fhir_server:
                for keys in self.server_keys.of_each_server(name):
                    self.refile(keys.key, keys.former, SERVICES_TABLES + WATCHERS_TABLES)
        # Rows under the name of an EHR with several servers could be from any of them. We mark
        # them so, or a watcher that knows only one of the servers would take them all for its own.
        for name in self.server_keys.unplaced_names():
            self.refile(of_several(name), [name], SERVICES_TABLES)

    def refile(self, key: str, former: Sequence[str], tables: Sequence[Table]) -> None:
        """Moves a server's rows to its present key, if any are under a former one."""
        if held := [old for old in former if old in self._stored_keys]:
            refile(self.store, key, held, tables)

    def log_store(self) -> None:
        """Warns at start-up about anything that could mean that saved entries are missing."""
        if self.store.is_new:
            log.warning("created a new, empty store: %s", self.store.name)
        for key in self.server_keys.unclaimed:
            log.warning("%s", advice_on(key))

    def app_url(self, ehr: str) -> str | None:
        """Returns the SMART app's launch URL, or None if this EHR has not registered the app."""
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
        """Says who is looking at whose record. `server` is the URL from the call or the launch."""
        return Visit(ehr, self.server_keys.of(ehr, server), patient, user, caller)

    def new_chart(self, patient: str, drafts: Page | None) -> Chart:
        """Returns a chart that holds nothing but the orders being signed, if there are any."""
        chart = Chart(self.site.terminology, patient)
        if drafts is not None:
            chart.add_drafts(as_signed(drafts, patient, self.site.as_of().isoformat()))
        return chart

    def assess(
        self,
        plan: Plan,
        visit: Visit,
        client: Client | str,
        prefetch: Mapping[str, Raw],
        *,
        use_saved: bool = True,
        what_if: Sequence[Entry] = (),
        instead_of_saved: Sequence[Entry] | None = None,
        only: Sequence[Model] = (),
        reads: Literal["reports", "notes"] | None = None,
        drafts: Page | None = None,
    ) -> AssessedRecord:
        """Assesses a patient with the plan's models, fetching whatever the prefetch lacks.

        `client` is a string if nothing can be fetched, and then says why. `use_saved` adds the
        entries in the store, and `what_if` adds entries that have been typed but not saved.
        `instead_of_saved` is all of the entries as a change would leave them. With `only`, the
        plan's other models are passed over.

        `reads` says where to look for proposals: in reports, as a hook does, or in notes too.
        With `drafts`, the orders being signed, only the models that they start are assessed.
        """
        reports = prefetch.get(REPORTS.key)
        if reports is not None:
            prefetch = {key: raw for key, raw in prefetch.items() if key != REPORTS.key}
        chart = self.new_chart(visit.patient, drafts)

        def prepare() -> None:
            if use_saved:
                self.entries.add_saved(
                    record, visit, checks_documents=reads is not None, instead=instead_of_saved
                )
            else:
                identify(record)
                add_entries(chart, instead_of_saved or ())
            add_entries(chart, what_if)

        with open_record(plan, chart, prefetch, client) as record:
            if drafts is None:
                results = fetch_and_assess(record, self.site.assess, prepare, only)
            else:
                results = review_drafts(record, self.site.assess, prepare)
            if reads:
                self._propose(record, results, reports, with_notes=reads == "notes")
            return results

    def _propose(
        self, record: Record, results: AssessedRecord, reports: Raw | None, *, with_notes: bool
    ) -> None:
        """The app shows every assessment. A hook reads no text for one that gets no card."""
        lacking = ((m, a) for m, a in results.assessments.items() if a.lacks_inputs)
        found = {m: a for m, a in lacking if with_notes or is_shown(a)}
        if not found:
            return
        library = ServerLibrary(record, reports, self.settings.deadline, with_notes=with_notes)
        proposer = Proposer(record.chart, library, self.site.assess, self.settings.timezone)
        proposed = proposer.propose(found)
        for model, assessment in proposed.assessments.items():
            results.assessments[model] = without_reported_tests(model, assessment)
        results.offers = proposed.offers

    def reconcile_overrides(
        self,
        connection: Connection,
        visit: Visit,
        results: AssessedRecord,
        *,
        at_signing: bool = False,
    ) -> list[Override]:
        """Ends the overrides that `results` outdate, and returns those that still hide a card."""
        if results.chart and not results.chart.may_have_overrides:
            return []
        anchored = {model: found for model, found in results.assessments.items() if found.anchor}
        if not (anchored and self.knows_its_callers):
            return []
        return reconcile(connection, visit, anchored, results.chart, at_signing=at_signing)

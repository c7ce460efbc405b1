"""What a running service holds: its models, its store and its EHRs."""

import logging
from collections.abc import Mapping, Sequence

from msgspec import Raw

from cds.access.ehrs import Ehrs
from cds.chart.chart import Chart
from cds.chart.entries import Entry, add_entries
from cds.errors import UserError
from cds.fhir.addresses import is_loopback
from cds.fhir.client import Client
from cds.fhir.gathering import Outcome, gather
from cds.fhir.identity import identify
from cds.fhir.record import Record
from cds.fhir.searches import Plan
from cds.settings import Settings
from cds.site import Site
from cds.store.audit import Visit
from cds.store.database import Store, StoreError, store_url
from cds.store.entries import saved_entries, saved_under
from cds.store.merges import remember_merges

log = logging.getLogger(__name__)

_ENTRIES = "entries"


def check_silent(settings: Settings, site: Site) -> None:
    if unknown := sorted(set(settings.silent) - site.models.keys()):
        raise UserError(f"silent: there is no model '{unknown[0]}'")


class Runtime:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.site = Site(settings)
        check_silent(settings, self.site)
        self._enterable = frozenset().union(*(m.enterable for m in self.site.models.values()))
        self.ehrs = Ehrs(settings)
        self.store = Store(store_url(settings))
        self.knows_its_callers = not settings.no_auth or is_loopback(settings.host)
        """Otherwise anyone could read saved entries, or hide a card from the team."""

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
        return Visit(ehr, patient, user, caller)

    def assess(
        self,
        plan: Plan,
        visit: Visit,
        client: Client | str,
        prefetch: Mapping[str, Raw],
        *,
        use_saved: bool = True,
        what_if: Sequence[Entry] = (),
    ) -> Outcome:
        """A patient's assessments, from prefetch, the EHR and clinicians' entries."""
        chart = Chart(self.site.terminology, visit.patient)

        def prepare() -> None:
            if use_saved:
                self._add_saved(record, visit)
            else:
                identify(record)
            add_entries(chart, what_if)

        with Record(plan, chart, prefetch, client) as record:
            return gather(record, self.site.assess, prepare)

    def _add_saved(self, record: Record, visit: Visit) -> None:
        """Follows merges, and adds the entries that were saved under any of the person's ids."""
        chart = record.chart
        try:
            saved = saved_under(self.store, visit.ehr, visit.patient)
        except StoreError as error:
            identify(record)
            self._withhold(chart, error)
            return
        is_settled = identify(record, saved.linked)
        person, entries = chart.person, saved.entries
        try:
            if person.retired:
                entries = saved_entries(self.store, visit.ehr, *person.ids)
                saved = saved_under(self.store, visit.ehr, person.id)
            if is_settled and set(saved.linked) != set(person.retired):
                remember_merges(self.store, visit.ehr, person)
            add_entries(chart, entries)
        except StoreError as error:
            self._withhold(chart, error)

    def _withhold(self, chart: Chart, error: StoreError) -> None:
        """If the entries cannot be read, neither can the inputs: no tier is given without them."""
        log.error("could not read saved entries: %s", error)
        chart.outstanding[_ENTRIES] = self._enterable
        chart.failed[_ENTRIES] = "Clinicians' saved entries: the service's own store is down."

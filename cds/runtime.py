"""What a running service holds: its models, its store and its EHRs."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from msgspec import Raw
from sqlalchemy import Table

from cds.access.ehrs import Ehrs
from cds.chart.chart import Chart
from cds.chart.entries import Entry, add_entries, leave_out_entries
from cds.chart.merges import Person
from cds.chart.traits import Traits, traits_of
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
from cds.store.entries import remember_traits, saved_entries, saved_under
from cds.store.homes import Homes
from cds.store.merges import remember_merges
from cds.store.refiling import SERVICES_TABLES, WATCHERS_TABLES, refile, stored_keys
from cds.terminology.index import PATIENT

log = logging.getLogger(__name__)

_ENTRIES = "entries"


def check_silent(settings: Settings, site: Site) -> None:
    if unknown := sorted(set(settings.silent) - site.models.keys()):
        raise UserError(f"silent: there is no model '{unknown[0]}'")


def _traits(chart: Chart) -> Traits:
    return traits_of(chart.patient) if chart.is_read(PATIENT) else Traits()


class Runtime:
    def __init__(self, settings: Settings, *, only_watches: bool = False) -> None:
        self.settings = settings
        self.site = Site(settings)
        check_silent(settings, self.site)
        self._enterable = frozenset().union(*(m.enterable for m in self.site.models.values()))
        self.ehrs = Ehrs(settings)
        self.store = Store(store_url(settings))
        self._stored_keys = stored_keys(self.store)
        self.homes = Homes(settings.ehrs(), self._stored_keys, has_all=not only_watches)
        if not only_watches:
            for name, ehr in settings.ehrs().items():
                for home in self.homes.of_each_server(name) if ehr.fhir_server else ():
                    self.refile(home.key, home.former, SERVICES_TABLES + WATCHERS_TABLES)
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
        for advice in self.homes.advice():
            log.warning("%s", advice)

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
    ) -> Outcome:
        """A patient's assessments, from prefetch, the EHR and clinicians' entries."""
        chart = Chart(self.site.terminology, visit.patient)

        def prepare() -> None:
            if use_saved:
                self.add_saved(record, visit)
            else:
                identify(record)
            add_entries(chart, what_if)

        with Record(plan, chart, prefetch, client) as record:
            return gather(record, self.site.assess, prepare)

    def add_saved(self, record: Record, visit: Visit) -> None:
        """Follows merges, and adds the entries that were saved under any of the person's ids."""
        chart, keys = record.chart, visit.home.keys
        try:
            saved = saved_under(self.store, keys, visit.patient)
        except StoreError as error:
            identify(record)
            self._withhold(chart, error)
            return
        is_settled = identify(record, saved.linked)
        entries = saved.entries
        try:
            if further := self._merged_before(keys, chart.person):
                is_settled = identify(record, [*saved.linked, *further])
            person = chart.person
            if person.retired:
                entries = saved_entries(self.store, keys, *person.ids)
                saved = saved_under(self.store, keys, person.id)
            if is_settled and set(saved.linked) != set(person.retired):
                remember_merges(self.store, visit.server, person)
            if entries and chart.is_read(PATIENT) and (traits := _traits(chart)) != saved.traits:
                remember_traits(self.store, visit.server, person.id, traits)
            add_entries(chart, entries)
            if visit.home.doubtful:
                leave_out_entries(chart, self._doubtful_entries(chart, visit), entries)
        except StoreError as error:
            self._withhold(chart, error)

    def _merged_before(self, keys: Sequence[str], person: Person) -> set[str]:
        """The ids that were last seen merged into one of the person's retired records."""
        linked = (saved_under(self.store, keys, retired).linked for retired in person.retired)
        return set().union(*linked).difference(person.ids)

    def _doubtful_entries(self, chart: Chart, visit: Visit) -> Iterator[Entry]:
        """Those saved for the same id under a key that may be this server's, namesakes aside."""
        for key, patient in product(visit.home.doubtful, chart.person.ids):
            saved = saved_under(self.store, [key], patient)
            if (saved.traits or Traits()).is_same_person(_traits(chart)) is not False:
                yield from saved.entries

    def _withhold(self, chart: Chart, error: StoreError) -> None:
        """If the entries cannot be read, neither can the inputs: no tier is given without them."""
        log.error("could not read saved entries: %s", error)
        chart.outstanding[_ENTRIES] = self._enterable
        chart.failed[_ENTRIES] = "Clinicians' saved entries: the service's own store is down."

"""The mock EHR as a whole."""

import hashlib
from collections.abc import Callable

from cds.demo.alert_inbox import AlertInbox
from cds.demo.authorization import SmartServer
from cds.demo.cds_client import CdsClient
from cds.demo.chart_view import ChartView
from cds.demo.demo_ward import on_the_ward
from cds.demo.fhir_server import MockFhirServer
from cds.demo.laboratory import Laboratory
from cds.demo.late_results import LateResults
from cds.demo.order_entry import OrderEntry
from cds.demo.patient_summaries import PatientSummary, summarise
from cds.demo.patients import demo_resources
from cds.demo.resource_store import ResourceStore
from cds.demo.sent_overrides import SentOverrides
from cds.demo.transplant_unit import TransplantUnit
from cds.demo.uploads import Upload, read_upload
from cds.site import Site


class MockEhr:
    def __init__(self, site: Site, secret: str, reset_service: Callable[[], None]) -> None:
        """The mock never assesses. It takes from `site` only what an EHR's analyst would know.

        That is its address and clock, names for codes, whom each model is for, and who sees cards.

        The one `secret` both verifies the watcher's alerts and authenticates our notifications.
        """
        settings, system_uri = site.settings, site.terminology.systems.uri
        self.base = str(settings.public_url)
        self.models, self.card_limits = site.models, settings.show
        self.resources = ResourceStore(settings.as_of, settings.timezone)
        self.authorization = SmartServer(self.base, str(settings.app_client_id), self.resources)
        self.fhir = MockFhirServer(self.resources, self.authorization.tokens.get, system_uri)
        self.client = CdsClient(self.base, self.resources, self.authorization.tokens, system_uri)
        self.view = ChartView(site.terminology)
        self.laboratory = Laboratory(site.models.values(), self.resources, self.base, secret)
        self.orders = OrderEntry(self.resources, self.laboratory)
        self.overrides = SentOverrides(self.client)
        self.late_results = LateResults(self.resources, self.laboratory)
        self.transplant_unit = TransplantUnit(site.terminology, self.resources, self.laboratory)
        self.inbox = AlertInbox(secret)
        self._reset_service = reset_service
        self._uploads: dict[bytes, list[str]] = {}
        """The patients of each uploaded file, by its digest."""
        self._load_patients()

    def patient(self, patient_id: str | None) -> PatientSummary | None:
        found = self.resources.get(f"Patient/{patient_id}")
        return summarise(found, self.resources.calendar()) if found else None

    def upload(self, content: bytes) -> Upload:
        """Loads a file. One that is loaded already gives its patients again, and no resources."""
        digest = hashlib.sha256(content).digest()
        with self.resources.changing:
            if digest in self._uploads:
                return Upload([], self._uploads[digest], 0)
            loaded = read_upload(content, self.resources.new_upload_prefix())
            self.resources.put(*loaded.resources)
            self._uploads[digest] = loaded.patients
        return loaded

    def reset(self) -> None:
        self.late_results.cancel()
        with self.resources.changing:
            self._load_patients()
            self._uploads.clear()
            self._reset_service()
        self.inbox.clear()
        self.authorization.revoke_all()
        self.client.forget()
        self.orders.forget()
        self.overrides.forget()
        self.late_results.expect()

    def _load_patients(self) -> None:
        # Times carry the mock's own UTC offset, so that the service counts the same days.
        resources = self.resources
        today = resources.today()
        resources.replace_all(on_the_ward(demo_resources(today, resources.utc_offset()), today))

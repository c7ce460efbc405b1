"""The mock EHR's FHIR resources, held in memory as plain JSON.

What is uploaded or written need not be well formed, so `dig` and `each` accept JSON of any shape.
"""

import threading
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta, tzinfo
from itertools import count
from typing import Any
from uuid import uuid4

from cds.chart.dates import Calendar, readable
from cds.fhir.stories import Json

IN_ERROR = "entered-in-error"
WITHDRAWABLE = (
    "Observation", "DiagnosticReport", "DocumentReference", "ServiceRequest", "MedicationRequest",
    "MedicationAdministration", "Procedure",
)  # fmt: skip


class AlreadyDone(Exception):
    """A change repeats an earlier one, as after a double click or from a second open chart.

    Its message is a clause that says what is there already.
    """


def dig(element: Any, *path: str) -> Any:
    """Returns the value at `path`, or None. It takes the first element of any list on the way."""
    for name in path:
        element = element.get(name) if isinstance(element, dict) else None
        if isinstance(element, list):
            element = element[0] if element else None
    return element


def each(element: Any, name: str) -> list[Json]:
    """Returns the objects in a repeating field."""
    listed = element.get(name) if isinstance(element, dict) else None
    return [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []


def address(resource: Json) -> str:
    return f"{resource['resourceType']}/{resource.get('id')}"


def owner(resource: Json) -> str | None:
    """Returns `Patient/id`, or None for a resource that is no patient's, such as a Medication."""
    if resource["resourceType"] == "Patient":
        return address(resource)
    reference = dig(resource, "subject", "reference") or dig(resource, "patient", "reference")
    if str(context := dig(resource, "securityContext", "reference")).startswith("Patient/"):
        reference = context
    return reference if isinstance(reference, str) else None


class ResourceStore:
    """A stored resource is replaced and never changed, so readers need no lock."""

    def __init__(self, as_of: date | None, zone: tzinfo | None) -> None:
        self._as_of, self._zone = as_of, zone
        self._writing = threading.Lock()
        self.changing = threading.Lock()
        """Held from checking that a change is new until it has been made."""
        self._uploads = count(1)
        self._held: dict[str, Json] = {}

    def today(self) -> date:
        return self._as_of or datetime.now(UTC).astimezone(self._zone).date()

    def now(self) -> str:
        """Returns the present as a FHIR dateTime. With `as_of`, it is always that day."""
        if self._as_of:
            return self._as_of.isoformat()
        return datetime.now(UTC).astimezone(self._zone).isoformat(timespec="milliseconds")

    def calendar(self) -> Calendar:
        """Counts days as the service does, which with no time zone set is by each time's offset."""
        return Calendar(self.today(), self._zone)

    def moment(self, time: datetime) -> str:
        """Words a time on the mock's clock, such as `5 May 2026, 09:30`."""
        local = time.astimezone(self._zone)
        return f"{readable(local.date().isoformat())}, {local:%H:%M}"

    def utc_offset(self) -> str:
        """Returns the mock's present offset, such as `-05:00`."""
        return datetime.now(UTC).astimezone(self._zone).isoformat()[-6:]

    def replace_all(self, resources: Iterable[Json]) -> None:
        """They are stamped as two days old, so that what is added later stands out as new."""
        loaded = f"{self.today() - timedelta(days=2)}T00:00:00+00:00"
        fresh = {address(resource): _stamped(resource, None, loaded) for resource in resources}
        with self._writing:
            self._held = fresh

    def all(self) -> Iterable[Json]:
        return self._held.values()

    def get(self, reference: str) -> Json | None:
        return self._held.get(reference)

    def patients(self) -> list[Json]:
        return [resource for resource in self.all() if resource["resourceType"] == "Patient"]

    def of_patient(self, patient_id: str) -> list[Json]:
        return [resource for resource in self.all() if owner(resource) == f"Patient/{patient_id}"]

    def with_mentioned(self, patient_id: str) -> list[Json]:
        """The record, and the drugs, files and other patients that it may refer to."""
        own, shared = f"Patient/{patient_id}", ("Medication", "Binary", "Patient")
        return [r for r in self.all() if r["resourceType"] in shared or owner(r) == own]

    def new_upload_prefix(self) -> str:
        """Returns a prefix for ids that no earlier upload has had."""
        return f"upload{next(self._uploads)}-"

    def put(self, *resources: Json) -> list[Json]:
        """Stores all of them at once, and returns them as stored."""
        with self._writing:
            stored = {address(r): _stamped(r, self.get(address(r))) for r in resources}
            self._held = self._held | stored
        return list(stored.values())

    def create(self, resource: Json) -> Json:
        return self.put(resource | {"id": str(uuid4())})[0]


def _stamped(resource: Json, previous: Json | None, at: str | None = None) -> Json:
    """Returns the resource with the next version number, updated now or `at` that time."""
    stamp = {
        "versionId": str(int(dig(previous, "meta", "versionId") or 0) + 1),
        "lastUpdated": at or datetime.now(UTC).isoformat(),
    }
    meta = resource.get("meta")
    return resource | {"meta": meta | stamp if isinstance(meta, dict) else stamp}

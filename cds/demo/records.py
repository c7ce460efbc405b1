"""The mock EHR's resources, in memory."""

import json
import threading
from collections.abc import Iterable
from datetime import UTC, date, datetime, tzinfo
from itertools import count
from uuid import uuid4

from cds.chart.story import MORNING, Json
from cds.demo.elements import address, dig, owner
from cds.demo.patients import demo_stories
from cds.demo.users import practitioners


def demo_resources(today: date, offset: str = "Z") -> list[Json]:
    """Stories are told in UTC. With another `offset`, they happen at the same hours there."""
    told = json.dumps([r for story in demo_stories(today) for r in story.resources])
    return [*practitioners(), *json.loads(told.replace(f'{MORNING}Z"', f'{MORNING}{offset}"'))]


class Records:
    """A stored resource is replaced and never changed, so readers need no lock."""

    def __init__(self, as_of: date | None, zone: tzinfo | None) -> None:
        self._as_of, self._zone = as_of, zone
        self._writing = threading.Lock()
        self._uploads = count(1)
        self.reset()

    def today(self) -> date:
        return self._as_of or datetime.now(UTC).astimezone(self._zone).date()

    def now(self) -> str:
        """The chart's clock, as a FHIR dateTime. It stands still on a day given as `as_of`."""
        if self._as_of:
            return self._as_of.isoformat()
        return datetime.now(UTC).astimezone(self._zone).isoformat(timespec="milliseconds")

    def reset(self) -> None:
        # In the chart's own offset, so that the service counts the same days as the mock EHR.
        offset = datetime.now(UTC).astimezone(self._zone).isoformat()[-6:]
        fresh = {address(r): _stamped(r, None) for r in demo_resources(self.today(), offset)}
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

    def upload_prefix(self) -> str:
        """A start for ids that no earlier upload has had."""
        return f"upload{next(self._uploads)}-"

    def put(self, *resources: Json) -> list[Json]:
        """Stores all of them at once, and returns them as stored."""
        with self._writing:
            stored = {address(r): _stamped(r, self.get(address(r))) for r in resources}
            self._held = self._held | stored
        return list(stored.values())

    def create(self, resource: Json) -> Json:
        return self.put(resource | {"id": str(uuid4())})[0]


def _stamped(resource: Json, previous: Json | None) -> Json:
    stamp = {
        "versionId": str(int(dig(previous, "meta", "versionId") or 0) + 1),
        "lastUpdated": datetime.now(UTC).isoformat(),
    }
    meta = resource.get("meta")
    return resource | {"meta": meta | stamp if isinstance(meta, dict) else stamp}

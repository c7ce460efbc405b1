"""The mock EHR's laboratory, which adds results to a chart and tells the service of them."""

import json
import logging
from collections.abc import Iterable, Mapping
from uuid import uuid4

from cds.core.amounts import parse_typed
from cds.core.errors import UserError
from cds.demo.order_entry import typed_day
from cds.demo.resource_store import ResourceStore
from cds.fhir.http import Budget, Connection, FetchError
from cds.fhir.stories import LOINC, Json, Story, quantity
from cds.models.model import Model
from cds.settings import DEFAULT_EHR
from cds.terminology.index import INPUT_SYSTEM, PATIENT, Concept

log = logging.getLogger(__name__)


class Laboratory:
    """Adds results to a chart, and tells the service of each as a FHIR Subscription would."""

    def __init__(
        self, models: Iterable[Model], resources: ResourceStore, base: str, secret: str
    ) -> None:
        self._resources, self._service, self._secret = resources, Connection(base), secret
        used = (model.concept(name) for model in models for name in model.all_concepts - {PATIENT})
        self.tests = {
            concept.id: concept
            for concept in sorted(used, key=lambda concept: concept.entry.title.lower())
            if concept.entry.kind == "quantity" and not concept.entry.about_donor
        }

    def report(self, patient_id: str, form: Mapping[str, str]) -> Concept:
        """Stores the result that the form describes, and returns which test it is of."""
        test = self.tests.get(form.get("test", ""))
        if test is None:
            raise UserError("choose a test")
        self.file(self.result(patient_id, test, form) | {"id": str(uuid4())})
        return test

    def result(self, patient_id: str, test: Concept, form: Mapping[str, str]) -> Json:
        unit = test.entry.unit or ""
        fields: Json = {"valueQuantity": _quantity(form.get("value", ""), unit, "the value")}
        if limit := form.get("upper_limit", "").strip():
            fields["referenceRange"] = [{"high": _quantity(limit, unit, "the upper limit")}]
        loinc_codes = ((system, code) for system, code in test.codes if system == LOINC)
        code = next(loinc_codes, (INPUT_SYSTEM, test.id))
        story = Story(patient_id, self._resources.today())
        return story.result(code, self._collected(form.get("day", "")), None, **fields)

    def file(self, *resources: Json) -> None:
        self._notify_service(self._resources.put(*resources)[0])

    def _collected(self, text: str) -> str:
        """A result from today gets the present time, so that it is the day's latest."""
        day, today = typed_day(text), self._resources.today()
        if day > today:
            raise UserError("the date is in the future")
        return self._resources.now() if day == today else day.isoformat()

    def _notify_service(self, result: Json) -> None:
        url = f"{self._service.base}/notifications/{DEFAULT_EHR}"
        headers = {"Authorization": f"Bearer {self._secret}"}
        try:
            self._service.send("POST", url, headers, Budget(5), json.dumps(result).encode())
        except FetchError as error:
            log.warning("a notification was lost, so the watcher's next poll must do: %s", error)


def _quantity(text: str, unit: str, what: str) -> Json:
    amount = parse_typed(text)
    if amount is None or amount.numbers[0] < 0:
        raise UserError(f"write {what} as a number, such as 3.5 or <10, with no commas or unit")
    value = quantity(amount.numbers[0], unit)
    return value | {"comparator": amount.comparator} if amount.comparator else value

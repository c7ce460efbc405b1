"""The mock EHR's laboratory, which adds results to a chart and tells the service of them."""

import json
import logging
from collections.abc import Iterable, Mapping
from datetime import date
from uuid import uuid4

from cds.chart.dates import parse_when
from cds.core.amounts import parse_typed
from cds.core.errors import UserError
from cds.demo.chart_view import is_in_error, time_of
from cds.demo.resource_store import AlreadyDone, ResourceStore, dig, owner
from cds.fhir.http import Budget, Connection, FetchError
from cds.fhir.stories import LOINC, Json, Story, quantity
from cds.models.model import Model
from cds.models.phrases import amount_text, inline, written_unit
from cds.settings import DEFAULT_EHR
from cds.terminology.index import INPUT_SYSTEM, PATIENT, Concept
from cds.web.smart_app.field_units import FieldUnits

log = logging.getLogger(__name__)

_REPORTED = ("valueQuantity", "referenceRange")


class UnusualResult(UserError):
    """A possible value that looks like one in another unit. It is filed once it is confirmed."""


def typed_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise UserError("write the date as YYYY-MM-DD") from None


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

    def report(self, patient_id: str, form: Mapping[str, str]) -> Json:
        """Stores the result that the form describes, and returns it.

        Raises AlreadyDone if it only repeats the test's latest result of that day. A value that
        returns after another one is news.
        """
        test = self.tests.get(form.get("test", ""))
        if test is None:
            raise UserError("choose a test")
        result = self.result(patient_id, test, form)
        hint = _if_in_another_unit(test, result["valueQuantity"]["value"])
        if hint and form.get("sure") != f"{test.id} {form['value']}":
            raise UnusualResult(f"{amount_text(form['value'], test.entry.unit)} is unusual{hint}")
        with self._resources.changing:
            earlier = self.same_day_results(result)
            if earlier and all(earlier[-1].get(name) == result.get(name) for name in _REPORTED):
                raise AlreadyDone(f"that result for {inline(test.entry.title)} is in the record")
            self.file(result)
        return result

    def result(self, patient_id: str, test: Concept, form: Mapping[str, str]) -> Json:
        value = _quantity(test, form.get("value", ""), inline(test.entry.title))
        fields: Json = {"id": str(uuid4()), "valueQuantity": value}
        if limit := form.get("upper_limit", "").strip():
            fields["referenceRange"] = [{"high": _quantity(test, limit, "the upper limit")}]
        loinc_codes = ((system, code) for system, code in test.codes if system == LOINC)
        code = next(loinc_codes, (INPUT_SYSTEM, test.id))
        collected = self._collected(patient_id, form.get("day", ""))
        return Story(patient_id, self._resources.today()).result(code, collected, None, **fields)

    def same_day_results(self, result: Json) -> list[Json]:
        """The patient's own results of the same test and day that stand, in the order of filing."""
        calendar = self._resources.calendar()

        def key(resource: Json) -> tuple[object, ...]:
            when, code = time_of(resource), dig(resource, "code", "coding", "code")
            return resource.get("focus"), code, when and calendar.days(when)

        wanted = key(result)
        record = self._resources.of_patient(str(owner(result)).removeprefix("Patient/"))
        results = (r for r in record if r["resourceType"] == "Observation" and not is_in_error(r))
        return [found for found in results if key(found) == wanted]

    def file(self, *resources: Json) -> None:
        """Stores changes to one patient's record, and tells the service."""
        self._notify_service(self._resources.put(*resources)[0])

    def _collected(self, patient_id: str, text: str) -> str:
        """A result from today gets the present time, so that it is the day's latest."""
        day, today = typed_day(text), self._resources.today()
        if day > today:
            raise UserError("the date is in the future")
        patient, calendar = self._resources.get(f"Patient/{patient_id}"), self._resources.calendar()
        born, died = (parse_when(str(dig(patient, n))) for n in ("birthDate", "deceasedDateTime"))
        if born and day.toordinal() < calendar.days(born)[0]:
            raise UserError("the date is before the patient was born")
        if died and day.toordinal() > calendar.days(died)[1]:
            raise UserError("the date is after the patient died")
        return self._resources.now() if day == today else day.isoformat()

    def _notify_service(self, result: Json) -> None:
        url = f"{self._service.base}/notifications/{DEFAULT_EHR}"
        headers = {"Authorization": f"Bearer {self._secret}"}
        try:
            self._service.send("POST", url, headers, Budget(5), json.dumps(result).encode())
        except FetchError as error:
            log.warning("a notification was lost, so the watcher's next poll must do: %s", error)


def _quantity(test: Concept, text: str, what: str) -> Json:
    """Reads a number in the test's own unit. It refuses what the app's forms would."""
    amount, units, unit = parse_typed(text), FieldUnits(test, None), test.entry.unit or ""
    if amount is None:
        raise UserError(f"write {what} as a number, such as 3.5, with no commas or unit")
    (number,), sign = amount.numbers, amount.comparator
    if not units.is_plausible(number, unit, sign):
        typed, possible = amount_text(text.strip(), unit), units.plausible_in(unit)
        hint = _if_in_another_unit(test, number)
        raise UserError(f"{what} cannot be {typed}. Possible values are {possible}{hint}")
    return quantity(number, unit) | ({"comparator": sign} if sign else {})


def _if_in_another_unit(test: Concept, number: float) -> str:
    """A further sentence, for a number that is usual only in another unit."""
    units, own = FieldUnits(test, None), test.entry.unit
    other = units.better_unit(number, own)
    if other is None:
        return ""
    converted = units.text_in(own, number * units.offered[other])
    return f". If yours is in {written_unit(other)}, it is {converted}"

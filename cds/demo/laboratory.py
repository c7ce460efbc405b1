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
from cds.demo.record_words import unit_text
from cds.demo.resource_store import AlreadyDone, ResourceStore, dig, owner
from cds.fhir.http import Budget, Connection, FetchError
from cds.fhir.stories import LOINC, Json, Story, quantity
from cds.models.model import Model
from cds.models.phrases import inline, number_text, with_unit
from cds.settings import DEFAULT_EHR
from cds.terminology.index import INPUT_SYSTEM, PATIENT, Concept

log = logging.getLogger(__name__)

_REPORTED = ("valueQuantity", "referenceRange")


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
        with self._resources.changing:
            earlier = self.same_day_results(result)
            if earlier and all(earlier[-1].get(name) == result.get(name) for name in _REPORTED):
                raise AlreadyDone(f"that result for {inline(test.entry.title)} is in the record")
            self.file(result)
        return result

    def result(self, patient_id: str, test: Concept, form: Mapping[str, str]) -> Json:
        fields: Json = {"id": str(uuid4()), "valueQuantity": _value(test, form.get("value", ""))}
        if limit := form.get("upper_limit", "").strip():
            fields["referenceRange"] = [{"high": _upper_limit(test, limit)}]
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


def typed_day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise UserError("write the date as YYYY-MM-DD") from None


def _value(test: Concept, text: str) -> Json:
    """A bound such as `<10` is possible if any number within it is."""
    amount, title = parse_typed(text), inline(test.entry.title)
    if amount is None:
        raise UserError(f"write {title} as a number, such as 3.5 or <10, with no commas or unit")
    assert test.entry.plausible
    (number,), (low, high), sign = amount.numbers, test.entry.plausible, amount.comparator
    is_too_low = number < low and not sign.startswith(">")
    is_too_high = number > high and not sign.startswith("<")
    if number < 0 or is_too_low or is_too_high or (number, sign) == (0, "<"):
        raise UserError(f"{title} cannot be {_in_unit(test, text)}. {_possible(test)}")
    value = quantity(number, test.entry.unit or "")
    return value | {"comparator": sign} if sign else value


def _upper_limit(test: Concept, text: str) -> Json:
    amount = parse_typed(text)
    if amount is None or amount.comparator:
        raise UserError("write the upper limit as a number, such as 250, with no commas or unit")
    assert test.entry.plausible
    (number,), (low, high) = amount.numbers, test.entry.plausible
    if number <= 0 or not low <= number <= high:
        raise UserError(f"the upper limit cannot be {_in_unit(test, text)}. {_possible(test)}")
    return quantity(number, test.entry.unit or "")


def _possible(test: Concept) -> str:
    assert test.entry.plausible
    low, high = map(number_text, test.entry.plausible)
    return f"Possible values are {_in_unit(test, f'{low} to {high}')}"


def _in_unit(test: Concept, text: str) -> str:
    return with_unit(text.strip(), test) if unit_text(test.entry.unit or "") else text.strip()

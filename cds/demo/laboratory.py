"""The results that can be added on the chart page, and the Observations that they become."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import date

from cds.chart.story import LOINC, Json, Story, quantity
from cds.core.errors import UserError
from cds.demo.records import Records
from cds.models.model import Model
from cds.terminology.index import INPUT_SYSTEM, PATIENT, Concept

_NUMBER = re.compile(r"(<=|>=|<|>)?\s*([0-9]{1,12}(?:\.[0-9]{1,12})?|\.[0-9]{1,12})")


class Laboratory:
    def __init__(
        self, models: Iterable[Model], records: Records, announce: Callable[[Json], None]
    ) -> None:
        self._records, self._announce = records, announce
        used = (m.concept(name) for m in models for name in m.all_concepts - {PATIENT})
        self.tests = {
            concept.id: concept
            for concept in sorted(used, key=lambda concept: concept.entry.title.lower())
            if concept.entry.kind == "quantity" and not concept.entry.about_donor
        }

    def report(self, patient_id: str, form: Mapping[str, str]) -> Concept:
        """Files the result that the form describes, and returns its test."""
        test = self.tests.get(form.get("test", ""))
        if test is None:
            raise UserError("choose a test")
        unit = test.entry.unit or ""
        fields: Json = {"valueQuantity": _amount(form.get("value", ""), unit, "the value")}
        if limit := form.get("upper_limit", "").strip():
            fields["referenceRange"] = [{"high": _amount(limit, unit, "the upper limit")}]
        code = next((code for code in test.codes if code[0] == LOINC), (INPUT_SYSTEM, test.id))
        story = Story(patient_id, self._records.today())
        result = story.result(code, self._when(form.get("day", "")), None, **fields)
        self._records.create(result)
        self._announce(result)
        return test

    def _when(self, text: str) -> str:
        try:
            day = date.fromisoformat(text)
        except ValueError:
            raise UserError("write the date as YYYY-MM-DD") from None
        if day > self._records.today():
            raise UserError("the date is in the future")
        return self._records.now() if day == self._records.today() else day.isoformat()


def _amount(text: str, unit: str, what: str) -> Json:
    found = _NUMBER.fullmatch(text.strip())
    if found is None:
        raise UserError(f"write {what} as a number, such as 3.5 or <10, with no commas or unit")
    amount = quantity(float(found[2]), unit)
    return amount | {"comparator": found[1]} if found[1] else amount

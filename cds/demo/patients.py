"""The demo's invented people as FHIR resources. `patients.toml` describes them, and its keys."""

import json
from datetime import date, timedelta
from pathlib import Path
from typing import Any, Literal, Self
from uuid import NAMESPACE_URL, uuid5

from pydantic import ConfigDict, ValidationError, model_validator

from cds.core.errors import UserError
from cds.core.toml_files import Strict, explain, read_toml
from cds.demo.resource_store import address
from cds.fhir.stories import MORNING, Code, Json, Story, coded

ROLE_SYSTEM = "http://terminology.hl7.org/CodeSystem/practitioner-role"
_NAMING_FIELDS = {"note": "type", "medication": "medicationCodeableConcept"}


class _DemoTable(Strict):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


class _RecordLine(_DemoTable):
    """One resource in a patient's record."""

    day: int
    kind: Literal[
        "condition", "procedure", "medication", "stay", "result", "input", "report", "note",
        "relative",
    ]  # fmt: skip
    name: str = ""
    title: str | None = None
    value: bool | int | float | str | None = None
    value_day: int | None = None
    text: str | None = None
    coded: str | None = None
    unit: str | None = None
    id: str | None = None
    focus: str | None = None
    fhir: Json = {}

    def code_names(self) -> list[str]:
        """Returns the names that this line takes from the file's `codes`."""
        is_uncoded = self.kind in ("report", "note") and not self.name
        names = [] if is_uncoded or self.kind in ("stay", "input") else [self.name]
        return [*names, self.coded] if self.coded else names

    def add_to(self, story: Story) -> None:
        resource = self._add(story)
        if self.title:
            named = _NAMING_FIELDS.get(self.kind, "code")
            resource[named] = resource.get(named, {}) | {"text": self.title}

    def _add(self, story: Story) -> Json:
        value, changes = self._value(story), self._changes(story)
        match self.kind:
            case "stay":
                return story.stay(self.day, **changes)
            case "result":
                return story.result(CODES[self.name], self.day, value, self.unit, **changes)
            case "input":
                return story.state(self.name, self.day, value, self.unit, **changes)
            case "report" | "note":
                write = story.report if self.kind == "report" else story.note
                return write(CODES.get(self.name), self.day, str(self.value), **changes)
            case "relative":
                return story.relative(CODES[self.name], **changes)
        add = {
            "condition": story.condition,
            "procedure": story.procedure,
            "medication": story.given,
        }
        return add[self.kind](CODES[self.name], self.day, **changes)

    def _value(self, story: Story) -> object:
        if self.value_day is not None:
            return story.date(self.value_day)
        return CODES[self.coded] if self.coded else self.value

    def _changes(self, story: Story) -> Json:
        """An `id` gains the patient's as a prefix, so that two patients may use the same one."""
        changes: Json = {"valueString": self.text} if self.text else {}
        if self.id:
            changes["id"] = f"{story.id}-{self.id}"
        if self.focus:
            changes["focus"] = [{"reference": f"RelatedPerson/{story.id}-{self.focus}"}]
        return changes | self.fhir


class LateResult(_DemoTable):
    """A result that arrives a few seconds after the demo starts, or is reset."""

    test: str
    value: float


class DemoPatient(_DemoTable):
    about: str
    today_is_day: int
    age: int
    gender: str
    record: list[_RecordLine]
    late_result: LateResult | None = None

    def story(self, patient_id: str, today: date) -> Story:
        """Returns this patient's resources under the given id, dated relative to `today`."""
        story = Story(patient_id, today - timedelta(self.today_is_day), self.age, self.gender)
        for line in self.record:
            line.add_to(story)
        return story


class _DemoFile(_DemoTable):
    users: dict[str, str]
    roles: dict[str, str] = {}
    chart_names: dict[str, str] = {}
    codes: dict[str, dict[str, str]]
    patients: dict[str, DemoPatient]

    @model_validator(mode="after")
    def _codes_are_listed(self) -> Self:
        listed = {name for codes in self.codes.values() for name in codes}
        for patient_id, patient in self.patients.items():
            used = {name for line in patient.record for name in line.code_names()}
            if unknown := sorted(used - listed):
                raise ValueError(f"patients.{patient_id}: '{unknown[0]}' is not under [codes]")
        return self


def read_demo_file(path: Path) -> _DemoFile:
    try:
        return _DemoFile.model_validate(read_toml(path))
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from error


_FILE = read_demo_file(Path(__file__).with_suffix(".toml"))
PATIENTS = _FILE.patients
USERS = _FILE.users
ROLES = _FILE.roles
FIRST_USER = next(iter(USERS))
CODES: dict[str, Code] = {
    name: (system, code) for system, codes in _FILE.codes.items() for name, code in codes.items()
}
CHART_NAMES = {CODES[name]: words for name, words in _FILE.chart_names.items()}


def practitioners() -> list[Json]:
    """SMART's launcher shows only `given` and `family`, so `text` alone would leave blanks."""
    return [
        {
            "resourceType": "Practitioner",
            "id": user,
            "name": [{"text": role, "given": [role], "family": "Demo"}],
        }
        for user, role in USERS.items()
    ]


def practitioner_roles() -> list[Json]:
    return [
        {
            "resourceType": "PractitionerRole",
            "id": user,
            "practitioner": {"reference": f"Practitioner/{user}"},
            "code": [coded((ROLE_SYSTEM, role))],
        }
        for user, role in ROLES.items()
    ]


def demo_resources(today: date, utc_offset: str = "Z") -> list[Json]:
    """Returns the users and every patient's record. Everything happens at 09:00 in `utc_offset`."""
    stories = [patient.story(name, today) for name, patient in PATIENTS.items()]
    in_utc = json.dumps([resource for story in stories for resource in story.resources])
    local = in_utc.replace(f'{MORNING}Z"', f'{MORNING}{utc_offset}"')
    return [*practitioners(), *practitioner_roles(), *json.loads(local)]


def transaction(today: date) -> Json:
    """Returns the demo's resources as a transaction Bundle that any server can load.

    Some servers refuse ids that a client has chosen. So the resources have none, and refer to each
    other by `urn:uuid:` addresses.
    """

    def urn(reference: str) -> str:
        return uuid5(NAMESPACE_URL, f"urn:riskhooks:demo:{today}:{reference}").urn

    def with_urns(element: dict[str, Any]) -> dict[str, Any]:
        if str(element.get("url")).startswith("Binary/"):
            return element | {"url": urn(element["url"])}
        is_reference = isinstance(element.get("reference"), str)
        return element | {"reference": urn(element["reference"])} if is_reference else element

    entries = []
    for resource in json.loads(json.dumps(demo_resources(today)), object_hook=with_urns):
        created = {name: value for name, value in resource.items() if name != "id"}
        request = {"method": "POST", "url": resource["resourceType"]}
        entries.append({"fullUrl": urn(address(resource)), "resource": created, "request": request})
    return {"resourceType": "Bundle", "type": "transaction", "entry": entries}

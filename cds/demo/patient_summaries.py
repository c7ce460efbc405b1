"""Who a patient is, as the mock EHR's lists and banner say it."""

from typing import NamedTuple

import msgspec

from cds.chart.dates import Calendar, parse_when
from cds.demo.patients import PATIENTS
from cds.demo.record_words import day_text, joined
from cds.fhir.stories import Json
from cds.models.phrases import capitalised
from cds.web.smart_app.banner import NamedPatient

UPLOADED = "Uploaded"


class PatientSummary(NamedTuple):
    id: str
    name: str
    details: list[str]
    about: str
    """What a demo patient is there to show. It is empty for an uploaded one."""
    death: str
    """`Died 5 May 2026` or, with no date, `Died`. It is empty for the living."""


def named_person(person: Json) -> NamedPatient:
    """Reads a Patient or a relative as the app's banner does, so that the two agree."""
    try:
        return msgspec.convert(person, NamedPatient)
    except msgspec.ValidationError:
        return NamedPatient(str(person["id"]))


def summarise(patient: Json, calendar: Calendar) -> PatientSummary:
    person, death = named_person(patient), _death(patient, calendar)
    number = person.record_number()
    details = [*person.details(), *([f"MRN {number}"] if number else [])]
    about = PATIENTS[person.id].about if person.id in PATIENTS else ""
    return PatientSummary(person.id, person.full_name() or person.id, details, about, death)


def _death(patient: Json, calendar: Calendar) -> str:
    day = patient.get("deceasedDateTime")
    if day and calendar.has_come(parse_when(str(day))):
        return f"Died {day_text(day, calendar)}"
    return "Died" if patient.get("deceasedBoolean") is True else ""


def patients_by_topic(patients: list[Json], calendar: Calendar) -> dict[str, list[PatientSummary]]:
    """Groups patients under headings: uploaded ones first, and then the demo's by topic."""
    groups: dict[str, list[PatientSummary]] = {UPLOADED: []}
    for patient in (summarise(resource, calendar) for resource in patients):
        if patient.about:
            topic, _, shows = patient.about.rpartition(": ")
            heading, about = topic or "Other", capitalised(shows)
        else:
            heading, about = UPLOADED, joined(*patient.details, patient.death, by=" · ")
        groups.setdefault(heading, []).append(patient._replace(about=about))
    return {heading: people for heading, people in groups.items() if people}

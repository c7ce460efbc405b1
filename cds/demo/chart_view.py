"""Sorts a patient's record into the sections and rows of a chart."""

from itertools import filterfalse
from typing import NamedTuple

from cds.chart.dates import Calendar, Days, When, parse_when, readable
from cds.demo.patient_summaries import named_person
from cds.demo.record_words import RecordWords, attached_text, day_text, joined, status_words
from cds.demo.resource_store import IN_ERROR, WITHDRAWABLE, address, dig, each, owner
from cds.fhir.stories import Json
from cds.models.phrases import capitalised, inline
from cds.terminology.index import Terminology

_RESULTS, _DETAILS, _WITHDRAWN = "Results", "Clinical details", "Entered in error"
_SECTIONS = {
    "Condition": "Problems",
    "ServiceRequest": "Orders",
    "MedicationRequest": "Orders",
    "Procedure": "Procedures and stays",
    "Encounter": "Procedures and stays",
    "MedicationAdministration": "Medication given",
    "DiagnosticReport": "Reports and notes",
    "DocumentReference": "Reports and notes",
    "Observation": _RESULTS,
}
_OPEN = list(dict.fromkeys(_SECTIONS.values()))
_ONE_BY_ONE = {*_OPEN, _WITHDRAWN} - {_RESULTS}
_MOST_ROWS = 200
# In the order in which the service prefers them.
_DATES = [
    path.split(".")
    for path in (
        "effectiveDateTime", "effectiveInstant", "effectivePeriod.start", "effectivePeriod.end",
        "effectiveTiming.event", "performedDateTime", "performedPeriod.start", "onsetDateTime",
        "onsetPeriod.start", "recordedDate", "authoredOn", "period.start", "issued", "date",
    )
]  # fmt: skip


class RecordRow(NamedTuple):
    day: str
    """As it is shown. It is empty if the record gives none."""
    name: str
    value: str
    address: str
    can_be_withdrawn: bool


class RecordSection(NamedTuple):
    title: str
    rows: list[RecordRow]
    total: int
    """How many there are in the record. Only the newest have rows."""
    is_by_day: bool
    """Whether its rows are gathered under their days, as a laboratory lists results."""
    is_open: bool


def time_of(resource: Json) -> When | None:
    times = (dig(resource, *path) for path in _DATES if path[0] in resource)
    return parse_when(str(next(filter(None, times), "")))


def is_in_error(resource: Json) -> bool:
    verification = dig(resource, "verificationStatus", "coding", "code")
    return IN_ERROR in (resource.get("status"), verification)


class ChartView:
    def __init__(self, terminology: Terminology) -> None:
        self.words = RecordWords(terminology)

    def sections(self, resources: list[Json], calendar: Calendar) -> list[RecordSection]:
        """Returns each relative's section and the others that have rows, the newest row first.

        `resources` are the record, and whatever it refers to.
        """
        by_address = {address(resource): resource for resource in resources}
        relatives = self._relatives(resources)
        listed = [r for r in resources if r["resourceType"] in _SECTIONS]
        listed.sort(key=lambda r: str(dig(r, "meta", "lastUpdated")), reverse=True)
        listed.sort(key=lambda r: _newest_first(r, calendar))
        groups: dict[str, list[Json]] = {t: [] for t in (*_OPEN, _DETAILS, *relatives.values())}
        withdrawn = list(filter(is_in_error, listed))
        for resource in filterfalse(is_in_error, listed):
            person = _other_person(resource, relatives, by_address)
            groups.setdefault(person or self._section_of(resource), []).append(resource)

        def row(resource: Json) -> RecordRow:
            plain = self._row(resource, calendar, by_address)
            whose = _other_person(resource, relatives, by_address) if is_in_error(resource) else ""
            return plain._replace(name=joined(whose, plain.name, by=": "))

        return [
            RecordSection(
                title,
                [row(resource) for resource in own[:_MOST_ROWS]],
                total=len(own),
                is_by_day=title not in _ONE_BY_ONE,
                is_open=title in _OPEN,
            )
            for title, own in (groups | {_WITHDRAWN: withdrawn}).items()
            if own or title in relatives.values()
        ]

    def _row(self, resource: Json, calendar: Calendar, by_address: dict[str, Json]) -> RecordRow:
        when, is_withdrawn = time_of(resource), is_in_error(resource)
        state = joined(status_words(resource), planned_days(resource, calendar), by=", ")
        value = joined(
            self.words.value(resource, calendar) or attached_text(resource, by_address),
            "" if is_withdrawn else capitalised(state),
            dig(resource, "location", "location", "display"),
            by=" · ",
        )
        return RecordRow(
            readable(calendar.label(when)) if when else "",
            self.words.name(resource, by_address),
            value,
            address(resource),
            can_be_withdrawn=resource["resourceType"] in WITHDRAWABLE and not is_withdrawn,
        )

    def _section_of(self, resource: Json) -> str:
        stated = self.words.own_input(resource)
        is_detail = stated is not None and stated.entry.kind != "quantity"
        return _DETAILS if is_detail else _SECTIONS[resource["resourceType"]]

    def _relatives(self, resources: list[Json]) -> dict[str, str]:
        """What to call each relative, by address. Those with no name are numbered."""
        relatives = (r for r in resources if r["resourceType"] == "RelatedPerson")
        called = {}
        for number, relative in enumerate(relatives, start=1):
            name = named_person(relative).full_name() or f"Relative {number}"
            relation = self.words.concept(dig(relative, "relationship"))
            called[address(relative)] = f"{name} ({inline(relation)})" if relation else name
        return called


def _other_person(result: Json, relatives: dict[str, str], by_address: dict[str, Json]) -> str:
    """Who a result is about, if that is not the patient."""
    for focus in each(result, "focus"):
        reference = str(focus.get("reference") or "")
        if reference in relatives:
            return relatives[reference]
        is_person = not reference or reference.startswith(("RelatedPerson", "Patient", "#"))
        if is_person and reference != owner(result):
            person = by_address.get(reference)
            name = named_person(person).full_name() if person else focus.get("display")
            return f"{name} (not the patient)" if name else "Someone other than the patient"
    return ""


def planned_days(order: Json, calendar: Calendar) -> str:
    """When an order is to be carried out, if it says."""
    period = dig(order, "occurrencePeriod")
    times = (dig(order, "occurrenceDateTime"), dig(period, "start"), dig(period, "end"))
    days = dict.fromkeys(day_text(time, calendar) for time in times if time)
    return f"planned for {' to '.join(days)}" if days else ""


def _newest_first(resource: Json, calendar: Calendar) -> tuple[int, float]:
    when = time_of(resource)
    if when is None:
        return 0, 0
    return -calendar.days(when)[0], 0 if isinstance(when, Days) else -when.timestamp()

"""Where a patient is now, by the Encounter that is under way."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from msgspec import Raw, Struct
from msgspec.json import Decoder

from cds.chart import resources as fhir
from cds.chart.bundles import decoded
from cds.chart.chart import Chart
from cds.chart.dates import Calendar, parse_when, readable
from cds.chart.openmrs import is_contact
from cds.chart.readers import encounter_codings, plain_status
from cds.chart.resource_types import code_table
from cds.fhir.client import Client
from cds.fhir.http import FetchError
from cds.models.phrases import quote

UNREAD = "Location could not be read"
_UNDER_WAY = ("arrived", "triaged", "in-progress", "onleave")
_MOST_PLACES = 4
_INPATIENT = "inpatient"
_OLD_AFTER_DAYS = 90


class _Place(fhir.Element):
    location: fhir.Reference | None = None
    status: str | None = None
    period: fhir.Period | None = None


class _PlacedEncounter(fhir.Encounter, tag="Encounter"):
    """No model reads a location, so the chart's own Encounters have none."""

    location: tuple[_Place, ...] = ()


class _Found(Struct):
    resource: Raw = fhir.ABSENT


class _Searchset(Struct):
    entry: list[_Found] | None = None


class _AnyResource(fhir.Element):
    resource_type: str


class _Location(Struct):
    name: str = ""


_searchset, _encounter = Decoder(_Searchset).decode, Decoder(_PlacedEncounter).decode
_any_resource, _location = Decoder(_AnyResource).decode, Decoder(_Location).decode


def location_name(client: Client, address: str) -> str:
    """Reads a Location, for a reference that does not give its name."""
    try:
        found = decoded(_location, client.read_whole(*address.split("/", 1)))
    except FetchError:
        return UNREAD
    return found.name if found and found.name else UNREAD


def whereabouts(
    searchsets: Iterable[bytes], chart: Chart, calendar: Calendar, name_of: Callable[[str], str]
) -> str:
    """Words the location, such as `7 West, Bed 3`. `name_of` is given a Location's address."""
    own = {f"Patient/{patient}" for patient in chart.person.ids}
    found = list(_encounters(searchsets))
    theirs = (e for e in found if e and chart.address_of(e.subject) in own)
    current = [encounter for encounter in theirs if _is_under_way(encounter, calendar)]
    if not current:
        return UNREAD if None in found else "No current stay or visit"
    classes = code_table(chart.terminology, "Encounter")

    def likelihood(encounter: _PlacedEncounter) -> tuple[bool, bool, bool, str]:
        """A visit to another department may be open too, or a stay that was never closed."""
        is_stay = _INPATIENT in classes.find(encounter_codings(encounter))
        is_recent = not _is_old(encounter, calendar)
        return is_recent, bool(encounter.location), is_stay, _start(encounter)

    latest = max(current, key=likelihood)
    names = []
    for place in _current_places(latest, calendar)[:_MOST_PLACES]:
        address = chart.address_of(place) or ""
        names.append(place.display or (name_of(address) if address.startswith("Location/") else ""))
    where = ", ".join(dict.fromkeys(filter(None, map(quote, names)))) or "No location recorded"
    if _is_old(latest, calendar):
        where += f" (open since {readable(_start(latest)[:10])})"
    return f"{where} (on leave)" if plain_status(latest.status) == "onleave" else where


def _encounters(searchsets: Iterable[bytes]) -> Iterator[_PlacedEncounter | None]:
    """None stands for one that is malformed."""
    for body in searchsets:
        for entry in (decoded(_searchset, body) or _Searchset()).entry or ():
            if decoded(_any_resource, entry.resource) == _AnyResource("Encounter"):
                yield decoded(_encounter, entry.resource)


def _is_under_way(encounter: fhir.Encounter, calendar: Calendar) -> bool:
    """The end of an Encounter in progress is only planned. OpenMRS gives none a status."""
    status, period = plain_status(encounter.status), encounter.period or fhir.Period()
    if status in ("unknown", "") and period.start and not is_contact(encounter):
        return _covers_now(period, calendar)
    return status in _UNDER_WAY and calendar.has_come(parse_when(period.start))


def _current_places(encounter: _PlacedEncounter, calendar: Calendar) -> list[fhir.Reference]:
    """A ward, a room and a bed may each be listed, as may the places that were left."""
    places = [
        place
        for place in encounter.location
        if plain_status(place.status) in ("active", "") and _covers_now(place.period, calendar)
    ]
    active = [place for place in places if plain_status(place.status) == "active"]
    return [place.location for place in active or places if place.location]


def _covers_now(period: fhir.Period | None, calendar: Calendar) -> bool:
    start, end = (parse_when(period.start), parse_when(period.end)) if period else (None, None)
    if isinstance(end, datetime) and isinstance(calendar.as_of, datetime):
        return calendar.has_come(start) and end > calendar.as_of
    return calendar.has_come(start) and not (end and calendar.has_come(end))


def _start(encounter: fhir.Encounter) -> str:
    return ((encounter.period and encounter.period.start) or "").strip()


def _is_old(encounter: fhir.Encounter, calendar: Calendar) -> bool:
    start = parse_when(_start(encounter))
    return start is not None and calendar.today - calendar.days(start)[1] > _OLD_AFTER_DAYS

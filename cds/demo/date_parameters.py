"""The mock FHIR server's searches by the date of a result or a dose.

As https://hl7.org/fhir/R4/search.html#prefix has it, a resource's date is a range, which matches
if any of it is on the wanted side of the search's value. A date with no time is read in UTC.
"""

from datetime import UTC, datetime, timedelta

from werkzeug.datastructures import MultiDict
from werkzeug.exceptions import BadRequest

from cds.demo.resource_store import dig
from cds.fhir.stories import Json

_PARAMETERS = {"Observation": "date", "MedicationAdministration": "effective-time"}
_ALL_TIME = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


def matches_dates(resource: Json, query: MultiDict[str, str]) -> bool:
    name = _PARAMETERS.get(resource["resourceType"])
    if name is None or not (name in query or f"{name}:missing" in query):
        return True
    effective = _effective(resource)
    if any((asked == "true") != (effective is None) for asked in query.getlist(f"{name}:missing")):
        return False
    return all(effective and _meets(effective, condition) for condition in query.getlist(name))


def _meets(effective: tuple[datetime, datetime], condition: str) -> bool:
    (start, end), value = effective, _range(condition[2:])
    if value is None or condition[:2] not in ("gt", "ge", "lt", "le"):
        raise BadRequest("A date takes gt, ge, lt or le, and then a date or time.")
    meets = {"gt": end > value[1], "ge": end >= value[0], "lt": start < value[0]}
    return meets.get(condition[:2], start <= value[1])


def _effective(resource: Json) -> tuple[datetime, datetime] | None:
    if moment := resource.get("effectiveDateTime") or resource.get("effectiveInstant"):
        return _range(moment)
    start, end = (_range(dig(resource, "effectivePeriod", side)) for side in ("start", "end"))
    return ((start or _ALL_TIME)[0], (end or _ALL_TIME)[1]) if start or end else None


def _range(text: object) -> tuple[datetime, datetime] | None:
    """The first and last moment of a year, month, day or time. None if it is none of those."""
    if not isinstance(text, str):
        return None
    try:
        start = datetime.fromisoformat(text + "0000-01-01"[len(text) :])
        start = start.replace(tzinfo=start.tzinfo or UTC)
        if len(text) > len("YYYY-MM-DD"):
            return start, start
        if len(text) == len("YYYY"):
            last = start.replace(month=12, day=31)
        elif len(text) == len("YYYY-MM"):
            last = (start + timedelta(days=31)).replace(day=1) - timedelta(days=1)
        else:
            last = start
    except (ValueError, OverflowError):
        return None
    return start, last.replace(hour=23, minute=59, second=59)

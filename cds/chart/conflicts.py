"""Makes one fact of a resource's copies when nothing shows which of them is the latest."""

from collections.abc import Sequence

from msgspec.structs import replace

from cds.chart import resources as fhir
from cds.chart.items import Disputed, Event, Item, Result
from cds.chart.results import as_recorded
from cds.chart.times import spanning

CONFLICT = "has versions that disagree, and nothing shows which is the latest"


def _meaning(fact: Item) -> object:
    if isinstance(fact, Event):
        return fact.status, fact.when, fact.end, fact.dated_by, fact.schedule, fact.proposed
    return fact.when, fact.person, [as_recorded(part) for part in fact.parts]


def agree(copies: Sequence[Sequence[Item]]) -> bool:
    """`copies` holds what each copy says of one concept."""
    meanings = [list(map(_meaning, facts)) for facts in copies]
    return all(meaning == meanings[0] for meaning in meanings)


def either(copies: Sequence[Item]) -> Item | None:
    """A fact that allows every copy's value and date. None if they differ in more than those."""
    first, when = copies[0], spanning([copy.when for copy in copies])
    if isinstance(first, Result):
        results = [copy for copy in copies if isinstance(copy, Result)]
        if any(result.person != first.person for result in results):
            return None
        versions = tuple(part for result in results for part in result.parts)
        return Disputed(first.resource, first.part, when, first.person, versions=versions)
    events = [replace(copy, when=when) for copy in copies if isinstance(copy, Event)]
    return events[0] if agree([[event] for event in events]) else None


def agreed_patient(copies: Sequence[fhir.Patient]) -> tuple[fhir.Patient, bool]:
    """What all the copies say, and whether they disagree. A disputed death ends no card."""
    names = ("gender", "birth_date", "deceased_boolean", "deceased_date_time")
    disputed = [name for name in names if len({getattr(p, name) or None for p in copies}) > 1]
    return replace(copies[0], **dict.fromkeys(disputed)), bool(disputed)

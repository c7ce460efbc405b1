"""Turns the names, dates and addresses in an assessment into a clinician's words."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date, timedelta
from functools import lru_cache

from cds.chart.dates import readable
from cds.chart.resource_types import RESOURCE_TYPES, TEXT_TYPES
from cds.models.model import Model
from cds.models.phrases import capitalised, inline
from cds.terminology.index import Concept

_RECENT = timedelta(300)  # Within this time, a date needs no year.
_NOUNS = {
    "Condition": "a diagnosis",
    "DiagnosticReport": "a report",
    "DocumentReference": "a note",
    "Encounter": "a visit",
    "Entry": "a clinician's entry",
    "Medication": "a drug",
    "MedicationAdministration": "a dose",
    "MedicationRequest": "a drug order",
    "Observation": "a result",
    "Patient": "a patient record",
    "Practitioner": "a clinician",
    "PractitionerRole": "a clinician",
    "Procedure": "a procedure",
    "RelatedPerson": "a relative",
    "ServiceRequest": "an order",
    "Specimen": "a specimen",
}
_TYPE = "|".join(sorted({*_NOUNS, *RESOURCE_TYPES, *TEXT_TYPES}))
_ID = r"(?:[/#]|\?(?=\w+=))(?:\(no id\)|[^\s,;()]*[^\s,;:().])"
_ADDRESSES = re.compile(
    rf'(?P<quote>"[^"]*")| \((?:(?:{_TYPE}){_ID}(?:, )?)+\)|\b(?P<type>{_TYPE}){_ID}'
)
_ADDRESS = re.compile(rf"\b(?:{_TYPE}){_ID}")
_MAY_HOLD_ONE = re.compile(r"[a-z][/#?]")


def without_addresses(text: str) -> str:
    """Drops `(Observation/7)`, and writes `a result` for one that is part of the sentence.

    What stands in quotation marks is the chart's own text, and is left as it is.
    """

    def in_words(found: re.Match[str]) -> str:
        if not found["type"]:
            return found["quote"] or ""
        noun = _NOUNS.get(found["type"], "a record")
        starts_sentence = text[: found.start()][-2:] in ("", ". ", "? ")
        return capitalised(noun) if starts_sentence else noun

    return _ADDRESSES.sub(in_words, text) if _MAY_HOLD_ONE.search(text) else text


def addresses_in(text: str) -> list[str]:
    """The EHR's records that a sentence names."""
    return [name for name in _ADDRESS.findall(text) if not name.startswith("Entry/")]


def kinds_of(sources: Iterable[str]) -> str:
    """What records these are, without their ids: `a visit, 2 results`. Other text stays."""
    # The space keeps a noun from being taken for the start of a sentence.
    nouns = Counter(without_addresses(f" {source}").strip() for source in sources)
    return ", ".join(
        f"{count} {_plural(noun.split(maxsplit=1)[-1])}" if count > 1 else noun
        for noun, count in nouns.items()
    )


def _plural(noun: str) -> str:
    return re.sub("is$", "e", re.sub("y$", "ie", noun)) + "s"


def stage_phrase(model: Model, stage: str) -> str:
    """`at admission`, or `on days 3-4`."""
    label = model.stages[stage].label
    return f"{'on' if label.startswith('day') else 'at'} {label}"


@lru_cache(maxsize=1024)
def title_of(model: Model, name: str) -> str:
    """What to call an input, or anything else that can be missing: `BUN on days 3-4`."""
    first, _, place = name.partition("@")
    if first == "date":
        return f"Date of {inline(model.label(place))}"
    return f"{model.label(first)} {stage_phrase(model, place)}" if place else model.label(name)


def named(model: Model, name: str) -> str:
    """The same, as it reads inside a sentence."""
    return inline(title_of(model, name))


@lru_cache(maxsize=1024)
def short_date(day: str, as_of: str) -> str:
    """A recent day has no year: `30 Nov`."""
    is_recent = len(day) == len(as_of) and day > (date.fromisoformat(as_of) - _RECENT).isoformat()
    return readable(day).rpartition(" ")[0] if is_recent else readable(day)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def highest_in_life(concept: Concept, high: float) -> float:
    """The top of a range, as it is told. A grade that means death is left off, as ECOG 5 is."""
    answer = concept.entry.answers.get(f"{high:g}")
    return highest_in_life(concept, high - 1) if answer and answer.means_death else high

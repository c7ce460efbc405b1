"""Reads what was typed into a form as entries, or says what is wrong with it."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date
from uuid import NAMESPACE_URL, uuid5

from msgspec.structs import replace

from cds.chart.entries import Entry, Episode
from cds.core.values import tidy
from cds.web.smart_app.fields import Field

_NUMBER = re.compile(r"(<=|>=|<|>)?\s*(-?(?:\d{1,12}(?:\.\d{0,12})?|\.\d{1,12}))", re.ASCII)
_EARLIEST = date(1900, 1, 1)


class _Invalid(Exception):
    """The message is for the clinician."""


@dataclass(slots=True)
class Typed:
    """Both by field name."""

    entries: dict[str, Entry] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Reader:
    form: Mapping[str, str]
    episode: Episode
    today: date
    author: str = ""
    seed: str = ""
    """The same seed and values give the same ids, so that a form sent twice is saved once."""

    def read(self, fields: Iterable[Field]) -> Typed:
        typed = Typed()
        for asked in fields:
            try:
                if text := self.form.get(asked.name, "").strip():
                    typed.entries[asked.name] = self._entry(asked, text)
            except _Invalid as fault:
                typed.errors[asked.name] = str(fault)
        return typed

    def _entry(self, asked: Field, text: str) -> Entry:
        day = self._day(asked).isoformat()
        entry = Entry("", asked.concept.id, text, day, self.episode, self.author, time.time())
        if asked.kind == "date":
            if (stated := _date(text)) > self.today:
                raise _Invalid("The date cannot be in the future.")
            entry = replace(entry, value=stated.isoformat())
        elif asked.kind in ("quantity", "count"):
            entry = self._amount(asked, entry, text)
        elif text not in asked.concept.answers:
            raise _Invalid("Choose one of the listed answers.")
        content = asked.name, entry.value, entry.unit, entry.comparator, entry.upper_limit, day
        return replace(entry, id=str(uuid5(NAMESPACE_URL, repr((self.seed, content)))))

    def _day(self, asked: Field) -> date:
        if asked.window is None:
            day_zero = self.episode.day if asked.kind != "date" else None
            return date.fromordinal(day_zero) if day_zero else self.today
        text = self.form.get(f"{asked.name}.date")
        day = asked.window.usual if text is None else _date(text.strip())
        if not asked.window.holds(day):
            raise _Invalid(f"The model counts only a result dated {asked.window.text}.")
        return day

    def _amount(self, asked: Field, entry: Entry, text: str) -> Entry:
        units = asked.units
        unit = self.form.get(f"{asked.name}.unit", asked.concept.entry.unit) if units else None
        if units and unit not in units:
            raise _Invalid("Choose one of the listed units.")
        factor = units[unit] if unit else 1
        comparator, number = _number(asked, text, factor)
        if asked.kind == "count" and (comparator or not number.is_integer()):
            raise _Invalid("Enter a whole number.")
        limit = None
        if asked.has_limit:
            given = self.form.get(f"{asked.name}.limit", "").strip()
            if not given or given[0] in "<>":
                raise _Invalid("Also enter the laboratory's upper limit, as a plain number.")
            _, limit = _number(asked, given, factor)
        return replace(entry, value=number, unit=unit, comparator=comparator, upper_limit=limit)


def _number(asked: Field, text: str, factor: float) -> tuple[str | None, float]:
    match = _NUMBER.fullmatch(text.replace("≤", "<=").replace("≥", ">="))
    if match is None:
        # `1,500` is one and a half in some countries, so a comma is never interpreted.
        raise _Invalid("Enter a number, with a point for decimals and no commas or unit.")
    comparator, number = match[1], float(match[2])
    low, high = asked.concept.entry.plausible or (0, 0)
    value = tidy(number * factor)
    if not low <= value <= high or (comparator, value) in (("<", low), (">", high)):
        raise _Invalid(f"{text} is outside the plausible range, {asked.plausible}.")
    return comparator, number


def _date(text: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise _Invalid("Enter a complete date.") from None
    if day < _EARLIEST:
        raise _Invalid("Enter a complete date, with all four digits of the year.")
    return day


def as_form(entry: Entry, name: str) -> dict[str, str]:
    """What would be typed into the field `name` to make this entry."""
    form = {name: entry.value if isinstance(entry.value, str) else f"{entry.value:.12g}"}
    form[name] = (entry.comparator or "") + form[name]
    limit = f"{entry.upper_limit:.12g}" if entry.upper_limit else ""
    parts = {"date": entry.refers_to, "unit": entry.unit or "", "limit": limit}
    return form | {f"{name}.{part}": text for part, text in parts.items()}

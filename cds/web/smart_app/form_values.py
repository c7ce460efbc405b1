"""Reads what was typed into a form, or says what is wrong with it.

A field named `ldh` may come with `ldh.unit`, `ldh.limit` and `ldh.date`. A form is stricter than a
table of inputs. Its user is there to put a value right, so a value that the chart would reject is
refused with a message instead.
"""

import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from uuid import NAMESPACE_URL, uuid5

from cds.chart.entries import Entry, Episode
from cds.chart.stated_values import Stated, UnclearLimit, UnclearNumber, read_stated
from cds.core.amounts import parse_typed
from cds.core.values import tidy
from cds.web.smart_app.fields import Field

_EARLIEST = date(1900, 1, 1)
_FURTHEST_PLAN = timedelta(366)
# `1,500` is one and a half in some countries, so a comma is never interpreted.
_NOT_A_NUMBER = "Enter a number, with a point for decimals and no commas or unit."
_NO_LIMIT = "Also enter the laboratory's upper limit, as a plain number."


class _InvalidField(Exception):
    """The message tells the clinician how to correct the field."""


@dataclass(slots=True)
class Typed:
    """What a form held: an entry for each valid field, and a message for each invalid one."""

    entries: dict[str, Entry] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def _read_field(form: Mapping[str, str], asked: Field, today: date) -> Stated:
    """Returns the value of a field that was filled in, or raises `_InvalidField`."""
    text = form[asked.name].strip()
    if asked.kind == "date":
        day = _date(text)
        if day > today and not asked.may_be_planned:
            raise _InvalidField("The date cannot be in the future.")
        if day > today + _FURTHEST_PLAN:
            raise _InvalidField("A planned date must be within a year.")
        return Stated(day.isoformat())
    if asked.kind in ("quantity", "count"):
        return _read_number(form, asked, text)
    stated = read_stated(asked.concept, text, parse_typed)
    if stated.value not in asked.concept.answers:
        raise _InvalidField("Choose one of the listed answers.")
    return stated


def _read_number(form: Mapping[str, str], asked: Field, text: str) -> Stated:
    unit = _chosen_unit(form, asked)
    limit = form.get(f"{asked.name}.limit", "").strip() if asked.has_limit else ""
    try:
        stated = read_stated(asked.concept, text, parse_typed, unit=unit, upper_limit=limit)
    except UnclearLimit:
        raise _InvalidField(_NO_LIMIT) from None
    except UnclearNumber:
        raise _InvalidField(_NOT_A_NUMBER) from None
    if isinstance(stated.value, str):
        raise _InvalidField(_NOT_A_NUMBER)
    _check_plausible(asked, text, stated.value, unit, stated.comparator)
    if asked.kind == "count" and (stated.comparator or not stated.value.is_integer()):
        raise _InvalidField("Enter a whole number.")
    if asked.has_limit:
        if stated.upper_limit is None:
            raise _InvalidField(_NO_LIMIT)
        _check_plausible(asked, limit, stated.upper_limit, unit)
    return stated


def _chosen_unit(form: Mapping[str, str], asked: Field) -> str | None:
    if not asked.units:
        return None
    unit = form.get(f"{asked.name}.unit", asked.concept.entry.unit)
    if unit not in asked.units:
        raise _InvalidField("Choose one of the listed units.")
    return unit


def _check_plausible(
    asked: Field, text: str, number: float, unit: str | None, comparator: str | None = None
) -> None:
    low, high = asked.concept.entry.plausible or (0, 0)
    value = tidy(number * asked.units[unit] if unit else number)
    if not low <= value <= high or (comparator, value) in (("<", low), (">", high)):
        raise _InvalidField(f"{text} is outside the plausible range, {asked.plausible}.")


def _date(text: str) -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise _InvalidField("Enter a complete date.") from None
    if day < _EARLIEST:
        raise _InvalidField("Enter a complete date, with all four digits of the year.")
    return day


@dataclass(frozen=True, slots=True)
class EntryReader:
    """Reads a patient's form as entries, which also have a date, an episode and an author."""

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
                if self.form.get(asked.name, "").strip():
                    typed.entries[asked.name] = self._entry(asked)
            except _InvalidField as error:
                typed.errors[asked.name] = str(error)
        return typed

    def _entry(self, asked: Field) -> Entry:
        day = self._day(asked).isoformat()
        stated = _read_field(self.form, asked, self.today)
        content = asked.name, *stated, day
        return Entry(
            id=str(uuid5(NAMESPACE_URL, repr((self.seed, content)))),
            input=asked.concept.id,
            refers_to=day,
            episode=self.episode,
            author=self.author,
            made=time.time(),
            **stated._asdict(),
        )

    def _day(self, asked: Field) -> date:
        """Returns the day that the value describes. Only a result's is asked for."""
        if asked.window is None:
            day_zero = self.episode.day if asked.kind != "date" else None
            return date.fromordinal(day_zero) if day_zero else self.today
        text = self.form.get(f"{asked.name}.date")
        day = asked.window.usual if text is None else _date(text.strip())
        if not asked.window.holds(day):
            raise _InvalidField(f"The model counts only a result dated {asked.window.text}.")
        return day


def as_form(entry: Entry, name: str) -> dict[str, str]:
    """Returns what would be typed into the field `name` to make this entry."""
    value = entry.value if isinstance(entry.value, str) else f"{entry.value:.12g}"
    if entry.up_to is not None:
        value += f" to {entry.up_to:.12g}"
    return {
        name: (entry.comparator or "") + value,
        f"{name}.date": entry.refers_to,
        f"{name}.unit": entry.unit or "",
        f"{name}.limit": f"{entry.upper_limit:.12g}" if entry.upper_limit else "",
    }

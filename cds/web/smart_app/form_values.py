"""Reads what was typed into a form, or says what is wrong with it.

A field named `ldh` may come with `ldh.date`, and with the parts that `typed_numbers` reads. A form
is stricter than a table of inputs. Its user is there to put a value right, so a value that the
chart would reject, or that contradicts another, is refused with a message instead.
"""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from uuid import NAMESPACE_URL, uuid5

from cds.chart.entries import Entry, Episode
from cds.chart.stated_values import Stated, read_stated
from cds.core.amounts import parse_typed
from cds.models.phrases import inline
from cds.web.smart_app.fields import Field
from cds.web.smart_app.typed_numbers import InvalidField, UnitQuestion, read_number, unit_question

_EARLIEST = date(1900, 1, 1)
_FURTHEST_PLAN = timedelta(366)


@dataclass(slots=True)
class Typed:
    """What a form held: an entry for each valid field, and a message for each invalid one."""

    entries: dict[str, Entry] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    faulty_parts: dict[str, str] = field(default_factory=dict)
    """For an error that is not in the value itself, the part that has it: `limit` or `date`."""
    questions: dict[str, UnitQuestion] = field(default_factory=dict)
    """The numbers that look like another unit's. Each is an error too, until it is confirmed."""

    def refuse(self, name: str, message: str) -> None:
        self.entries.pop(name, None)
        self.errors[name] = message


def _read_field(form: Mapping[str, str], asked: Field, today: date) -> Stated:
    """Returns the value of a field that was filled in, or raises `InvalidField`."""
    text = form[asked.name].strip()
    if asked.kind == "date":
        day = _date(text)
        if day > today and not asked.may_be_planned:
            raise InvalidField("The date cannot be in the future.")
        if day > today + _FURTHEST_PLAN:
            raise InvalidField("A planned date must be within a year.")
        return Stated(day.isoformat())
    if asked.kind in ("quantity", "count"):
        stated = read_number(form, asked)
    else:
        stated = read_stated(asked.concept, text, parse_typed)
        if stated.value not in (["no"] if asked.in_place_of else asked.concept.answers):
            raise InvalidField("Choose one of the listed answers.")
    code = stated.value if isinstance(stated.value, str) else f"{stated.value:g}"
    if (answer := asked.concept.entry.answers.get(code)) and answer.means_death:
        title = asked.concept.answers[code]
        raise InvalidField(f"{title} means that the patient has died. The model is for the living.")
    return stated


def _date(text: str, part: str = "") -> date:
    try:
        day = date.fromisoformat(text)
    except ValueError:
        raise InvalidField("Enter a complete date.", part) from None
    if day < _EARLIEST:
        raise InvalidField("Enter a complete date, with all four digits of the year.", part)
    return day


def _contradictions(fields: dict[str, Field], typed: Typed) -> Iterator[tuple[str, str]]:
    """Yields each typed field that another answer rules out, with the message."""
    for name, asked in fields.items():
        if name in typed.entries and asked.in_place_of in typed.entries:
            yield name, "A test that detected nothing has no number. Remove one of the two."
        follows = asked.source and asked.source.follows
        if not (follows and (leader := fields.get(follows.input))):
            continue
        leading, answer = _answer(leader, typed), _answer(asked, typed)
        implied = follows.values.get(leading or "")
        # A recorded answer that only followed from the leader's will follow the new one.
        is_own = name in typed.entries or not _was_implied(asked, leader)
        at_fault = next((each for each in (name, leader.name) if each in typed.entries), None)
        if leading and implied and answer not in (None, implied) and is_own and at_fault:
            first = f"{leader.label} \u201c{leader.concept.answers[leading]}\u201d"
            second = f"{inline(asked.label)} \u201c{asked.concept.answers[answer or '']}\u201d"
            yield at_fault, f"{first} and {second} cannot both be right. Correct one of them."


def _answer(asked: Field, typed: Typed) -> str | None:
    """The code of the typed answer, or else of the recorded one if that is exact."""
    if asked.name in typed.entries:
        return str(typed.entries[asked.name].value)
    text = asked.recorded and asked.recorded.text
    return next((code for code, title in asked.concept.answers.items() if title == text), None)


def _was_implied(follower: Field, leader: Field) -> bool:
    own, leading = follower.recorded, leader.recorded
    return bool(own and leading and own.derived and own.sources == leading.sources)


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
        typed, by_name = Typed(), {asked.name: asked for asked in fields}
        for name, asked in by_name.items():
            if self.form.get(name, "").strip():
                self._read_into(typed, asked)
        for name, message in list(_contradictions(by_name, typed)):
            typed.refuse(name, message)
        return typed

    def _read_into(self, typed: Typed, asked: Field) -> None:
        try:
            entry = typed.entries[asked.name] = self._entry(asked)
        except InvalidField as error:
            typed.refuse(asked.name, error.message)
            typed.faulty_parts[asked.name] = error.part
            return
        if question := unit_question(self.form, asked, entry.stated):
            typed.questions[asked.name] = question
            if not question.is_confirmed:
                typed.refuse(asked.name, question.message)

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
        text = typed_date(self.form, asked)
        day = asked.window.usual if text is None else _date(text.strip(), "date")
        if not asked.window.holds(day):
            raise InvalidField(f"The model counts only a result dated {asked.window.text}.", "date")
        return day


def typed_date(form: Mapping[str, str], asked: Field) -> str | None:
    """A result's own date, or else the one that it shares with others."""
    names = f"{asked.name}.date", asked.date_name, f"{asked.in_place_of}.date"
    return next((form[name] for name in names if name in form), None)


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

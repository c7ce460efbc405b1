"""What a change to a patient's entries will store, what it will withdraw, and what follows.

Every way of making a change is shown from a `Preview` and saved from one. Nothing here reads a
clock, a store or an EHR.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import msgspec
from msgspec.structs import replace

from cds.assessment.assessment import Assessment
from cds.chart.entries import Entry
from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.terminology.index import DONOR

AssessWith: TypeAlias = Callable[[tuple[Model, ...], tuple[Entry, ...]], AssessedRecord]
"""Assesses the patient's record with these models, and with exactly these entries."""

_INSTANT = 0.001
_NOT_IN_FORCE = "the entry has been corrected or withdrawn since this page was shown."
_SAVED_BEFORE = "this form was saved before, and that entry has since been corrected or withdrawn."


class Wish(NamedTuple):
    """What a user asks for."""

    entries: Sequence[Entry] = ()
    corrects: str = ""
    """The id of an entry that one of `entries` is to replace."""
    withdraws: str = ""


class Consequence(NamedTuple):
    """One model's assessments. Either is None if the record could not be read."""

    model: Model
    before: Assessment | None
    after: Assessment | None


@dataclass(frozen=True)
class Preview:
    saved: Sequence[Entry]
    """All of the patient's entries before the change."""
    stores: list[Entry]
    withdraws: list[Entry]
    standing: dict[str, Entry]
    """By the id of each entry that was asked for: itself, or the saved one that says the same."""
    obstacle: str
    """Why the change cannot be made, if it cannot."""
    results: AssessedRecord
    consequences: list[Consequence]
    """For the page's own model, and then for each other one that the change concerns."""

    @property
    def changes_nothing(self) -> bool:
        return not (self.stores or self.withdraws)

    @cached_property
    def token(self) -> str:
        """Two previews have the same token only if they store, withdraw and lead to the same."""
        stored = [(e.input, e.stated, e.refers_to, e.episode, e.document) for e in self.stores]
        outcomes = {each.model.id: each.after for each in self.consequences}
        text = msgspec.json.encode([stored, [e.id for e in self.withdraws], outcomes]).decode()
        for number, entry in enumerate(self.stores):
            # An entry that takes one click gets its id only with that click.
            text = text.replace(entry.source, f"Entry/{number}")
        return self._values_digest + _digest(text)

    @property
    def _values_digest(self) -> str:
        return _digest(repr([(e.input, e.stated, e.refers_to) for e in self.standing.values()]))

    def has_the_values_of(self, token: str) -> bool:
        """Whether that preview was of the same values, whatever they then led to."""
        return token.startswith(self._values_digest)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def preview(
    model: Model, models: Sequence[Model], wish: Wish, saved: Sequence[Entry], assess: AssessWith
) -> Preview:
    """`model` is the page's own, among all the `models`. `saved` is in order of age."""
    in_force = [entry for entry in saved if not entry.withdrawn]
    # Of two entries the later often counts, so a new one is later even if a clock lags.
    made = max((entry.made for entry in saved), default=0) + _INSTANT
    standing = {
        new.id: _already_saved(new, in_force)
        or replace(new, made=max(new.made, made) + place * _INSTANT)
        for place, new in enumerate(wish.entries)
    }
    old_ids = {entry.id for entry in saved}
    stores = [entry for entry in standing.values() if entry.id not in old_ids]
    withdraws = [
        old
        for old in in_force
        if old not in standing.values() and _gives_way(model, old, wish, stores)
    ]

    gone = {entry.id for entry in withdraws}
    kept = (e.as_withdrawn(made, None) if e.id in gone else e for e in saved)
    inputs = {entry.input for entry in (*standing.values(), *withdraws)}
    others = tuple(m for m in models if m is not model and inputs & m.deciding_concepts)
    touched = model, *others
    before, after = assess(touched, tuple(saved)), assess(touched, (*kept, *stores))
    consequences = [Consequence(m, _if_read(before, m), _if_read(after, m)) for m in touched]
    return Preview(
        saved,
        stores,
        withdraws,
        standing,
        _obstacle(wish, saved, stores),
        after,
        [each for each in consequences if each.model is model or _may_apply(each)],
    )


def _already_saved(new: Entry, in_force: Sequence[Entry]) -> Entry | None:
    """Finds what a double click has saved, or the author's own last word typed once more."""

    def content(entry: Entry) -> tuple[object, ...]:
        return entry.stated, entry.episode, entry.author, entry.document

    of_the_day = [e for e in in_force if (e.input, e.refers_to) == (new.input, new.refers_to)]
    if of_the_day and content(of_the_day[-1]) == content(new):
        return of_the_day[-1]
    return next((entry for entry in in_force if entry.id == new.id), None)


def _gives_way(model: Model, old: Entry, wish: Wish, stores: Sequence[Entry]) -> bool:
    def test_of(entry: Entry) -> str:
        """A number can be corrected to "not detected", which is an entry for the test behind it."""
        return model.tests_behind.get(entry.input, entry.input)

    if old.id == wish.corrects and any(test_of(new) == test_of(old) for new in wish.entries):
        return True
    return old.id == wish.withdraws or any(_supersedes(model, new, old) for new in stores)


def _supersedes(model: Model, new: Entry, old: Entry) -> bool:
    """A fact has one entry for each episode, and a date one in all. Results all stand."""
    if new.input != old.input or is_result(model, new):
        return False
    is_date = model.concept(new.input).entry.kind == "date"
    # The date of a second transplant that is planned leaves the date of the first alone.
    is_the_one_date = is_date and not (new.episode.is_plan and new.episode.previous)
    within = model.definition.anchor.episode_within
    return is_the_one_date or new.episode.is_same(old.episode, within)


def is_result(model: Model, entry: Entry) -> bool:
    """Whether it describes one day, where any other entry holds for its whole episode."""
    if source := model.inputs.get(entry.input):
        return source.pick not in ("fact", "age")
    definition = model.definition
    lasting = DONOR, definition.population.confirmed_by, *definition.anchor.date_concepts()
    return entry.input not in lasting


def _obstacle(wish: Wish, saved: Sequence[Entry], stores: Sequence[Entry]) -> str:
    in_force = {entry.id for entry in saved if not entry.withdrawn}
    asked = {entry.id for entry in wish.entries}
    if any(entry.withdrawn and entry.id in asked for entry in saved):
        return _SAVED_BEFORE
    is_repeated = asked and asked <= in_force and not stores
    named = wish.corrects or wish.withdraws
    return _NOT_IN_FORCE if named and named not in in_force and not is_repeated else ""


def _if_read(results: AssessedRecord, model: Model) -> Assessment | None:
    return None if model in results.unread else results.assessments[model]


def _may_apply(each: Consequence) -> bool:
    both = each.before, each.after
    return any(found is None or found.status != "not-applicable" for found in both)

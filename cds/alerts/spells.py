"""A spell: something about a patient that an alert tells, or would if it were not held back.

It is a firm high tier in one stage of one episode, or the predicted event in one episode. A spell
is kept until the record takes it back, so the same thing is never told twice.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct

from cds.assessment.result import Assessment
from cds.chart.entries import Episode
from cds.store.alerts import ModelsSpells

Quiet: TypeAlias = Literal["baseline", "silent", "overridden"]

CORRECTABLE_DAYS = 30
"""For how long after its end a spell is still checked against the record."""


class Spell(Struct, frozen=True):
    episode: Episode
    assessment: Assessment
    """The last one to bear it out with different inputs."""
    key: str | None = None
    """The message that announced it."""
    quiet: Quiet | None = None
    """Or else, why none did."""
    rules: str = ""
    """The release, model, mappings and time zone under which it was last borne out."""
    ended: str | None = None
    """The day on which it stopped being the patient's present state. Its Flag is then inactive."""
    unexplained: str | None = None
    """The day since which it has not been borne out, though nothing in the record says why."""

    @property
    def model(self) -> str:
        return self.assessment.model

    def is_open(self, today: str) -> bool:
        return self.ended is None or days_between(self.ended, today) <= CORRECTABLE_DAYS

    def sources(self) -> set[str]:
        """The addresses of the resources and entries that it rests on."""
        found = self.assessment
        if found.outcome:
            return set(found.outcome.sources)
        sources = {source for value in found.inputs.values() for source in value.sources}
        return {
            *sources,
            *self.episode.sources,
            *([found.diagnosis.source] if found.diagnosis else ()),
        }


def days_between(earlier: str, later: str) -> int:
    return (date.fromisoformat(later) - date.fromisoformat(earlier)).days


def decode_spells(rows: Iterable[ModelsSpells]) -> list[Spell]:
    return [spell for row in rows for spell in msgspec.json.decode(row.content, type=list[Spell])]


def encode_spells(spells: Iterable[Spell], today: str) -> list[ModelsSpells]:
    by_model: dict[str, list[Spell]] = defaultdict(list)
    for spell in spells:
        by_model[spell.model].append(spell)
    return [
        ModelsSpells(model, msgspec.json.encode(own).decode(), any(s.is_open(today) for s in own))
        for model, own in by_model.items()
    ]

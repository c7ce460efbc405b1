"""A spell: something about a patient that an alert tells, or would if it were not held back.

It is a firm high tier in one stage of one episode, or the predicted event in one episode. A spell
is kept until the record takes it back, so the same thing is never told twice.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cds.assessment.result import Assessment
from cds.chart.entries import Episode
from cds.store.watchlist import AlertRow

Quiet: TypeAlias = Literal["baseline", "silent", "overridden"]

CORRECTABLE_DAYS = 30
"""For how long after its end a spell is still checked against the record."""
_MOST_RULES = 5


class Spell(Struct, frozen=True):
    episode: Episode
    assessment: Assessment
    """The last one to bear it out with different inputs."""
    key: str | None = None
    """The message that announced it."""
    quiet: Quiet | None = None
    """Or else, why none did."""
    rules: tuple[str, ...] = ()
    """The sets of rules under which it has been borne out: release, time zone, model, mappings."""
    ended: str | None = None
    """The day on which it stopped being the patient's present state. Its Flag is then inactive."""
    unexplained: str | None = None
    """The day since which it has not been borne out, though nothing in the record says why."""
    patient: str = ""
    """The id under which it began. It stays there through a merge, which may be undone."""
    question: str | None = None
    """The one that its model answers, so that another model can take over if that is disabled."""
    channels: tuple[str, ...] = ()
    """Where it was announced, if that is known."""

    @property
    def model(self) -> str:
        return self.assessment.model

    @property
    def open_until(self) -> str:
        """The last day on which it is still checked against the record."""
        return days_after(self.ended, CORRECTABLE_DAYS) if self.ended else date.max.isoformat()

    def is_open(self, today: str) -> bool:
        return today <= self.open_until

    def borne_out_under(self, rules: str) -> "Spell":
        return (
            self
            if rules in self.rules
            else replace(self, rules=(*self.rules[-_MOST_RULES:], rules))
        )


def days_after(day: str, days: int) -> str:
    return (date.fromisoformat(day) + timedelta(days)).isoformat()


def decode_spells(rows: Iterable[AlertRow]) -> list[Spell]:
    return [
        replace(spell, patient=row.patient)
        for row in rows
        for spell in msgspec.json.decode(row.content, type=list[Spell])
    ]


def encode_spells(spells: Iterable[Spell]) -> list[AlertRow]:
    by_row: dict[tuple[str, str], list[Spell]] = defaultdict(list)
    for spell in spells:
        by_row[spell.patient, spell.model].append(spell)
    return [
        AlertRow(*row, msgspec.json.encode(own).decode(), max(s.open_until for s in own))
        for row, own in by_row.items()
    ]

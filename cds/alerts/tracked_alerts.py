"""What the watcher remembers about an alert, so that it never tells the same thing twice.

An alert is about a firm high tier in one stage of one episode, or about the predicted event in one
episode. It is tracked even if it was *quiet*, that is, if no message was sent for it.

An assessment *bears out* an alert if it still says what the alert said. An alert that is no longer
borne out either *ends*, because it was right but is in the past, or is *taken back* by a
correction, because the record on which it rested was wrong.
"""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cds.assessment.assessment import Assessment
from cds.chart.entries import Episode
from cds.store.watch_memory import AlertRow

Quiet: TypeAlias = Literal["baseline", "silent", "overridden"]
MessageType: TypeAlias = Literal["alert", "outcome", "correction", "end", "resume"]
"""An `end` takes down the EHR's Flag, and a `resume` puts it back. No webhook gets either."""

CORRECTABLE_DAYS = 30
"""For how long after its end an alert is still checked against the record."""
_MOST_RULES = 5


class TrackedAlert(Struct, frozen=True):
    episode: Episode
    assessment: Assessment
    """The assessment that supports the alert. It is replaced whenever the inputs change."""
    key: str | None = None
    """The key of the message that announced it, if one did."""
    quiet: Quiet | None = None
    """Why no message announced it, if none did."""
    rules: tuple[str, ...] = ()
    """The versions under which an assessment has supported it. Each names the release, the time
    zone, the model and the mappings, so that a change of these is never taken for a correction."""
    ended: str | None = None
    """The day on which it stopped being the patient's present state. Its Flag is then inactive."""
    unexplained: str | None = None
    """The day since which it has not been borne out, though nothing in the record says why."""
    patient: str = ""
    """The patient id under which it began. It stays there, since a merge may be undone."""
    question: str | None = None
    """The question that its model answers, so that another can take over if that is disabled."""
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

    def borne_out_under(self, rules: str) -> "TrackedAlert":
        if rules in self.rules:
            return self
        return replace(self, rules=(*self.rules[-_MOST_RULES:], rules))


def days_after(day: str, days: int) -> str:
    return (date.fromisoformat(day) + timedelta(days)).isoformat()


def decode_alerts(rows: Iterable[AlertRow]) -> list[TrackedAlert]:
    return [
        replace(alert, patient=row.patient)
        for row in rows
        for alert in msgspec.json.decode(row.content, type=list[TrackedAlert])
    ]


def encode_alerts(alerts: Iterable[TrackedAlert]) -> list[AlertRow]:
    """Returns one row for each patient id and model."""
    by_row: dict[tuple[str, str], list[TrackedAlert]] = defaultdict(list)
    for alert in alerts:
        by_row[alert.patient, alert.model].append(alert)
    return [
        AlertRow(*row, msgspec.json.encode(own).decode(), max(s.open_until for s in own))
        for row, own in by_row.items()
    ]

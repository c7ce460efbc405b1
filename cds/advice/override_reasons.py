"""The reasons for which a clinician may dismiss a card."""

from datetime import datetime, time, timedelta, tzinfo
from typing import NamedTuple

OVERRIDE_SYSTEM = "urn:riskhooks:override"

_HOUR, _DAY = 3600, 86_400
# Before the earliest ward round. Midnight would remind an evening shift within minutes.
_MORNING = time(5)
_SHORTEST_SNOOZE = 4 * _HOUR


class OverrideReason(NamedTuple):
    code: str
    display: str
    days: int | None
    """How long it hides the card from that user. None hides it from the team for the episode."""

    def ends(self, made: float, zone: tzinfo | None) -> float | None:
        """When an override that was `made` then runs out. Both are Unix times."""
        if self.days is None:
            return None
        return _tomorrow(made, zone) if self.days == 1 else made + self.days * _DAY


def _tomorrow(now: float, zone: tzinfo | None) -> float:
    """When a clinician's next day begins. With no zone, this machine's clock is taken as theirs.

    For a night shift, that is the morning of the same date, so that their next shift sees the card.
    """
    local = datetime.fromtimestamp(now, zone)
    day = local.date() + timedelta(days=0 if local.time() < _MORNING else 1)
    return max(datetime.combine(day, _MORNING, zone).timestamp(), now + _SHORTEST_SNOOZE)


# The shortest snooze comes first, so that a clinician who picks in a hurry does no harm.
OVERRIDE_REASONS = (
    OverrideReason("snooze", "Remind me tomorrow", 1),
    OverrideReason("data-wrong", "The data shown are wrong: hide from me for a week", 7),
    OverrideReason("not-my-role", "Not my responsibility: hide from me for 30 days", 30),
    OverrideReason("acknowledged", "Acknowledged: hide from the whole team", None),
    OverrideReason("does-not-apply", "Model does not apply: hide from the whole team", None),
)

UNSTATED = OverrideReason("unstated", "No reason of ours was given", 1)


def reason_for(code: str, display: str | None = None) -> OverrideReason:
    """Our reason with this code or wording. An EHR may send our wording under its own code."""
    wording = (display or "").lower()
    named = (r for r in OVERRIDE_REASONS if r.code == code or r.display.lower() == wording)
    return next(named, UNSTATED)

"""The reasons for which a clinician may dismiss a card."""

from typing import NamedTuple

OVERRIDE_SYSTEM = "urn:riskhooks:override"


class OverrideReason(NamedTuple):
    code: str
    display: str
    days: int | None
    """How long it hides the card from that user. None hides it from the team for the episode."""


# The one-day snooze comes first, so that a clinician who picks in a hurry does no harm.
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

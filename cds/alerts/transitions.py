"""What a new assessment means for a patient's alert. No clock, network or store."""

from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from cds.advice.cards import is_shown
from cds.assessment.episodes import is_in_episode
from cds.assessment.result import Assessment
from cds.chart.entries import Episode
from cds.models.model import Model

Quiet: TypeAlias = Literal["baseline", "silent", "overridden"]


class High(Struct, frozen=True):
    """A patient's current spell in a firm high tier, or since the predicted event."""

    episode: Episode
    assessment: Assessment
    key: str | None = None
    """The message that announced it."""
    quiet: Quiet | None = None
    """Or else, why none did."""

    def is_owed(self, quiet: Quiet | None) -> bool:
        """Whether what kept it from being announced has ended."""
        return self.quiet in ("silent", "overridden") and quiet is None


class Step(NamedTuple):
    is_high: bool
    announce: bool = False
    close: Literal["end", "correction"] | None = None
    """What becomes of the message before."""


def next_step(
    model: Model, before: High | None, now: Assessment, warns: bool, quiet: Quiet | None
) -> Step | None:
    """None when nothing changes.

    `warns` says that the tier is one to alert on; `quiet` is the reason, if any, not to just now.
    """
    if now.outcome:
        return _on_outcome(model, before, now, quiet)
    if before is None:
        return Step(True, announce=quiet is None) if warns else None
    was = before.assessment
    is_same_episode = is_in_episode(model, now, before.episode)
    if was.outcome:
        if now.gaps:
            return None
        close: Literal["end", "correction"] = "correction" if _is_retracted(was, now) else "end"
        return Step(warns, announce=warns and quiet is None, close=close)
    stages = [None, *model.stages]
    # A stage that a new definition has dropped counts as past.
    has_advanced = was.stage not in stages or stages.index(now.stage) > stages.index(was.stage)
    if warns:
        if has_advanced or not is_same_episode:
            return Step(True, announce=quiet is None, close="end")
        has_changed = _basis(now) != _basis(was) and not has_new_gaps(was, now)
        is_owed = before.is_owed(quiet)
        return Step(True, announce=is_owed) if is_owed or has_changed else None
    if has_new_gaps(was, now):
        return None
    if now.status == "not-applicable":
        is_taken_back = not now.ended and not _is_superseded(now, was, is_same_episode)
    else:
        # A tier that is still firm has only been muted by another model's.
        is_news = now.firm or has_advanced or _is_superseded(now, was, is_same_episode)
        is_taken_back = not is_news and (now.tier != was.tier or _basis(now) != _basis(was))
    return Step(False, close="correction" if is_taken_back else "end")


def has_new_gaps(was: Assessment, now: Assessment) -> bool:
    """What has become unreadable has not been taken back."""
    return not set(now.gaps) <= set(was.gaps)


def _on_outcome(
    model: Model, before: High | None, now: Assessment, quiet: Quiet | None
) -> Step | None:
    """The event is told once. An alert that foresaw it was right, so it ends uncorrected."""
    if before and before.assessment.outcome and is_in_episode(model, now, before.episode):
        return Step(True, announce=True) if before.is_owed(quiet) and is_shown(now) else None
    if before is None and not is_shown(now):
        return None
    return Step(True, announce=quiet is None, close="end")


def _is_retracted(was: Assessment, now: Assessment) -> bool:
    """Whether the result that showed the event is gone, and not just an older baseline now."""
    assert was.outcome
    if not (was.anchor and now.anchor) or was.anchor.planned or now.status == "not-applicable":
        return False
    is_since_day_zero = (was.outcome.date or "") >= (was.anchor.date or "")
    return is_since_day_zero and now.anchor.date == was.anchor.date


def _basis(assessment: Assessment) -> tuple[str | None, dict[str, str]]:
    return assessment.stage, {name: value.text for name, value in assessment.inputs.items()}


def _is_superseded(now: Assessment, was: Assessment, is_same_episode: bool) -> bool:
    """Whether a later episode has begun, as opposed to this one's date having been put right."""
    if is_same_episode or not (now.anchor and was.anchor):
        return False
    is_later = (now.anchor.date or "") > (was.anchor.date or "")
    return is_later and set(now.anchor.sources).isdisjoint(was.anchor.sources)

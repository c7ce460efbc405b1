"""Decides what has become of an alert that today's assessment no longer bears out.

The alert is tested on *its own day*: today's record is assessed as of the day on which the alert
was last borne out. If it still holds there, it was right, and has merely ended. So the passing of
time, a wrong clock, a discharge or a later stage can neither look like a correction nor hide one.

In this module, `was` is the alert's stored assessment, `then` is today's record assessed on the
alert's own day, and `now` is today's record assessed today. A `view` is either of the last two.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from cds.alerts.source_tracker import SourceTracker
from cds.alerts.tracked_alerts import TrackedAlert
from cds.assessment.assessment import Assessment, InputValue, PredictedEvent
from cds.assessment.episodes import is_in_episode, sources_of
from cds.models.model import Model

Verdict: TypeAlias = Literal["taken-back", "ended", "unread", "unexplained"]
"""`unread` means that it cannot be told just now. `unexplained` means that the alert is not borne
out, but that the cause may be our own rules or the server, and not a change in the record."""


class Rescoring(NamedTuple):
    """What one rescoring of a patient found."""

    today: str
    now: Mapping[Model, Assessment]
    """Today's assessments. A model that could not be assessed is left out."""
    on_day: Mapping[str, Mapping[Model, Assessment]]
    """The same record's assessment by each open alert's model, as of that alert's day."""
    regardless_of_end: Mapping[str, Mapping[Model, Assessment]]
    """Those again, ignoring any death, discharge or event, for the days on which there was one."""
    rules: Mapping[str, str]
    """The present release, time zone, model version and mappings, by model id."""
    sources: SourceTracker

    @property
    def anchored(self) -> dict[Model, Assessment]:
        """Those of today's assessments that are of an episode, and so can be overridden."""
        return {model: found for model, found in self.now.items() if found.anchor}


def verdict_on(alert: TrackedAlert, model: Model, rescoring: Rescoring) -> Verdict:
    was = alert.assessment
    if was.outcome and has_withdrawn_result(was.outcome, rescoring.sources):
        return "taken-back"
    now, then = rescoring.now.get(model), rescoring.on_day[was.as_of].get(model)
    if not (now and then) or has_new_gaps(was, now) or has_new_gaps(was, then):
        return "unread"
    # A today that is earlier than the alert's own day can show nothing against it.
    for view in (then, now) if now.as_of >= was.as_of else (then,):
        if _contradicts(view, alert, model):
            return _verdict_when_contradicted(alert, model, view, rescoring)
    if verdict := _verdict_behind_an_end(alert, model, then, rescoring):
        return verdict
    return "ended" if _is_over(was, then, now) else "unread"


def _is_over(was: Assessment, then: Assessment, now: Assessment) -> bool:
    """Whether an alert that was right is in the past. If the clock is behind, that needs proof."""
    if now.as_of >= was.as_of:
        return True
    return bool(then.ended or now.ended) or then.stage != was.stage


def _verdict_when_contradicted(
    alert: TrackedAlert, model: Model, against: Assessment, rescoring: Rescoring
) -> Verdict:
    """An alert is taken back only if it is the record that has changed."""
    was, is_accounted_for = alert.assessment, not rescoring.sources.unconfirmed
    if _has_lost_a_detail_of_the_patient(was, against):
        return "unexplained"
    # With rules that once bore it out, and all of the record accounted for, only the
    # record can have changed.
    if rescoring.rules[model.id] in alert.rules and is_accounted_for:
        return "taken-back"
    if _record_shows_why(was, against, rescoring.sources):
        return "taken-back"
    # New rules that give another tier are believed. Ones that give none may just be incomplete.
    return "ended" if against.tier and is_accounted_for else "unexplained"


def _verdict_behind_an_end(
    alert: TrackedAlert, model: Model, then: Assessment, rescoring: Rescoring
) -> Verdict | None:
    """A death, discharge or event on the alert's own day hides the tier, and so a correction too.

    So does one with no date. Returns None if there is no such end, or it hides no correction.
    """
    was = alert.assessment
    if was.outcome or not (then.ended or then.outcome):
        return None
    hidden = rescoring.regardless_of_end[was.as_of].get(model)
    if hidden is None or has_new_gaps(was, hidden):
        return "unread"
    if _contradicts(hidden, alert, model) and _record_shows_why(was, hidden, rescoring.sources):
        return "taken-back"
    return None


def has_new_gaps(was: Assessment, now: Assessment) -> bool:
    """Whether more of the record is unreadable now. That never counts as taking anything back."""
    return not set(now.gaps) <= set(was.gaps)


def _contradicts(view: Assessment, alert: TrackedAlert, model: Model) -> bool:
    """Whether the view says that the alert was wrong, and not just that things have moved on."""
    was = alert.assessment
    if was.outcome:
        return _lacks_the_event(view, was)
    if view.ended or view.outcome or _is_a_later_episode(view, alert, model):
        return False
    if view.status == "not-applicable" or not is_same_episode(view, alert, model):
        return True
    if view.provisional:
        return True  # The transplant that it was about has not taken place after all.
    if stage_number(view, model) > stage_number(was, model):
        own_stage = (result.tier for result in view.course if result.stage == was.stage)
        return next(own_stage, was.tier) != was.tier
    if (view.stage, view.tier) != (was.stage, was.tier):
        return True
    # A tier stops being firm with time, which on the alert's own day cannot be the cause.
    return not view.firm and view.as_of == was.as_of and basis(view) != basis(was)


def _lacks_the_event(view: Assessment, was: Assessment) -> bool:
    """Whether the result that showed the event is gone, and not just an older baseline now."""
    assert was.outcome
    if not (was.anchor and view.anchor) or was.anchor.planned or view.status == "not-applicable":
        return False
    is_since_day_zero = (was.outcome.date or "") >= (was.anchor.date or "")
    return is_since_day_zero and view.anchor.date == was.anchor.date


def has_withdrawn_result(event: PredictedEvent, sources: SourceTracker) -> bool:
    """Whether a result that showed the event has been retracted, or now has another value."""
    values = [said for source in event.sources if (said := sources.values_of(source))]
    is_changed = bool(event.original) and any(event.original not in said for said in values)
    return is_changed or any(map(sources.is_retracted, event.sources))


def _has_lost_a_detail_of_the_patient(was: Assessment, view: Assessment) -> bool:
    """A Patient that comes without its birth date or sex has been masked, and not corrected."""
    lost = (was.inputs[name] for name in view.missing if name in was.inputs)
    return any(source.startswith("Patient/") for value in lost for source in value.sources)


def _record_shows_why(was: Assessment, against: Assessment, sources: SourceTracker) -> bool:
    """Whether one of the alert's own sources was retracted or replaced, and none is overlooked."""
    retracted = set(filter(sources.is_retracted, sources_of(was)))
    replaced = {
        source
        for name, old in was.inputs.items()
        if (new := against.inputs.get(name)) and _replaces(new, old, was.as_of, sources)
        for source in old.sources
    }
    others = sources_of(was) - retracted - replaced
    return bool(retracted or replaced) and all(map(sources.is_counted, others))


def _replaces(new: InputValue, old: InputValue, day: str, sources: SourceTracker) -> bool:
    """Whether the record, and not our reading of it, has changed an input since `day`."""
    if new.sources == old.sources:
        return None not in (new.original, old.original) and new.original != old.original
    return (new.date or "") > day or any(map(sources.is_a_correction, new.sources))


def basis(assessment: Assessment) -> dict[str, tuple[str, list[str]]]:
    """Returns what an assessment rests on: each input's value and sources."""
    return {name: (value.text, value.sources) for name, value in assessment.inputs.items()}


def day_zero(assessment: Assessment) -> str:
    """Returns the ISO date of day 0, or an empty string if there is none."""
    return (assessment.anchor and assessment.anchor.date) or ""


def stage_number(assessment: Assessment, model: Model) -> int:
    """Counts stages from 1. Returns 0 for no stage, or one that the definition no longer has."""
    stages = list(model.stages)
    return stages.index(assessment.stage) + 1 if assessment.stage in stages else 0


def is_same_episode(view: Assessment, alert: TrackedAlert, model: Model) -> bool:
    """Whether the view is of the alert's episode, even if its day 0 has since been redated."""
    anchor, episode = view.anchor, alert.episode
    has_same_records = (
        anchor is not None
        and anchor.after == episode.after
        and (set(anchor.sources) == set(episode.sources))
    )
    return has_same_records or is_in_episode(model, view, episode)


def _is_a_later_episode(view: Assessment, alert: TrackedAlert, model: Model) -> bool:
    was = alert.assessment.anchor
    if is_same_episode(view, alert, model) or not (view.anchor and was):
        return False
    is_later = (view.anchor.date or "") > (was.date or "")
    return is_later and set(view.anchor.sources).isdisjoint(was.sources)

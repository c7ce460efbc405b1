"""Decides what has become of a spell that is not the patient's present state.

The spell is tested on its own day: today's record is assessed as of the day on which it was borne
out. If it still holds there, the alert was right, and has merely ended. So neither the passing of
time, a wrong clock, a discharge nor a later stage can look like a correction, or hide one.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from cds.alerts.evidence import Evidence
from cds.alerts.spells import Spell
from cds.assessment.episodes import is_in_episode, sources_of
from cds.assessment.result import Assessment, InputValue, PredictedEvent
from cds.models.model import Model

Verdict: TypeAlias = Literal["taken-back", "ended", "unread", "unexplained"]


class Reading(NamedTuple):
    """What one rescoring found."""

    today: str
    now: Mapping[Model, Assessment]
    """Lacks any model that could not be assessed."""
    on_day: Mapping[str, Mapping[Model, Assessment]]
    """The same record's assessments as of each open spell's day."""
    regardless_of_end: Mapping[str, Mapping[Model, Assessment]]
    """And again, ignoring any death, discharge or event, for the days on which there was one."""
    rules: Mapping[str, str]
    """By model id, the present rules."""
    evidence: Evidence


def verdict_on(spell: Spell, model: Model, reading: Reading) -> Verdict:
    was = spell.assessment
    if was.outcome and has_withdrawn_result(was.outcome, reading.evidence):
        return "taken-back"
    now, then = reading.now.get(model), reading.on_day[was.as_of].get(model)
    if not (now and then) or has_new_gaps(was, now) or has_new_gaps(was, then):
        return "unread"
    is_today_later = now.as_of >= was.as_of
    views = [then, now] if is_today_later else [then]
    against = next((view for view in views if _contradicts(view, spell, model)), None)
    if against is None and not was.outcome and (then.ended or then.outcome):
        # An end on the spell's own day, or with no date, hides the tier.
        hidden = reading.regardless_of_end[was.as_of].get(model)
        if hidden is None or has_new_gaps(was, hidden):
            return "unread"
        if _contradicts(hidden, spell, model) and _record_shows_why(was, hidden, reading.evidence):
            return "taken-back"
    if against is None:
        # A day that is earlier than the spell's own cannot show that it has ended.
        is_over_on_its_day = then.ended or then.stage != was.stage
        return "ended" if is_today_later or is_over_on_its_day or now.ended else "unread"
    if _has_lost_a_detail_of_the_patient(was, against):
        return "unexplained"
    # With rules that once bore it out, and all of the record accounted for, only the
    # record can have changed.
    if reading.rules[model.id] in spell.rules and not reading.evidence.unconfirmed:
        return "taken-back"
    if _record_shows_why(was, against, reading.evidence):
        return "taken-back"
    # Other rules that give another tier have spoken. Ones that give none may just be incomplete.
    return "ended" if against.tier and not reading.evidence.unconfirmed else "unexplained"


def has_new_gaps(was: Assessment, now: Assessment) -> bool:
    """What has become unreadable has not been taken back."""
    return not set(now.gaps) <= set(was.gaps)


def _contradicts(view: Assessment, spell: Spell, model: Model) -> bool:
    was = spell.assessment
    if was.outcome:
        return _lacks_the_event(view, was)
    if view.ended or view.outcome or _is_a_later_episode(view, spell, model):
        return False
    if view.status == "not-applicable" or not is_same_episode(view, spell, model):
        return True
    if stage_number(view, model) > stage_number(was, model):
        own_stage = (result.tier for result in view.course if result.stage == was.stage)
        return next(own_stage, was.tier) != was.tier
    if (view.stage, view.tier) != (was.stage, was.tier):
        return True
    # A tier stops being firm with time, which on the spell's own day cannot be the cause.
    return not view.firm and view.as_of == was.as_of and basis(view) != basis(was)


def _lacks_the_event(view: Assessment, was: Assessment) -> bool:
    """Whether the result that showed the event is gone, and not just an older baseline now."""
    assert was.outcome
    if not (was.anchor and view.anchor) or was.anchor.planned or view.status == "not-applicable":
        return False
    is_since_day_zero = (was.outcome.date or "") >= (was.anchor.date or "")
    return is_since_day_zero and view.anchor.date == was.anchor.date


def has_withdrawn_result(event: PredictedEvent, evidence: Evidence) -> bool:
    """Whether a result that showed the event has been retracted, or now has another value."""
    values = [said for source in event.sources if (said := evidence.values_of(source))]
    is_changed = bool(event.original) and any(event.original not in said for said in values)
    return is_changed or any(map(evidence.is_retracted, event.sources))


def _has_lost_a_detail_of_the_patient(was: Assessment, view: Assessment) -> bool:
    """A Patient that comes without its birth date or sex has been masked, and not corrected."""
    lost = (was.inputs[name] for name in view.missing if name in was.inputs)
    return any(source.startswith("Patient/") for value in lost for source in value.sources)


def _record_shows_why(was: Assessment, against: Assessment, evidence: Evidence) -> bool:
    """Whether one of the spell's own sources was retracted or replaced, and none is overlooked."""
    retracted = set(filter(evidence.is_retracted, sources_of(was)))
    replaced = {
        source
        for name, old in was.inputs.items()
        if (new := against.inputs.get(name)) and _replaces(new, old, was.as_of, evidence)
        for source in old.sources
    }
    others = sources_of(was) - retracted - replaced
    return bool(retracted or replaced) and all(map(evidence.is_counted, others))


def _replaces(new: InputValue, old: InputValue, day: str, evidence: Evidence) -> bool:
    """Whether the record, and not our reading of it, has changed an input since `day`."""
    if new.sources == old.sources:
        return None not in (new.original, old.original) and new.original != old.original
    return (new.date or "") > day or any(map(evidence.is_a_correction, new.sources))


def basis(assessment: Assessment) -> dict[str, tuple[str, list[str]]]:
    return {name: (value.text, value.sources) for name, value in assessment.inputs.items()}


def day_zero(assessment: Assessment) -> str:
    """Its ISO date, or an empty text if it has none."""
    return (assessment.anchor and assessment.anchor.date) or ""


def stage_number(assessment: Assessment, model: Model) -> int:
    """Counted from 1. It is 0 with no stage, or with one that a new definition has dropped."""
    stages = list(model.stages)
    return stages.index(assessment.stage) + 1 if assessment.stage in stages else 0


def is_same_episode(view: Assessment, spell: Spell, model: Model) -> bool:
    """It is, too, when only the date on the same records has been put right."""
    anchor, episode = view.anchor, spell.episode
    has_same_records = (
        anchor is not None
        and anchor.after == episode.after
        and (set(anchor.sources) == set(episode.sources))
    )
    return has_same_records or is_in_episode(model, view, episode)


def _is_a_later_episode(view: Assessment, spell: Spell, model: Model) -> bool:
    was = spell.assessment.anchor
    if is_same_episode(view, spell, model) or not (view.anchor and was):
        return False
    is_later = (view.anchor.date or "") > (was.date or "")
    return is_later and set(view.anchor.sources).isdisjoint(was.sources)

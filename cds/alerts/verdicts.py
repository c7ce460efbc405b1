"""Decides what has become of a spell that is not the patient's present state.

The spell is tested on its own day: today's record is assessed as of the day on which it was borne
out. If it still holds there, the alert was right, and has merely ended. So neither the passing of
time, a wrong clock, a discharge nor a later stage can look like a correction, or hide one.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

from cds.alerts.evidence import Evidence
from cds.alerts.spells import Spell
from cds.assessment.episodes import is_in_episode
from cds.assessment.result import Assessment, InputValue
from cds.models.model import Model

Verdict: TypeAlias = Literal["taken-back", "ended", "unread", "unexplained"]


class Reading(NamedTuple):
    """What one rescoring found."""

    today: str
    now: Mapping[Model, Assessment]
    """Lacks any model that could not be assessed."""
    on_day: Mapping[str, Mapping[Model, Assessment]]
    """The same record's assessments as of each open spell's day."""
    rules: Mapping[str, str]
    """By model id, the present rules."""
    evidence: Evidence


def verdict_on(spell: Spell, model: Model, reading: Reading) -> Verdict:
    was = spell.assessment
    now, then = reading.now.get(model), reading.on_day[was.as_of].get(model)
    if not (now and then) or has_new_gaps(was, now) or has_new_gaps(was, then):
        return "unread"
    is_today_later = now.as_of >= was.as_of
    views = [then, now] if is_today_later else [then]
    against = next((view for view in views if _contradicts(view, spell, model)), None)
    if against is None:
        return "ended" if is_today_later or then.ended or now.ended else "unread"
    # With rules that once bore it out, and all of the record accounted for, only the
    # record can have changed.
    if reading.rules[model.id] in spell.rules and not reading.evidence.unconfirmed:
        return "taken-back"
    if _record_shows_why(spell, against, reading.evidence):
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


def _record_shows_why(spell: Spell, against: Assessment, evidence: Evidence) -> bool:
    """Whether one of the spell's own sources was retracted or replaced, and none is overlooked."""
    was = spell.assessment
    retracted = set(filter(evidence.is_retracted, spell.sources()))
    replaced = {
        source
        for name, old in was.inputs.items()
        if (new := against.inputs.get(name)) and _replaces(new, old, was.as_of, evidence)
        for source in old.sources
    }
    if was.outcome and was.outcome.original:
        values = {source: evidence.values_of(source) for source in was.outcome.sources}
        replaced |= {s for s, said in values.items() if said and was.outcome.original not in said}
    others = spell.sources() - retracted - replaced
    return bool(retracted or replaced) and all(map(evidence.is_counted, others))


def _replaces(new: InputValue, old: InputValue, day: str, evidence: Evidence) -> bool:
    """Whether the record, and not our reading of it, has changed an input since `day`."""
    if new.sources == old.sources:
        return None not in (new.original, old.original) and new.original != old.original
    return (new.date or "") > day or any(map(evidence.is_a_correction, new.sources))


def basis(assessment: Assessment) -> dict[str, tuple[str, list[str]]]:
    return {name: (value.text, value.sources) for name, value in assessment.inputs.items()}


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

"""What a rescoring means for the spells of one question. No clock, network or store."""

from dataclasses import dataclass, field
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from cds.advice import questions
from cds.advice.cards import is_shown
from cds.alerts.payload import Kind
from cds.alerts.spells import Quiet, Spell, days_after
from cds.alerts.verdicts import (
    Reading,
    basis,
    day_zero,
    has_new_gaps,
    has_withdrawn_result,
    is_same_episode,
    stage_number,
    verdict_on,
)
from cds.assessment.episodes import episode_of
from cds.models.model import Model

UNEXPLAINED_DAYS = 7
"""For how long a Flag stays up when our own rules no longer bear it out."""


class Notice(NamedTuple):
    """A message to send about a spell, if it was announced or is being."""

    kind: Kind
    spell: Spell


@dataclass(slots=True)
class Changes:
    spells: list[Spell] = field(default_factory=list)
    """All that stand afterwards."""
    notices: list[Notice] = field(default_factory=list)

    def end(self, spell: Spell, today: str) -> None:
        if spell.ended is None:
            self.notices.append(Notice("end", spell))
            spell = replace(spell, ended=today, unexplained=None)
        self.spells.append(spell)


def question_of(model: Model) -> str | None:
    return model.definition.question.id if model.definition.question else None


def telling(group: list[Model], reading: Reading) -> list[Model]:
    """The question's models that have something to tell: the event or, failing that, a warning."""
    found = {model: reading.now[model] for model in group if model in reading.now}
    with_event = [model for model, assessment in found.items() if assessment.outcome]
    return with_event or questions.warning(questions.applying(group, found))


def next_changes(
    group: list[Model], spells: list[Spell], reading: Reading, quiet: Quiet | None
) -> Changes:
    """`group` answer one question, and share its `spells`. `quiet` is why not to alert just now."""
    changes, models = Changes(), {model.id: model for model in reading.now}
    tellers = telling(group, reading)
    is_whole = all(model in reading.now for model in group)
    present: list[tuple[Spell, Model]] = []
    for spell in spells:
        # The spell stands, with no new message, while any of the question's models bears it out.
        own_first = sorted(tellers, key=lambda model: model.id != spell.model)
        if teller := next((m for m in own_first if _bears_out(m, spell, reading)), None):
            present.append((spell, teller))
        elif spell.model not in reading.rules:
            changes.end(spell, reading.today)  # Its model has been disabled.
        elif is_whole and spell.model in models and spell.is_open(reading.today):
            _judge(spell, models[spell.model], reading, changes)
        else:
            changes.spells.append(spell)

    if tellers and any(_is_later(spell, tellers[0], reading) for spell in changes.spells):
        # What was told since still stands, so this is old news that an error has brought back.
        changes.spells += [spell for spell, _ in present]
    elif present:
        # After a merge there may be one from each record. One Flag is enough.
        (spell, teller), *twins = sorted(present, key=lambda p: (not p[0].key, bool(p[0].ended)))
        _continue(spell, teller, reading, quiet, changes)
        for twin, _ in twins:
            changes.end(twin, reading.today)
    elif tellers and is_shown(reading.now[tellers[0]]):
        _begin(tellers[0], reading, quiet, changes)
    return changes


def _bears_out(model: Model, spell: Spell, reading: Reading) -> bool:
    now, was = reading.now[model], spell.assessment
    if bool(now.outcome) != bool(was.outcome):
        return False
    if is_same_episode(now, spell, model):
        if now.outcome and was.outcome:
            # An old result cannot stand in for the one that was told.
            return is_shown(now) or not has_withdrawn_result(was.outcome, reading.evidence)
        return now.stage == was.stage or not stage_number(was, model)
    # Other rules, or a stay that is filed late, may count the same illness from another day 0.
    has_other_rules = reading.rules.get(spell.model) not in spell.rules
    is_new_episode = day_zero(now) > (was.as_of if has_other_rules else day_zero(was))
    is_misfiled = any(map(reading.evidence.is_retracted, spell.episode.sources))
    return spell.ended is None and not (is_new_episode or is_misfiled)


def _is_later(spell: Spell, model: Model, reading: Reading) -> bool:
    """Whether the spell is of a later stage or episode than what the model has to tell now."""
    now, was = reading.now[model], spell.assessment
    if now.outcome or not spell.is_open(reading.today):
        return False
    if is_same_episode(now, spell, model):
        # An event that only our own rules have stopped counting is no reason to warn of it.
        has_other_rules = reading.rules[model.id] not in spell.rules
        is_past_event = bool(was.outcome) and (spell.ended is None or has_other_rules)
        return is_past_event or stage_number(was, model) > stage_number(now, model)
    return bool(day_zero(now)) and day_zero(was) > day_zero(now)


def _judge(spell: Spell, model: Model, reading: Reading, changes: Changes) -> None:
    verdict, today = verdict_on(spell, model, reading), reading.today
    if verdict == "taken-back":
        changes.notices.append(Notice("correction", spell))
    elif verdict == "ended":
        changes.end(spell, today)
    elif verdict == "unread" or spell.ended:
        changes.spells.append(spell)
    elif today > days_after(spell.unexplained or today, UNEXPLAINED_DAYS):
        changes.end(spell, today)
    else:
        changes.spells.append(replace(spell, unexplained=min(spell.unexplained or today, today)))


def _continue(
    spell: Spell, model: Model, reading: Reading, quiet: Quiet | None, changes: Changes
) -> None:
    now, was, rules = reading.now[model], spell.assessment, reading.rules[model.id]
    is_owed = spell.quiet in ("silent", "overridden") and quiet is None
    if is_owed and is_shown(now):
        _begin(model, reading, None, changes)
        return
    if spell.ended:
        changes.notices.append(Notice("resume", spell))
    spell = replace(spell, ended=None, unexplained=None, question=question_of(model))
    episode = episode_of(model, now)
    assert episode
    has_changed = (model.id, episode, basis(now)) != (spell.model, spell.episode, basis(was))
    # The correction of an event must name the result that was told, and not a later one.
    if has_changed and not (now.outcome or has_new_gaps(was, now)):
        spell = replace(spell, episode=episode, assessment=now)
    changes.spells.append(spell.borne_out_under(rules))


def _begin(model: Model, reading: Reading, quiet: Quiet | None, changes: Changes) -> None:
    now = reading.now[model]
    episode = episode_of(model, now)
    assert episode
    spell = Spell(episode, now, None if quiet else str(uuid4()), quiet, (reading.rules[model.id],))
    spell = replace(spell, patient=now.patient, question=question_of(model))
    changes.spells.append(spell)
    changes.notices.append(Notice("outcome" if now.outcome else "alert", spell))

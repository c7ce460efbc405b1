"""The rules by which alerts begin, continue and end. They use no clock, network or store.

Models that answer the same question, such as two indexes for one disease, form a *group* and share
their alerts. So the patient gets one alert for the question, and not one from each model.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace

from cds.advice import questions
from cds.advice.cards import is_shown
from cds.alerts.tracked_alerts import MessageType, Quiet, TrackedAlert, days_after
from cds.alerts.verdicts import (
    Rescoring,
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


class Transition(NamedTuple):
    """A change in an alert. It is audited, and a message is sent unless the alert is quiet."""

    type: MessageType
    alert: TrackedAlert


@dataclass(frozen=True, slots=True)
class Changes:
    alerts: tuple[TrackedAlert, ...] = ()
    """The alerts that are still tracked afterwards."""
    transitions: tuple[Transition, ...] = ()

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(self.alerts + other.alerts, self.transitions + other.transitions)


def question_of(model: Model) -> str | None:
    return model.definition.question.id if model.definition.question else None


def models_with_news(group: list[Model], rescoring: Rescoring) -> list[Model]:
    """Returns the group's models that have seen their event or, if none has, those that warn."""
    found = {model: rescoring.now[model] for model in group if model in rescoring.now}
    with_event = [model for model, assessment in found.items() if assessment.outcome]
    return with_event or questions.warning(questions.applying(group, found))


def next_changes(
    group: list[Model], alerts: list[TrackedAlert], rescoring: Rescoring, quiet: Quiet | None
) -> Changes:
    """Returns what a rescoring means for one group's alerts. `quiet` is why not to alert now."""
    with_news = models_with_news(group, rescoring)
    borne_out: list[tuple[TrackedAlert, Model]] = []
    past = Changes()
    for alert in alerts:
        if model := _model_bearing_out(alert, with_news, rescoring):
            borne_out.append((alert, model))
        else:
            past += _when_not_borne_out(alert, group, rescoring)
    if not with_news:
        return past

    first = with_news[0]
    if any(_is_later(alert, first, rescoring) for alert in past.alerts):
        # A later alert still stands, so this is old news that an error has brought back.
        return past + Changes(tuple(alert for alert, _ in borne_out))
    if borne_out:
        return past + _continue_one(borne_out, rescoring, quiet)
    if is_shown(rescoring.now[first]):
        return past + _begin(first, rescoring, quiet)
    return past


def _model_bearing_out(
    alert: TrackedAlert, with_news: list[Model], rescoring: Rescoring
) -> Model | None:
    """An alert stands while any model of its group bears it out. Its own model is asked first."""
    own_first = sorted(with_news, key=lambda model: model.id != alert.model)
    return next((model for model in own_first if _bears_out(model, alert, rescoring)), None)


def _bears_out(model: Model, alert: TrackedAlert, rescoring: Rescoring) -> bool:
    now, was = rescoring.now[model], alert.assessment
    if bool(now.outcome) != bool(was.outcome):
        return False
    if is_same_episode(now, alert, model):
        if now.outcome and was.outcome:
            # An old result cannot stand in for the one that was told.
            return is_shown(now) or not has_withdrawn_result(was.outcome, rescoring.sources)
        return now.stage == was.stage or not stage_number(was, model)
    # Other rules, or a stay that is filed late, may count the same illness from another day 0.
    has_other_rules = rescoring.rules.get(alert.model) not in alert.rules
    is_new_episode = day_zero(now) > (was.as_of if has_other_rules else day_zero(was))
    is_misfiled = any(map(rescoring.sources.is_retracted, alert.episode.sources))
    return alert.ended is None and not (is_new_episode or is_misfiled)


def _is_later(alert: TrackedAlert, model: Model, rescoring: Rescoring) -> bool:
    """Whether the alert is of a later stage or episode than the model's news."""
    now, was = rescoring.now[model], alert.assessment
    if now.outcome or not alert.is_open(rescoring.today):
        return False
    if is_same_episode(now, alert, model):
        # An event that only our own rules have stopped counting is no reason to warn of it.
        has_other_rules = rescoring.rules[model.id] not in alert.rules
        is_past_event = bool(was.outcome) and (alert.ended is None or has_other_rules)
        return is_past_event or stage_number(was, model) > stage_number(now, model)
    return bool(day_zero(now)) and day_zero(was) > day_zero(now)


def _when_not_borne_out(alert: TrackedAlert, group: list[Model], rescoring: Rescoring) -> Changes:
    today, unchanged = rescoring.today, Changes((alert,))
    if alert.model not in rescoring.rules:
        return _end(alert, today)  # Its model has been disabled.
    model = next((model for model in rescoring.now if model.id == alert.model), None)
    # A model of the group that could not be assessed might have borne it out.
    is_group_assessed = all(member in rescoring.now for member in group)
    if not (model and is_group_assessed and alert.is_open(today)):
        return unchanged

    verdict = verdict_on(alert, model, rescoring)
    if verdict == "taken-back":
        return Changes(transitions=(Transition("correction", alert),))
    if verdict == "ended":
        return _end(alert, today)
    if verdict == "unread" or alert.ended:
        return unchanged
    unexplained_since = alert.unexplained or today
    if today > days_after(unexplained_since, UNEXPLAINED_DAYS):
        return _end(alert, today)
    return Changes((replace(alert, unexplained=min(unexplained_since, today)),))


def _continue_one(
    borne_out: Sequence[tuple[TrackedAlert, Model]], rescoring: Rescoring, quiet: Quiet | None
) -> Changes:
    """After a merge there may be an alert from each record. One Flag is enough, so others end."""

    def announced_and_active_first(pair: tuple[TrackedAlert, Model]) -> tuple[bool, bool]:
        alert, _ = pair
        return not alert.key, bool(alert.ended)

    (kept, model), *others = sorted(borne_out, key=announced_and_active_first)
    ended = (_end(alert, rescoring.today) for alert, _ in others)
    return sum(ended, start=_continue(kept, model, rescoring, quiet))


def _continue(
    alert: TrackedAlert, model: Model, rescoring: Rescoring, quiet: Quiet | None
) -> Changes:
    now, was = rescoring.now[model], alert.assessment
    is_owed = alert.quiet in ("silent", "overridden") and quiet is None
    if is_owed and is_shown(now):
        return _begin(model, rescoring, None)  # What held it back is over.
    transitions = (Transition("resume", alert),) if alert.ended else ()
    alert = replace(alert, ended=None, unexplained=None, question=question_of(model))
    episode = episode_of(model, now)
    assert episode
    has_changed = (model.id, episode, basis(now)) != (alert.model, alert.episode, basis(was))
    # The correction of an event must name the result that was told, and not a later one.
    if has_changed and not (now.outcome or has_new_gaps(was, now)):
        alert = replace(alert, episode=episode, assessment=now)
    return Changes((alert.borne_out_under(rescoring.rules[model.id]),), transitions)


def _begin(model: Model, rescoring: Rescoring, quiet: Quiet | None) -> Changes:
    now = rescoring.now[model]
    episode = episode_of(model, now)
    assert episode
    alert = TrackedAlert(
        episode,
        now,
        key=None if quiet else str(uuid4()),
        quiet=quiet,
        rules=(rescoring.rules[model.id],),
        patient=now.patient,
        question=question_of(model),
    )
    return Changes((alert,), (Transition("outcome" if now.outcome else "alert", alert),))


def _end(alert: TrackedAlert, today: str) -> Changes:
    if alert.ended is not None:
        return Changes((alert,))
    return Changes((replace(alert, ended=today, unexplained=None),), (Transition("end", alert),))

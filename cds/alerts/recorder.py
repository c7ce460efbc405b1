"""Stores what a rescoring found: each alert's new state, and the messages that are owed.

It all happens in the caller's one transaction, so no alert is ever recorded without its message.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import uuid4

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from cds.advice import questions
from cds.alerts.channels import Payload
from cds.alerts.tracked_alerts import Quiet, TrackedAlert, decode_alerts, encode_alerts
from cds.alerts.transitions import Changes, Transition, models_with_news, next_changes, question_of
from cds.alerts.verdicts import Rescoring
from cds.assessment.assessment import Assessment
from cds.models.model import Model
from cds.models.phrases import inline
from cds.store import audit, card_overrides, outbox, watch_memory
from cds.store.audit import Visit
from cds.store.watch_memory import AlertRow

_NEWS = ("alert", "outcome")
_ONLY_FOR_THE_EHR = ("end", "resume")


class Policy(NamedTuple):
    """Which models are alerted on, which of them are silent, and where the messages go."""

    models: Sequence[Model]
    silent: Sequence[str]
    channels: Sequence[str]


def overridden_models(connection: Connection, visit: Visit, rescoring: Rescoring) -> set[str]:
    """Ends the overrides that the rescoring outdates, and returns the models that others hide."""
    chart = rescoring.sources.chart
    hiding = card_overrides.reconcile(connection, visit, rescoring.anchored, chart)
    return {override.model for override in hiding}


def has_news(
    stored: list[AlertRow], policy: Policy, rescoring: Rescoring, overridden: set[str]
) -> bool:
    """Whether a `Recorder` would change any of the patient's `stored` alerts, or begin one."""
    by_group = _changes(stored, policy, rescoring, overridden, is_baseline=False)
    changes = sum((own for _, own in by_group), start=Changes())
    # Rows cannot be compared as text, since 61 is read back as 61.0.
    before = decode_alerts(stored)
    is_same = len(changes.alerts) == len(before) and all(a in changes.alerts for a in before)
    return bool(changes.transitions) or not is_same


def _changes(
    stored: list[AlertRow],
    policy: Policy,
    rescoring: Rescoring,
    overridden: set[str],
    is_baseline: bool,
) -> Iterator[tuple[list[Model], Changes]]:
    """Yields each group of models, with what the rescoring means for its alerts."""
    groups = questions.by_question(policy.models, policy.silent)
    alerts = [(_group_of(alert, groups, policy), alert) for alert in decode_alerts(stored)]
    # The empty group has the alerts whose model is gone, and which no other model took over.
    for group in [*groups, []]:
        quiet = "baseline" if is_baseline else _why_quiet(group, policy, rescoring, overridden)
        own = [alert for its_group, alert in alerts if its_group == group]
        yield group, next_changes(group, own, rescoring, quiet)


def _why_quiet(
    group: list[Model], policy: Policy, rescoring: Rescoring, overridden: set[str]
) -> Quiet | None:
    if any(model.id in policy.silent for model in group):
        return "silent"
    with_news = models_with_news(group, rescoring) or group
    return "overridden" if all(model.id in overridden for model in with_news) else None


def _group_of(alert: TrackedAlert, groups: list[list[Model]], policy: Policy) -> list[Model]:
    """If an alert's model is disabled or silenced, others with its question take it over."""
    own = next((g for g in groups if any(model.id == alert.model for model in g)), [])
    is_alerting = bool(own) and alert.model not in policy.silent
    if alert.question and not is_alerting and alert.quiet != "silent":
        alerting = (group for group in groups if group[0].id not in policy.silent)
        return next((g for g in alerting if question_of(g[0]) == alert.question), own)
    return own


class Recorder:
    def __init__(
        self, connection: Connection, visit: Visit, policy: Policy, rescoring: Rescoring
    ) -> None:
        self._connection, self._visit = connection, visit
        self._policy, self._rescoring = policy, rescoring

    def record(self, stored: list[AlertRow], *, is_baseline: bool) -> list[TrackedAlert]:
        """Updates the patient's `stored` alerts, and returns those that are tracked afterwards."""
        connection, visit, rescoring = self._connection, self._visit, self._rescoring
        if visit.retired:
            outbox.readdress(connection, visit)
        overridden = overridden_models(connection, visit, rescoring)
        after: list[TrackedAlert] = []
        for group, changes in _changes(stored, self._policy, rescoring, overridden, is_baseline):
            after += self._carry_out(changes, group)

        rows = encode_alerts(after)
        if set(rows) != set(stored):
            watch_memory.set_alert_rows(connection, visit, rows)
        return after

    def _carry_out(self, changes: Changes, group: list[Model]) -> list[TrackedAlert]:
        """Records each transition, and returns the alerts as they should be stored."""
        for transition in changes.transitions:
            self._record_transition(transition, group)
        announced = {
            alert.key for kind, alert in changes.transitions if alert.key and kind in _NEWS
        }
        channels = tuple(self._policy.channels)
        return [replace(a, channels=channels) if a.key in announced else a for a in changes.alerts]

    def _record_transition(self, transition: Transition, group: list[Model]) -> None:
        kind, alert = transition
        model = next((model for model in self._policy.models if model.id == alert.model), None)
        now = self._rescoring.now.get(model) if model else None
        # If the model is gone or could not be assessed, the alert's own assessment stands in.
        now = now or replace(alert.assessment, merged=list(self._visit.retired))
        if kind == "correction":
            card_overrides.end_those_of(self._connection, self._visit, alert.assessment)
        key = self._enqueue(transition, model, group, now) if alert.key else None
        detail = {
            "mappings_version": now.mappings_version,
            "assessments": [audit.answered(now)],
            "change": kind,
            "alert": key,
            "quiet": alert.quiet,
        }
        audit.record(self._connection, self._visit, "watch", detail)

    def _enqueue(
        self, transition: Transition, model: Model | None, group: list[Model], now: Assessment
    ) -> str:
        """Puts the transition's message in the outbox for each channel, and returns its key."""
        (kind, alert), visit = transition, self._visit
        created = datetime.fromtimestamp(time.time(), UTC).isoformat(timespec="seconds")
        payload = Payload(kind, visit.ehr, created, "", now, server=visit.server)
        if kind in _NEWS:
            assert model
            assert alert.key
            answers = {model: now, **questions.applying(group, self._rescoring.now)}
            key, payload.summary = alert.key, questions.summary(answers)
            payload.assessments = list(answers.values()) if len(answers) > 1 else []
        else:
            key, payload.corrects = str(uuid4()), alert.key
            if model and kind == "correction":
                payload.summary = _correction_summary(model, alert.assessment)
        body = msgspec.json.encode(payload).decode()
        # A correction is owed wherever its alert went, even if that channel is off just now.
        is_owed = kind == "correction" and alert.channels
        for channel in alert.channels if is_owed else self._policy.channels:
            if channel == "fhir" or kind not in _ONLY_FOR_THE_EHR:
                outbox.enqueue(self._connection, visit, alert.model, key, kind, channel, body)
        return key


def _correction_summary(model: Model, was: Assessment) -> str:
    if was.outcome:
        return f"Correction: the result of {was.outcome.text} no longer stands"
    stage = f" as of {model.stages[was.stage].label}" if was.stage in model.stages else ""
    title = inline(model.definition.short_title)
    return f"Correction: the alert of high {title}{stage} no longer stands"

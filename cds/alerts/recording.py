"""Stores what a rescoring found: each spell's new state and the messages owed, all or nothing."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple
from uuid import uuid4

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection

from cds.advice import questions
from cds.advice.wording import inline
from cds.alerts.payload import Payload
from cds.alerts.spells import Quiet, Spell, decode_spells, encode_spells
from cds.alerts.transitions import Changes, Notice, next_changes, question_of, telling
from cds.alerts.verdicts import Reading
from cds.assessment.result import Assessment
from cds.models.model import Model
from cds.store import audit, card_overrides, outbox, watchlist
from cds.store.audit import Visit
from cds.store.watchlist import AlertRow

_NEWS = ("alert", "outcome")
_ONLY_FOR_THE_EHR = ("end", "resume")


class Policy(NamedTuple):
    """What is alerted on, and where to."""

    models: Sequence[Model]
    silent: Sequence[str]
    channels: Sequence[str]


class Recorder:
    def __init__(
        self, connection: Connection, visit: Visit, policy: Policy, reading: Reading
    ) -> None:
        self._connection, self._visit = connection, visit
        self._policy, self._reading = policy, reading

    def record(self, stored: list[AlertRow], *, is_baseline: bool) -> list[Spell]:
        """Gives the spells that stand afterwards."""
        connection, visit = self._connection, self._visit
        policy, reading = self._policy, self._reading
        if visit.retired:
            outbox.readdress(connection, visit)
        anchored = {model: found for model, found in reading.now.items() if found.anchor}
        standing = card_overrides.reconcile(connection, visit, anchored, reading.evidence.chart)
        overridden = {override.model for override in standing}
        groups = questions.by_question(policy.models, policy.silent)
        spells = [(self._group_of(spell, groups), spell) for spell in decode_spells(stored)]
        after: list[Spell] = []
        for group in [*groups, []]:
            tellers = telling(group, reading) or group
            reasons: dict[Quiet, bool] = {
                "baseline": is_baseline,
                "silent": any(model.id in policy.silent for model in group),
                "overridden": all(model.id in overridden for model in tellers),
            }
            quiet = next((reason for reason, holds in reasons.items() if holds), None)
            own = [spell for its_group, spell in spells if its_group == group]
            after += self._carry_out(next_changes(group, own, reading, quiet), group)

        rows = encode_spells(after)
        if set(rows) != set(stored):
            watchlist.set_alert_rows(connection, visit, rows)
        return after

    def _group_of(self, spell: Spell, groups: list[list[Model]]) -> list[Model]:
        """A spell stays with the models that speak for its question, if any are left."""
        own = next((g for g in groups if any(model.id == spell.model for model in g)), [])
        is_speaking = bool(own) and spell.model not in self._policy.silent
        if spell.question and not is_speaking and spell.quiet != "silent":
            speaking = (group for group in groups if group[0].id not in self._policy.silent)
            return next((g for g in speaking if question_of(g[0]) == spell.question), own)
        return own

    def _carry_out(self, changes: Changes, group: list[Model]) -> list[Spell]:
        for notice in changes.notices:
            kind, spell = notice
            model = next((model for model in self._policy.models if model.id == spell.model), None)
            now = self._reading.now.get(model) if model else None
            now = now or replace(spell.assessment, merged=list(self._visit.retired))
            if kind == "correction":
                card_overrides.end_those_of(self._connection, self._visit, spell.assessment)
            key = self._send(notice, model, group, now) if spell.key else None
            detail = {
                "mappings_version": now.mappings_version,
                "assessments": [audit.answered(now)],
            }
            change = {"change": kind, "alert": key, "quiet": spell.quiet}
            audit.record(self._connection, self._visit, "watch", detail | change)
        told = {notice.spell.key for notice in changes.notices if notice.kind in _NEWS} - {None}
        channels = tuple(self._policy.channels)
        return [replace(s, channels=channels) if s.key in told else s for s in changes.spells]

    def _send(
        self, notice: Notice, model: Model | None, group: list[Model], now: Assessment
    ) -> str:
        (kind, spell), visit = notice, self._visit
        created = datetime.fromtimestamp(time.time(), UTC).isoformat(timespec="seconds")
        payload = Payload(kind, visit.ehr, created, "", now, server=visit.server)
        if kind in _NEWS:
            assert model
            assert spell.key
            answers = {model: now, **questions.applying(group, self._reading.now)}
            key, payload.summary = spell.key, questions.summary(answers)
            payload.assessments = list(answers.values()) if len(answers) > 1 else []
        else:
            key, payload.corrects = str(uuid4()), spell.key
            if model and kind == "correction":
                payload.summary = _correction(model, spell.assessment)
        body = msgspec.json.encode(payload).decode()
        # A correction is owed wherever its alert went, even if that channel is off just now.
        is_owed = kind == "correction" and spell.channels
        for channel in spell.channels if is_owed else self._policy.channels:
            if channel == "fhir" or kind not in _ONLY_FOR_THE_EHR:
                outbox.enqueue(self._connection, visit, spell.model, key, kind, channel, body)
        return key


def _correction(model: Model, was: Assessment) -> str:
    if was.outcome:
        return f"Correction: the result of {was.outcome.text} no longer stands"
    stage = f" as of {model.stages[was.stage].label}" if was.stage in model.stages else ""
    title = inline(model.definition.short_title)
    return f"Correction: the alert of high {title}{stage} no longer stands"

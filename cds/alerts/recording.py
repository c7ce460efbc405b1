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
from cds.alerts.transitions import Changes, Notice, next_changes, telling
from cds.alerts.verdicts import Reading
from cds.assessment.result import Assessment
from cds.models.model import Model
from cds.store import alerts, audit, overrides
from cds.store.alerts import ModelsSpells
from cds.store.audit import Visit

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

    def record(self, stored: list[ModelsSpells], *, is_baseline: bool) -> list[Spell]:
        """Gives the spells that stand afterwards."""
        connection, visit = self._connection, self._visit
        policy, reading = self._policy, self._reading
        before = decode_spells(stored)
        if visit.retired:
            alerts.readdress(connection, visit)
        anchored = {model: found for model, found in reading.now.items() if found.anchor}
        overridden = {
            override.model for override in overrides.standing(connection, visit, anchored)
        }
        after: list[Spell] = []
        for group in questions.by_question(policy.models, policy.silent):
            tellers = telling(group, reading) or group
            reasons: dict[Quiet, bool] = {
                "baseline": is_baseline,
                "silent": group[0].id in policy.silent,
                "overridden": all(model.id in overridden for model in tellers),
            }
            quiet = next((reason for reason, holds in reasons.items() if holds), None)
            ids = {model.id for model in group}
            own = [spell for spell in before if spell.model in ids]
            after += self._carry_out(next_changes(group, own, reading, quiet), group)

        switched_off = Changes()
        for spell in before:
            if all(model.id != spell.model for model in policy.models):
                switched_off.end(spell, reading.today)
        after += self._carry_out(switched_off, [])

        rows = encode_spells(after)
        if visit.retired or set(rows) != set(stored):
            alerts.set_spells(connection, visit, rows)
        return after

    def _carry_out(self, changes: Changes, group: list[Model]) -> list[Spell]:
        for notice in changes.notices:
            kind, spell = notice
            model = next((model for model in group if model.id == spell.model), None)
            now = self._reading.now.get(model) if model else None
            now = now or replace(spell.assessment, merged=list(self._visit.retired))
            if kind == "correction":
                overrides.end_those_of(self._connection, self._visit, spell.assessment)
            key = self._send(notice, model, group, now) if spell.key else None
            detail = {
                "mappings_version": now.mappings_version,
                "assessments": [audit.answered(now)],
            }
            change = {"change": kind, "alert": key, "quiet": spell.quiet}
            audit.record(self._connection, self._visit, "watch", detail | change)
        return changes.spells

    def _send(
        self, notice: Notice, model: Model | None, group: list[Model], now: Assessment
    ) -> str:
        (kind, spell), visit = notice, self._visit
        created = datetime.fromtimestamp(time.time(), UTC).isoformat(timespec="seconds")
        payload = Payload(kind, visit.ehr, created, "", now, server=visit.server)
        if kind in ("alert", "outcome"):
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
        for channel in self._policy.channels:
            if channel == "fhir" or kind not in _ONLY_FOR_THE_EHR:
                alerts.enqueue(self._connection, visit, spell.model, key, kind, channel, body)
        return key


def _correction(model: Model, was: Assessment) -> str:
    if was.outcome:
        return f"Correction: the result of {was.outcome.text} no longer stands"
    stage = f" as of {model.stages[was.stage].label}" if was.stage in model.stages else ""
    title = inline(model.definition.short_title)
    return f"Correction: the alert of high {title}{stage} no longer stands"

"""Stores what a rescoring found: each spell's new state and the messages owed, all or nothing."""

from collections.abc import Iterable
from datetime import UTC, datetime
from uuid import uuid4

import msgspec
from sqlalchemy import Connection

from cds.advice import questions
from cds.advice.questions import Answers
from cds.advice.wording import inline
from cds.alerts.payload import Kind, Payload
from cds.alerts.transitions import High, Quiet, Step, has_new_gaps, next_step
from cds.assessment.episodes import episode_of, is_in_episode
from cds.assessment.result import Assessment
from cds.models.model import Model
from cds.settings import Settings
from cds.store import alerts, audit, overrides
from cds.store.audit import Visit


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _spell(content: str) -> High:
    return msgspec.json.decode(content, type=High)


class Recorder:
    def __init__(self, connection: Connection, visit: Visit, channels: list[str]) -> None:
        self._connection, self._visit, self._channels = connection, visit, channels
        self._spells: dict[str, High] = {}

    def record(
        self, models: Iterable[Model], found: Answers, settings: Settings, *, is_baseline: bool
    ) -> None:
        """`found` lacks those of the `models` that could not be assessed."""
        connection, visit = self._connection, self._visit
        self._load_spells()
        anchored = {model: assessment for model, assessment in found.items() if assessment.anchor}
        overridden = {o.model for o in overrides.standing(connection, visit, anchored)}
        for group in questions.by_question(models, settings.silent):
            answers = questions.applying(group, found)
            warning = questions.warning(answers)
            reasons: dict[Quiet, bool] = {
                "baseline": is_baseline,
                "silent": group[0].id in settings.silent,
                "overridden": all(model.id in overridden for model in warning or group),
            }
            quiet = next((reason for reason, holds in reasons.items() if holds), None)
            self._hand_over(group, found, warning)
            # A question has one spell. Its holder goes first, since it may give the spell up.
            for model in sorted(group, key=lambda model: model.id not in self._spells):
                before = self._spells.get(model.id)
                is_taken = before is None and any(other.id in self._spells for other in group)
                if model not in found or is_taken:
                    continue
                if step := next_step(model, before, found[model], model in warning, quiet):
                    self._take(step, model, {model: found[model], **answers}, quiet)

    def _load_spells(self) -> None:
        """A retired record's spells and messages become those of the record in use."""
        connection, visit = self._connection, self._visit
        self._spells = {m: _spell(text) for m, text in alerts.spells(connection, visit).items()}
        for retired in (Visit(visit.ehr, patient) for patient in visit.retired):
            alerts.readdress(connection, retired, visit.patient)
            for model, content in alerts.spells(connection, retired).items():
                alerts.set_spell(connection, retired, model, None)
                own, other = self._spells.get(model), _spell(content)
                if own is None or (other.key and not own.key):
                    self._set(model, other)
                elif other.key:
                    # Both records were alerted on. One Flag is enough.
                    was = msgspec.structs.replace(other.assessment, merged=list(visit.retired))
                    self._send("end", "", was, corrects=other.key)

    def _hand_over(self, group: list[Model], found: Answers, warning: list[Model]) -> None:
        """An alert stands, with no new message, while any of its question's models warns."""
        heir = next((model for model in warning if model.id not in self._spells), None)
        for model in group if heir else ():
            spell, now = self._spells.get(model.id), found.get(model)
            if not (heir and spell and now) or model in warning:
                continue
            if is_in_episode(heir, found[heir], spell.episode) and not has_new_gaps(
                spell.assessment, now
            ):
                self._set(model.id, None)
                self._set(heir.id, msgspec.structs.replace(spell, assessment=found[heir]))
                return

    def _set(self, model: str, spell: High | None) -> None:
        self._spells.pop(model, None)
        if spell:
            self._spells[model] = spell
        alerts.set_spell(self._connection, self._visit, model, _json(spell) if spell else None)

    def _take(self, step: Step, model: Model, answers: Answers, quiet: Quiet | None) -> None:
        """`answers` are the question's, with this model's first."""
        before, now, key = self._spells.get(model.id), answers[model], None
        if before and step.close is None:
            key, quiet = before.key, before.quiet
        elif before and before.key and step.close:
            text = _correction(model, before.assessment) if step.close == "correction" else ""
            self._send(step.close, text, now, corrects=before.key)
        if step.announce:
            kind: Kind = "outcome" if now.outcome else "alert"
            shared = list(answers.values()) if len(answers) > 1 else []
            key, quiet = self._send(kind, questions.summary(answers), now, shared), None
        episode = episode_of(model, now)
        self._set(model.id, High(episode, now, key, quiet) if step.is_high and episode else None)
        detail = {"mappings_version": now.mappings_version, "assessments": [audit.answered(now)]}
        change = {"alert": key if step.announce else None, "quiet": quiet, "closed": step.close}
        audit.record(self._connection, self._visit, "watch", detail | change)

    def _send(
        self,
        kind: Kind,
        text: str,
        now: Assessment,
        shared: list[Assessment] | None = None,
        corrects: str | None = None,
    ) -> str:
        key, created = str(uuid4()), datetime.now(UTC).isoformat(timespec="seconds")
        body = _json(Payload(kind, self._visit.ehr, created, text, now, corrects, shared or []))
        for channel in self._channels:
            if kind != "end" or channel == "fhir":
                alerts.enqueue(self._connection, self._visit, now.model, key, kind, channel, body)
        return key


def _correction(model: Model, was: Assessment) -> str:
    if was.outcome:
        return f"Correction: the result of {was.outcome.text} no longer stands"
    return f"Correction: the alert of high {inline(model.definition.short_title)} no longer stands"

"""The cards that were issued, and what clinicians did with them."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from cds.advice.overrides import Reason
from cds.assessment.episodes import episode_of, rules_of, sources_of, state_of
from cds.assessment.result import Assessment
from cds.models.model import Model
from cds.store import audit
from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.homes import Home
from cds.store.tables import cards, feedback, overrides

Fate = Literal["shown", "hidden", "silent"]
_DAY = 86_400
_INSERT = cards.insert()


class Issued(NamedTuple):
    uuid: str
    model: Model
    assessment: Assessment
    fate: Fate
    suggestions: Mapping[str, str]
    """Each suggestion's uuid, and the action that it offers."""
    holder: str
    """The id of the patient's record that holds the episode, so that an unmerge takes it along."""


class Response(NamedTuple):
    """One piece of feedback: the suggestions accepted or, with a reason, an override."""

    card: str
    accepted: Sequence[str] = ()
    reason: Reason | None = None
    comment: str | None = None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def issue(connection: Connection, visit: Visit, issued: Sequence[Issued]) -> None:
    now = time.time()
    rows = [
        {
            "uuid": uuid,
            "at": now,
            "ehr": visit.ehr,
            "server": visit.server,
            "patient": holder,
            "user": visit.user,
            "model": model.id,
            "fate": fate,
            "tier": assessment.tier,
            "state": state_of(assessment),
            "episode": _json(episode_of(model, assessment)),
            "missing": _json(assessment.missing),
            "suggestions": _json(suggestions),
            "rules": rules_of(assessment),
            "as_of": assessment.as_of,
            "sources": _json(sources_of(assessment)),
        }
        for uuid, model, assessment, fate, suggestions, holder in issued
    ]
    if rows:
        connection.execute(_INSERT, rows)


def patients_with_cards(store: Store, home: Home, since: float) -> set[str]:
    """Those whom a hook has found covered."""
    query = select(cards.c.patient).where(cards.c.server.in_(home.keys), cards.c.at >= since)
    with store.reading() as connection, store.unhurried(connection):
        return set(connection.scalars(query.distinct()))


def sharer_id(card: str, model: str) -> str:
    """A card that models share has a row for each. This is the key of all but the first."""
    return f"{card}+{model}"


def respond(
    store: Store,
    ehrs: Sequence[str],
    caller: str | None,
    responses: Sequence[Response],
    models: Collection[str],
    *,
    hide: bool,
) -> None:
    """Ignores feedback on any card that was not shown to one of these EHRs, and every repeat."""
    insert, now = store.insert_new(feedback), time.time()
    shown = select(cards).where(cards.c.ehr.in_(ehrs), cards.c.fate == "shown")
    with store.writing(durable=True) as connection:
        for response in responses:
            keys = [response.card, *(sharer_id(response.card, model) for model in models)]
            for card in connection.execute(shown.where(cards.c.uuid.in_(keys))).all():
                offered, reason = msgspec.json.decode(card.suggestions), response.reason
                accepted = [offered[s] for s in response.accepted if s in offered]
                outcome = "overridden" if reason else "accepted"
                row = {"card": card.uuid, "outcome": outcome, "comment": response.comment}
                for item in [reason.code] if reason else accepted:
                    if connection.execute(insert, row | {"item": item, "at": now}).rowcount != 1:
                        continue
                    visit = Visit(card.ehr, Home(card.server), card.patient, card.user, caller)
                    audit.record(connection, visit, outcome, {"model": card.model, "item": item})
                    if reason and hide:
                        override = _override(card._mapping, reason, now)
                        connection.execute(overrides.insert(), override)


def _override(card: Mapping[Any, Any], reason: Reason, now: float) -> dict[str, Any]:
    copied = {column.name: card[column.name] for column in overrides.c if column.name in card}
    ends = now + reason.days * _DAY if reason.days else None
    return copied | {"at": now, "reason": reason.code, "for_team": ends is None, "ends": ends}

"""The cards that were issued, and the feedback on them."""

import time
from collections.abc import Collection, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, select

from cds.advice.override_reasons import OverrideReason
from cds.assessment.assessment import Assessment
from cds.assessment.episodes import episode_of, rules_of, sources_of, state_of
from cds.models.model import Model
from cds.store import audit
from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.prepared import prepared_insert
from cds.store.server_keys import ServerKeys
from cds.store.tables import cards, feedback, overrides

Fate = Literal["shown", "hidden", "withheld", "silent"]
"""A card is hidden by an override, withheld by the `show` setting, or silent as its model is."""
_INSERT = prepared_insert(cards)


class Issued(NamedTuple):
    uuid: str
    model: Model
    assessment: Assessment
    fate: Fate
    suggestions: Mapping[str, str]
    """Each suggestion's uuid, and the action that it offers."""
    holder: str
    """The id of the record that holds the episode. The card stays with it if a merge is undone."""


class Response(NamedTuple):
    """One piece of feedback: the suggestions accepted or, with a reason, an override."""

    card: str
    accepted: Sequence[str] = ()
    reason: OverrideReason | None = None
    comment: str | None = None


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def issue(
    connection: Connection, visit: Visit, issued: Sequence[Issued], *, at_signing: bool = False
) -> None:
    now = time.time()
    for uuid, model, assessment, fate, suggestions, holder in issued:
        row = {
            "uuid": uuid,
            "at": now,
            "ehr": visit.ehr,
            "server": visit.server,
            "patient": holder,
            "user": visit.user,
            "model": model.id,
            "fate": fate,
            "at_signing": at_signing,
            "tier": assessment.tier,
            "state": state_of(assessment),
            "episode": _json(episode_of(model, assessment)),
            "missing": _json(assessment.missing),
            "suggestions": _json(suggestions),
            "rules": rules_of(assessment),
            "as_of": assessment.as_of,
            "sources": _json(sources_of(assessment)),
        }
        _INSERT.run(connection, row)


def patients_with_cards(store: Store, servers: Sequence[str], since: float) -> set[str]:
    """Returns the patients whom a hook has found to be covered by a model."""
    query = select(cards.c.patient).where(cards.c.server.in_(servers), cards.c.at >= since)
    with store.reading() as connection, store.without_time_limit(connection):
        return set(connection.scalars(query.distinct()))


def sharer_id(card: str, model: str) -> str:
    """Returns the row key for a further model on a shared card, which has a row for each model."""
    return f"{card}+{model}"


def respond(
    store: Store,
    ehrs: Sequence[str],
    caller: str | None,
    responses: Sequence[Response],
    models: Collection[str],
    *,
    hide: bool,
    zone: tzinfo | None,
) -> None:
    """Records feedback. With `hide`, a card that was overridden is hidden from then on.

    Repeats are ignored, and so is feedback on a card that was not shown to one of these EHRs.
    `zone` is the site's, in which a snooze runs until the morning.
    """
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
                    visit = Visit(
                        card.ehr, ServerKeys(card.server), card.patient, card.user, caller
                    )
                    audit.record(connection, visit, outcome, {"model": card.model, "item": item})
                    if reason and hide:
                        override = _override(card._mapping, reason, now, zone)
                        connection.execute(overrides.insert(), override)


def _override(
    card: Mapping[Any, Any], reason: OverrideReason, now: float, zone: tzinfo | None
) -> dict[str, Any]:
    copied = {column.name: card[column.name] for column in overrides.c if column.name in card}
    ends = reason.ends(now, zone)
    return copied | {"at": now, "reason": reason.code, "for_team": ends is None, "ends": ends}

"""The cards that were issued, the feedback on them, and the figures for `cds report`."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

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


@dataclass(slots=True)
class Usage:
    """How one model's cards have fared."""

    shown: int = 0
    hidden: int = 0
    """How many were hidden by an override."""
    withheld: int = 0
    """How many were not for that user or encounter, or were not warnings."""
    silent: int = 0
    accepted: int = 0
    overridden: int = 0
    suggestions: dict[str, int] = field(default_factory=dict)
    reasons: dict[str, int] = field(default_factory=dict)
    tiers: dict[str, int] = field(default_factory=dict)
    """This and `missing` count patients, each by their latest assessment."""
    missing: dict[str, int] = field(default_factory=dict)


def usage(store: Store, since: float = 0) -> dict[str, Usage]:
    """Returns the figures for each model id, over the cards that were issued `since` then."""
    report: dict[str, Usage] = defaultdict(Usage)
    recent, model, count = cards.c.at >= since, cards.c.model, func.count()
    fates = select(model, cards.c.fate, count).where(recent).group_by(model, cards.c.fate)
    responses = select(model, feedback.c.outcome).join(feedback, feedback.c.card == cards.c.uuid)
    responses = responses.where(recent).group_by(model, feedback.c.outcome)
    by_card = responses.add_columns(func.count(cards.c.uuid.distinct()))
    by_item = responses.add_columns(feedback.c.item, count).group_by(feedback.c.item)

    tiers: dict[str, Counter[str]] = defaultdict(Counter)
    missing: dict[str, Counter[str]] = defaultdict(Counter)
    with store.reading() as connection, store.without_time_limit(connection):
        for name, figure, total in (*connection.execute(fates), *connection.execute(by_card)):
            setattr(report[name], figure, total)
        for name, response, item, total in connection.execute(by_item.order_by(count.desc())):
            counts = report[name].suggestions if response == "accepted" else report[name].reasons
            counts[item] = total
        for card in _latest_cards(connection, since):
            # The only card of a model that no longer applies is that of its predicted event.
            untiered = "incomplete" if "incomplete" in card.state else "outcome"
            tiers[card.model][card.tier or untiered] += 1
            missing[card.model].update(msgspec.json.decode(card.missing))
    for name, figures in report.items():
        figures.tiers = dict(tiers[name].most_common())
        figures.missing = dict(missing[name].most_common())
    return dict(sorted(report.items()))


def _latest_cards(connection: Connection, since: float) -> Iterable[Any]:
    """Returns each patient's latest card from each model. A draft may never have been signed."""
    place = func.row_number().over(
        partition_by=(cards.c.model, cards.c.server, cards.c.patient), order_by=cards.c.at.desc()
    )
    columns = cards.c.model, cards.c.tier, cards.c.state, cards.c.missing, place.label("place")
    ranked = select(*columns).where(cards.c.at >= since, ~cards.c.at_signing).subquery()
    return connection.execute(select(ranked).where(ranked.c.place == 1))


class OverrideComment(msgspec.Struct):
    """What a clinician wrote on dismissing a card. It is free text, and may name the patient."""

    at: datetime
    reason: str
    tier: str | None
    at_signing: bool
    text: str


def override_comments(store: Store, since: float = 0) -> dict[str, list[OverrideComment]]:
    """Returns each model's, the newest first, on the cards that were issued `since` then."""
    of_card = cards.c.model, cards.c.tier, cards.c.at_signing
    query = select(*of_card, feedback.c.at, feedback.c.item, feedback.c.comment)
    query = query.join(feedback, feedback.c.card == cards.c.uuid)
    query = query.where(cards.c.at >= since, feedback.c.comment.is_not(None))
    by_model = defaultdict(list)
    with store.reading() as connection, store.without_time_limit(connection):
        for row in connection.execute(query.order_by(feedback.c.at.desc())):
            at = datetime.fromtimestamp(row.at, UTC)
            comment = OverrideComment(at, row.item, row.tier, row.at_signing, row.comment)
            by_model[row.model].append(comment)
    return dict(by_model)

"""How each model's cards have fared: the figures and comments for `cds report`."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, func, select

from cds.store.database import Store
from cds.store.tables import cards, feedback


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
        alike = Counter(map(tuple, _latest_cards(connection, since)))
        for (name, tier, state, lacking), patients in alike.items():
            # The only card of a model that no longer applies is that of its predicted event.
            untiered = "incomplete" if "incomplete" in state else "outcome"
            tiers[name][tier or untiered] += patients
            missing[name].update(dict.fromkeys(msgspec.json.decode(lacking), patients))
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
    return connection.execute(select(*ranked.c[:-1]).where(ranked.c.place == 1))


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

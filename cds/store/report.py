"""How each model's cards have fared."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec
from sqlalchemy import func, select

from cds.store.database import Store
from cds.store.tables import cards, feedback


@dataclass(slots=True)
class Usage:
    shown: int = 0
    hidden: int = 0
    """By an override."""
    silent: int = 0
    accepted: int = 0
    overridden: int = 0
    suggestions: dict[str, int] = field(default_factory=dict)
    reasons: dict[str, int] = field(default_factory=dict)
    tiers: dict[str, int] = field(default_factory=dict)
    """This and `missing` count patients, each by their latest assessment."""
    missing: dict[str, int] = field(default_factory=dict)


def usage(store: Store, since: float = 0) -> dict[str, Usage]:
    report: dict[str, Usage] = defaultdict(Usage)
    recent, model, count = cards.c.at >= since, cards.c.model, func.count()
    fates = select(model, cards.c.fate, count).where(recent).group_by(model, cards.c.fate)
    responses = select(model, feedback.c.outcome).join(feedback, feedback.c.card == cards.c.uuid)
    responses = responses.where(recent).group_by(model, feedback.c.outcome)
    by_card = responses.add_columns(func.count(cards.c.uuid.distinct()))
    by_item = responses.add_columns(feedback.c.item, count).group_by(feedback.c.item)
    place = func.row_number().over(
        partition_by=(model, cards.c.server, cards.c.patient), order_by=cards.c.at.desc()
    )
    ranked = (
        select(model, cards.c.tier, cards.c.state, cards.c.missing, place.label("place"))
        .where(recent)
        .subquery()
    )

    tiers: dict[str, Counter[str]] = defaultdict(Counter)
    missing: dict[str, Counter[str]] = defaultdict(Counter)
    with store.reading() as connection, store.unhurried(connection):
        for name, figure, total in (*connection.execute(fates), *connection.execute(by_card)):
            setattr(report[name], figure, total)
        for name, outcome, item, total in connection.execute(by_item.order_by(count.desc())):
            (report[name].suggestions if outcome == "accepted" else report[name].reasons)[item] = (
                total
            )
        for name, tier, state, unknown, _ in connection.execute(
            select(ranked).where(ranked.c.place == 1)
        ):
            # The only card of a model that no longer applies is that of its predicted event.
            tiers[name][tier or ("incomplete" if "incomplete" in state else "outcome")] += 1
            missing[name].update(msgspec.json.decode(unknown))
    for name, figures in report.items():
        figures.tiers, figures.missing = (
            dict(tiers[name].most_common()),
            dict(missing[name].most_common()),
        )
    return dict(sorted(report.items()))

"""Overrides: a card that a clinician dismissed stays hidden until its news changes.

An override with an end date is a *snooze*, and hides the card only from the user who made it. One
without is for the whole team. Cards at signing have overrides of their own: one dismissed on
opening the chart still shows when the treatment is decided, and one about a draft hides no other.
"""

import time
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, or_, select

from cds.assessment.assessment import Assessment
from cds.assessment.episodes import (
    episode_of,
    has_another_tier,
    is_in_episode,
    is_old_news,
    rules_of,
)
from cds.chart.chart import Chart
from cds.chart.entries import Episode
from cds.chart.references import resource_of
from cds.models.model import Model
from cds.store import audit
from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import cards, feedback, overrides

_decode_episode = msgspec.json.Decoder(Episode).decode


class Override(NamedTuple):
    id: int
    at: float
    user: str
    model: str
    state: str
    episode: str
    reason: str
    for_team: bool
    ends: float | None
    rules: str | None
    """This, `as_of` and `sources` tell what the dismissed card rested on, where that is known."""
    as_of: str | None
    sources: str | None
    at_signing: bool

    def concerns(self, user: str | None) -> bool:
        return self.for_team or self.user == user

    def is_of_episode(self, model: Model, found: Assessment) -> bool:
        return is_in_episode(model, found, _decode_episode(self.episode))

    def is_of_earlier_episode(self, model: Model, found: Assessment) -> bool:
        current, own = episode_of(model, found), _decode_episode(self.episode)
        is_later = bool(current and current.day and own.day and current.day > own.day)
        return is_later and not self.is_of_episode(model, found)


NOT_ENDED = or_(overrides.c.ends.is_(None), overrides.c.ends > bindparam("now"))
_IN_FORCE = select(*(overrides.c[name] for name in Override._fields)).where(
    overrides.c.server == bindparam("server"),
    overrides.c.patient == bindparam("patient"),
    overrides.c.at_signing == bindparam("at_signing"),
    NOT_ENDED,
)


def _in_force(connection: Connection, visit: Visit, *, at_signing: bool = False) -> list[Override]:
    common = {"now": time.time(), "at_signing": at_signing}
    return [
        Override._make(row)
        for server in visit.server_keys.all
        for patient in visit.patients
        for row in connection.execute(
            _IN_FORCE, {"server": server, "patient": patient, **common}
        ).all()
    ]


def _end(connection: Connection, ended: list[int]) -> None:
    if ended:
        those = overrides.update().where(overrides.c.id.in_(ended))
        connection.execute(those.values(ends=time.time()))


def reconcile(
    connection: Connection,
    visit: Visit,
    found: Mapping[Model, Assessment],
    chart: Chart | None,
    *,
    at_signing: bool = False,
) -> list[Override]:
    """Ends the overrides that the record has outdated, and returns those that hide a card now.

    A visit with no user gets only the team's overrides. One that does not fit today's assessment
    is passed over. It is ended for good only when the `chart` has given the patient another tier,
    so that a patient who goes from high to low and back to high gets a card again.
    """
    models = {model.id: model for model in found}
    fitting, ended = [], []
    for override in _in_force(connection, visit, at_signing=at_signing):
        model = models.get(override.model)
        if not (model and override.is_of_episode(model, found[model])):
            continue
        if is_old_news(found[model], override.state):
            if override.concerns(visit.user):
                fitting.append(override)
        elif chart and _record_has_changed_tier(override, found[model], chart):
            ended.append(override.id)
    _end(connection, ended)
    return fitting


def is_hidden(on_card: Mapping[Model, Assessment], overridden: Collection[str]) -> bool:
    """An overridden card that several models share comes back when one has a new tier."""
    unseen = [found for model, found in on_card.items() if model.id not in overridden]
    return len(unseen) < len(on_card) and not any(found.tier for found in unseen)


def _record_has_changed_tier(override: Override, assessment: Assessment, chart: Chart) -> bool:
    """Whether the tier has truly changed, and not through an outage, new rules or the clock."""
    return (
        has_another_tier(assessment, override.state)
        and not assessment.gaps
        and override.rules in (None, rules_of(assessment))
        and assessment.as_of >= (override.as_of or "")
        and chart.received().keys() >= _resources_seen(override)
    )


def _resources_seen(override: Override) -> set[str]:
    sources = msgspec.json.decode(override.sources or "[]", type=list[str])
    return set(filter(None, map(resource_of, sources)))


def end_those_of(connection: Connection, visit: Visit, taken_back: Assessment) -> None:
    """Ends the overrides of an answer that the record took back. If it returns, it is news."""
    seen = (o for o in _in_force(connection, visit) if o.model == taken_back.model)
    _end(connection, [o.id for o in seen if is_old_news(taken_back, o.state)])


def overrides_for(store: Store, visit: Visit) -> list[Override]:
    """Returns the user's own and the team's that are in force on either hook, the oldest first."""
    with store.reading() as connection:
        both = _in_force(connection, visit) + _in_force(connection, visit, at_signing=True)
    return sorted(override for override in both if override.concerns(visit.user))


def comments_on(store: Store, ids: Collection[int]) -> dict[int, str]:
    """Returns what was written with these overrides, by their ids.

    A comment is kept with the feedback that made the override, at the very same moment.
    """
    copied = ("server", "patient", "user", "model", "at_signing")
    query = (
        select(overrides.c.id, feedback.c.comment)
        .join(feedback, (feedback.c.at == overrides.c.at) & (feedback.c.item == overrides.c.reason))
        .join(cards, cards.c.uuid == feedback.c.card)
        .where(overrides.c.id.in_(ids), feedback.c.comment.is_not(None))
        .where(*(cards.c[name] == overrides.c[name] for name in copied))
    )
    with store.reading() as connection:
        return {row.id: row.comment for row in connection.execute(query)}


def undo(store: Store, visit: Visit, *ids: int) -> bool:
    """Returns whether any was still in force.

    Anyone on the team may undo a team override; only its maker may undo a snooze.
    """
    now, undone = time.time(), False
    change = overrides.update().where(
        overrides.c.server.in_(visit.server_keys.all),
        overrides.c.patient.in_(visit.patients),
        or_(overrides.c.for_team, overrides.c.user == visit.user),
        or_(overrides.c.ends.is_(None), overrides.c.ends > now),
    )
    with store.writing(durable=True) as connection:
        for each in ids:
            if connection.execute(change.where(overrides.c.id == each).values(ends=now)).rowcount:
                audit.record(connection, visit, "undo-override", {"override": each})
                undone = True
    return undone

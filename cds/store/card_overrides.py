"""Overrides: a card that a clinician dismissed stays hidden until its news changes.

An override with an end date is a *snooze*, and hides the card only from the user who made it. One
without is for the whole team. Cards at signing have overrides of their own: one dismissed on
opening the chart still shows when the treatment is decided, and one about a draft hides no other.
"""

import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, or_, select

from cds.assessment.assessment import Assessment
from cds.assessment.episodes import has_another_tier, is_in_episode, is_old_news, rules_of
from cds.chart.chart import Chart
from cds.chart.entries import Episode
from cds.chart.references import resource_of
from cds.models.model import Model
from cds.store import audit
from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import overrides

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


_IN_FORCE = select(*(overrides.c[name] for name in Override._fields)).where(
    overrides.c.server == bindparam("server"),
    overrides.c.patient == bindparam("patient"),
    overrides.c.at_signing == bindparam("at_signing"),
    or_(overrides.c.ends.is_(None), overrides.c.ends > bindparam("now")),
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
        if not (model and is_in_episode(model, found[model], _decode_episode(override.episode))):
            continue
        if is_old_news(found[model], override.state):
            if override.for_team or override.user == visit.user:
                fitting.append(override)
        elif chart and _record_has_changed_tier(override, found[model], chart):
            ended.append(override.id)
    _end(connection, ended)
    return fitting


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


def undo(store: Store, visit: Visit, override_id: int) -> bool:
    """Anyone on the team may undo a team override; only its maker may undo a snooze."""
    mine = or_(overrides.c.for_team, overrides.c.user == visit.user)
    change = overrides.update().where(
        overrides.c.id == override_id,
        overrides.c.server.in_(visit.server_keys.all),
        overrides.c.patient.in_(visit.patients),
        mine,
    )
    with store.writing(durable=True) as connection:
        undone = connection.execute(change.values(ends=time.time())).rowcount == 1
        if undone:
            audit.record(connection, visit, "undo-override", {"override": override_id})
    return undone

"""Overrides: a dismissed card stays hidden until its snooze ends or its news changes."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, bindparam, or_, select

from cds.assessment.episodes import is_in_episode, is_old_news
from cds.assessment.result import Assessment
from cds.chart.entries import Episode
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


_IN_FORCE = select(*(overrides.c[name] for name in Override._fields)).where(
    overrides.c.ehr == bindparam("ehr"),
    overrides.c.patient == bindparam("patient"),
    or_(overrides.c.ends.is_(None), overrides.c.ends > bindparam("now")),
)


def standing(
    connection: Connection, visit: Visit, found: Mapping[Model, Assessment]
) -> list[Override]:
    """The overrides that hide these assessments from this user; with no user, the team's only.

    Any that no longer fits is ended for good, so that high, low and high again shows again. If
    part of the record went unread, it is only set aside: an outage is not a change of tier.
    """
    now, models = time.time(), {model.id: model for model in found}
    keys = ({"ehr": visit.ehr, "patient": patient, "now": now} for patient in visit.patients)
    rows = [row for key in keys for row in connection.execute(_IN_FORCE, key).all()]
    fitting, lapsed = [], []
    for override in map(Override._make, rows):
        model = models.get(override.model)
        if model is None:
            continue
        assessment, episode = found[model], _decode_episode(override.episode)
        if not is_old_news(assessment, override.state) or not is_in_episode(
            model, assessment, episode
        ):
            if not assessment.gaps:
                lapsed.append(override.id)
        elif override.for_team or override.user == visit.user:
            fitting.append(override)
    if lapsed:
        connection.execute(overrides.update().where(overrides.c.id.in_(lapsed)).values(ends=now))
    return fitting


def undo(store: Store, visit: Visit, override_id: int) -> bool:
    """Anyone on the team may undo a team override; only its maker may undo a snooze."""
    mine = or_(overrides.c.for_team, overrides.c.user == visit.user)
    change = overrides.update().where(
        overrides.c.id == override_id,
        overrides.c.ehr == visit.ehr,
        overrides.c.patient.in_(visit.patients),
        mine,
    )
    with store.writing(durable=True) as connection:
        undone = connection.execute(change.values(ends=time.time())).rowcount == 1
        if undone:
            audit.record(connection, visit, "undo-override", {"override": override_id})
    return undone

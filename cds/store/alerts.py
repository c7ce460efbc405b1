"""Who is in a firm high tier, and the outbox of what must be said about it."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import highs, outbox, secrets, watched, watches

_FIRST_RETRY = 5
_LAST_RETRY = 900


class Message(NamedTuple):
    id: int
    key: str
    channel: str
    patient: str
    model: str
    body: str
    attempts: int
    tried: float
    next_try: float


def spells(connection: Connection, visit: Visit) -> dict[str, str]:
    """Each model's current high spell, as stored."""
    own = (highs.c.ehr == visit.ehr) & (highs.c.patient == visit.patient)
    return dict(connection.execute(select(highs.c.model, highs.c.content).where(own)).all())


def set_spell(connection: Connection, visit: Visit, model: str, content: str | None) -> None:
    key = {"ehr": visit.ehr, "patient": visit.patient, "model": model}
    connection.execute(highs.delete().filter_by(**key))
    if content:
        connection.execute(highs.insert(), key | {"content": content})


def readdress(connection: Connection, retired: Visit, patient: str) -> None:
    """What is still to be sent stays ahead of whatever is said of the merged record next."""
    waiting = outbox.update().filter_by(ehr=retired.ehr, patient=retired.patient, delivered=None)
    connection.execute(waiting.values(patient=patient))


def enqueue(
    connection: Connection, visit: Visit, model: str, key: str, kind: str, channel: str, body: str
) -> None:
    row = {"at": time.time(), "ehr": visit.ehr, "patient": visit.patient, "model": model}
    row |= {"key": key, "kind": kind, "channel": channel, "body": body}
    connection.execute(outbox.insert(), row | {"attempts": 0, "tried": 0, "next_try": 0})


def undelivered(store: Store, visit: Visit) -> list[Message]:
    """Oldest first."""
    query = select(*(outbox.c[name] for name in Message._fields)).order_by(outbox.c.id)
    own = query.filter_by(ehr=visit.ehr, patient=visit.patient, delivered=None)
    with store.reading() as connection:
        return list(map(Message._make, connection.execute(own)))


def settle(store: Store, message: Message, error: str | None) -> None:
    now = time.time()
    wait = min(_FIRST_RETRY * 2 ** min(message.attempts, 20), _LAST_RETRY)
    outcome = (
        {"next_try": now + wait, "error": error} if error else {"delivered": now, "error": None}
    )
    with store.writing(durable=True) as connection:
        connection.execute(
            outbox.update()
            .filter_by(id=message.id)
            .values(attempts=message.attempts + 1, tried=now, **outcome)
        )


def history(store: Store) -> Iterator[dict[str, Any]]:
    columns = (column for column in outbox.c if column.name not in ("id", "body"))
    with store.reading() as connection, store.unhurried(connection):
        for row in connection.execute(select(*columns).order_by(outbox.c.id)).mappings().all():
            state = "sent" if row["delivered"] else "failing" if row["attempts"] else "pending"
            yield {"state": state, **row}


class Backlog(NamedTuple):
    messages: int
    oldest: float | None
    failing: int
    last_search: float | None


def backlog(store: Store) -> Backlog:
    waiting = select(func.count(), func.min(outbox.c.at)).where(outbox.c.delivered.is_(None))
    with store.reading() as connection:
        messages, oldest = connection.execute(waiting).one()
        failing = sum(
            connection.scalar(select(func.count(t.c.error))) or 0 for t in (watches, watched)
        )
        return Backlog(
            messages, oldest, failing, connection.scalar(select(func.min(watches.c.tried)))
        )


def shared_secret(store: Store, name: str, proposed: str) -> str:
    """The secret that was stored first under this name."""
    with store.writing(durable=True) as connection:
        connection.execute(store.insert_new(secrets), {"name": name, "value": proposed})
        return str(connection.scalar(select(secrets.c.value).filter_by(name=name)))

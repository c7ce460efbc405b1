"""Who is in a firm high tier, and the outbox of what must be said about it."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.schedule import Schedule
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


class ModelsSpells(NamedTuple):
    patient: str
    model: str
    content: str
    """A JSON list."""
    open_until: str
    """The last day on which any of them may need a correction. It keeps the patient watched."""


def spells(connection: Connection, visit: Visit) -> list[ModelsSpells]:
    """The person's, under any of their ids. Those of the record in use come first."""
    theirs = (highs.c.server == visit.server) & highs.c.patient.in_(visit.patients)
    query = select(highs.c.patient, highs.c.model, highs.c.content, highs.c.open_until).where(
        theirs
    )
    order = highs.c.patient != visit.patient, highs.c.patient, highs.c.model
    return list(map(ModelsSpells._make, connection.execute(query.order_by(*order))))


def set_spells(connection: Connection, visit: Visit, rows: Iterable[ModelsSpells]) -> None:
    """Replaces all of the person's, under any of their ids."""
    theirs = (highs.c.server == visit.server) & highs.c.patient.in_(visit.patients)
    connection.execute(highs.delete().where(theirs))
    for row in rows:
        connection.execute(highs.insert(), {"server": visit.server, **row._asdict()})


def readdress(connection: Connection, visit: Visit) -> None:
    """What is still to be sent of a retired record stays ahead of whatever is said next."""
    waiting = outbox.update().filter_by(server=visit.server, delivered=None)
    retired = outbox.c.patient.in_(visit.retired)
    connection.execute(waiting.where(retired).values(patient=visit.patient))


def enqueue(
    connection: Connection, visit: Visit, model: str, key: str, kind: str, channel: str, body: str
) -> None:
    row = {"at": time.time(), "ehr": visit.ehr, "server": visit.server, "patient": visit.patient}
    row |= {"model": model, "key": key, "kind": kind, "channel": channel, "body": body}
    connection.execute(outbox.insert(), row | {"attempts": 0, "tried": 0, "next_try": 0})


def _is_due(schedule: Schedule) -> ColumnElement[bool]:
    if schedule.ignores_back_off:
        # Another watcher's attempt during this same pass counts as the pass's one attempt.
        return schedule.is_stale(outbox.c.tried)
    now = time.time()
    return (outbox.c.next_try <= now) | (outbox.c.tried > now)


def messages_due(
    store: Store,
    server: str,
    channel: str,
    lines: Mapping[str, str],
    schedule: Schedule,
    *,
    retries: bool,
) -> list[int]:
    """The ids of the messages to try now: either first attempts, or `retries`.

    A patient's messages wait in a line for each question, and only the first of a line is sent.
    `lines` names each model's line.
    """
    line = case(dict(lines), value=outbox.c.model, else_=outbox.c.model).label("line")
    waiting = (
        select(outbox.c.id, outbox.c.patient, line)
        .filter_by(delivered=None, server=server, channel=channel)
        .subquery()
    )
    firsts = select(func.min(waiting.c.id)).group_by(waiting.c.patient, waiting.c.line)
    is_wanted = outbox.c.attempts > 0 if retries else outbox.c.attempts == 0
    query = select(outbox.c.id).where(outbox.c.id.in_(firsts), is_wanted, _is_due(schedule))
    with store.reading() as connection:
        return list(connection.scalars(query.order_by(outbox.c.tried, outbox.c.id)))


def message_if_due(store: Store, message_id: int, schedule: Schedule) -> Message | None:
    query = select(*(outbox.c[name] for name in Message._fields)).where(_is_due(schedule))
    with store.reading() as connection:
        row = connection.execute(query.filter_by(id=message_id, delivered=None)).first()
    return Message._make(row) if row else None


def settle(store: Store, message: Message, error: str | None) -> None:
    now = time.time()
    wait = min(_FIRST_RETRY * 2 ** min(message.attempts, 20), _LAST_RETRY)
    outcome = (
        {"next_try": now + wait, "error": error} if error else {"delivered": now, "error": None}
    )
    with store.writing(durable=True) as connection:
        connection.execute(
            outbox.update()
            .filter_by(id=message.id, delivered=None)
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


def backlog(store: Store, dropped: Collection[str] = ()) -> Backlog:
    """The `dropped` servers are no longer watched, so they are neither idle nor failing."""
    waiting = select(func.count(), func.min(outbox.c.at)).where(outbox.c.delivered.is_(None))
    searched = select(func.min(watches.c.tried)).where(watches.c.server.not_in(dropped))
    errors = (
        select(func.count(table.c.error)).where(table.c.server.not_in(dropped))
        for table in (watches, watched)
    )
    with store.reading() as connection:
        messages, oldest = connection.execute(waiting).one()
        failing = sum(connection.scalar(query) or 0 for query in errors)
        return Backlog(messages, oldest, failing, connection.scalar(searched))


def shared_secret(store: Store, name: str, proposed: str) -> str:
    """The secret that was stored first under this name."""
    with store.writing(durable=True) as connection:
        connection.execute(store.insert_new(secrets), {"name": name, "value": proposed})
        return str(connection.scalar(select(secrets.c.value).filter_by(name=name)))

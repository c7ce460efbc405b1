"""The messages that alerts must send. Each stays here, and is retried, until it is delivered."""

import time
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, bindparam, case, func, select

from cds.store.audit import Visit
from cds.store.database import Store
from cds.store.tables import outbox, secrets, watched, watches
from cds.store.work_queue import Schedule

_FIRST_RETRY = 5
_LONGEST_RETRY = 900
_ANY_UNDELIVERED = (
    select(outbox.c.id)
    .filter_by(delivered=None, server=bindparam("server"), channel=bindparam("channel"))
    .limit(1)
)


class OutboxMessage(NamedTuple):
    id: int
    key: str
    channel: str
    patient: str
    model: str
    body: str
    attempts: int


def readdress(connection: Connection, visit: Visit) -> None:
    """Moves a retired record's unsent messages to the id in use, so that they stay in order."""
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
    queues: Mapping[str, str],
    schedule: Schedule,
    *,
    retries: bool,
) -> list[int]:
    """Returns the ids of the messages to try now: either first attempts, or `retries`.

    A patient's messages wait in one queue for each question, and only the first in a queue is sent.
    So a correction never overtakes its alert. `queues` names the queue for each model id.
    """
    with store.reading() as connection:
        # This is asked many times a second, and building the query below costs far more.
        if not connection.scalar(_ANY_UNDELIVERED, {"server": server, "channel": channel}):
            return []
    queue = case(dict(queues), value=outbox.c.model, else_=outbox.c.model).label("queue")
    waiting = (
        select(outbox.c.id, outbox.c.patient, queue)
        .filter_by(delivered=None, server=server, channel=channel)
        .subquery()
    )
    firsts = select(func.min(waiting.c.id)).group_by(waiting.c.patient, waiting.c.queue)
    is_wanted = outbox.c.attempts > 0 if retries else outbox.c.attempts == 0
    query = select(outbox.c.id).where(outbox.c.id.in_(firsts), is_wanted, _is_due(schedule))
    with store.reading() as connection:
        return list(connection.scalars(query.order_by(outbox.c.tried, outbox.c.id)))


def message_if_due(store: Store, message_id: int, schedule: Schedule) -> OutboxMessage | None:
    query = select(*(outbox.c[name] for name in OutboxMessage._fields)).where(_is_due(schedule))
    with store.reading() as connection:
        row = connection.execute(query.filter_by(id=message_id, delivered=None)).first()
    return OutboxMessage._make(row) if row else None


def settle(store: Store, message: OutboxMessage, error: str | None) -> None:
    """Records an attempt to deliver. After each failure the next try waits twice as long."""
    now = time.time()
    wait = min(_FIRST_RETRY * 2 ** min(message.attempts, 20), _LONGEST_RETRY)
    result = (
        {"next_try": now + wait, "error": error} if error else {"delivered": now, "error": None}
    )
    with store.writing(durable=True) as connection:
        connection.execute(
            outbox.update()
            .filter_by(id=message.id, delivered=None)
            .values(attempts=message.attempts + 1, tried=now, **result)
        )


def history(store: Store) -> Iterator[dict[str, Any]]:
    """Yields every message without its body, oldest first."""
    columns = (column for column in outbox.c if column.name not in ("id", "body"))
    with store.reading() as connection, store.without_time_limit(connection):
        for row in connection.execute(select(*columns).order_by(outbox.c.id)).mappings().all():
            state = "sent" if row["delivered"] else "failing" if row["attempts"] else "pending"
            yield {"state": state, **row}


class Backlog(NamedTuple):
    messages: int
    """How many messages are undelivered."""
    oldest: float | None
    """When the oldest of those was made."""
    failing: int
    """How many searches and rescorings failed when they were last tried."""
    last_search: float | None
    """When the server that has waited longest was last searched."""


def backlog(store: Store, dropped: Collection[str] = ()) -> Backlog:
    """Says how far behind the watcher is. The `dropped` servers are no longer watched."""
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
    """Returns the secret with this name. If there is none yet, `proposed` becomes it."""
    with store.writing(durable=True) as connection:
        connection.execute(store.insert_new(secrets), {"name": name, "value": proposed})
        return str(connection.scalar(select(secrets.c.value).filter_by(name=name)))

"""Deletes what is older than the site keeps. Whatever is still in force always stays."""

import logging
import threading
import time
from typing import Any

from sqlalchemy import Column, ColumnElement, exists, select, true

from cds.store.database import Store, StoreError
from cds.store.tables import audit, cards, entries, feedback, outbox, overrides, people, rejections

log = logging.getLogger(__name__)

_EVERY = 3600
# Small transactions with pauses between them, so that hooks are not kept waiting.
_BATCH = 2000
_PAUSE = 0.01


def purge(store: Store, days: float) -> None:
    cutoff = time.time() - days * 86_400
    is_of_old_card = exists().where(cards.c.uuid == feedback.c.card, cards.c.at < cutoff)
    has_entries, has_rejections = (
        exists().where(table.c.server == people.c.server, table.c.patient == people.c.patient)
        for table in (entries, rejections)
    )
    has_stale_copy = entries.c.content.contains('"has_stale_copy":true')
    expired: list[tuple[Column[Any], ColumnElement[bool]]] = [
        (audit.c.id, audit.c.at < cutoff),
        (feedback.c.card, is_of_old_card),
        (cards.c.uuid, cards.c.at < cutoff),
        (overrides.c.id, overrides.c.ends < cutoff),
        (entries.c.id, (entries.c.withdrawn < cutoff) & ~has_stale_copy),
        (rejections.c.id, rejections.c.undone < cutoff),
        (people.c.patient, ~has_entries & ~has_rejections),
        (outbox.c.id, outbox.c.delivered < cutoff),
    ]
    for key, is_old in expired:
        _delete_in_batches(store, key, is_old)


def _delete_in_batches(store: Store, key: Column[Any], is_old: ColumnElement[bool]) -> None:
    """Each batch starts where the last one ended, so that the table is read only once."""
    remaining: ColumnElement[bool] = true()
    while True:
        with store.reading() as connection, store.without_time_limit(connection):
            query = select(key).where(remaining, is_old).order_by(key).limit(_BATCH)
            batch = connection.scalars(query).all()
        if not batch:
            return
        with store.writing() as connection:
            connection.execute(key.table.delete().where(key.in_(batch), is_old))
        remaining = key > batch[-1]
        time.sleep(_PAUSE)


def keep_purging(store: Store, days: float) -> None:
    def loop() -> None:
        while True:
            try:
                purge(store, days)
            except StoreError as error:
                log.error("could not apply retention: %s", error)
            time.sleep(_EVERY)

    threading.Thread(target=loop, name="retention", daemon=True).start()

"""Sends a stored message, and records how that went."""

import logging
from collections.abc import Callable

from cds.advice.written_resources import InvalidResource
from cds.alerts.work_done import OUR_FAULT, Done
from cds.core.logs import log_fault
from cds.fhir.http import FetchError
from cds.store import outbox
from cds.store.database import Store
from cds.store.outbox import OutboxMessage
from cds.store.work_queue import Claims, Schedule

log = logging.getLogger(__name__)


class MessageSender:
    def __init__(self, store: Store, claims: Claims, send: Callable[[OutboxMessage], None]) -> None:
        self._store, self._claims, self._send = store, claims, send
        self._unrecorded: dict[int, str | None] = {}
        """By message id, the result of an attempt that could not be stored, so is not repeated."""

    def deliver(self, message_id: int, schedule: Schedule) -> Done | None:
        """Returns None if the message is not due, or another thread or watcher has it."""
        # Taking the claim is a write, so nothing is sent while the store cannot be written.
        with self._claims.holding(f"message {message_id}") as is_ours:
            message = outbox.message_if_due(self._store, message_id, schedule) if is_ours else None
            if message is None:
                return None
            if message.id not in self._unrecorded:
                self._unrecorded[message.id] = self._attempt(message)
            outbox.settle(self._store, message, self._unrecorded[message.id])
            error = self._unrecorded.pop(message.id)
        return Done.UNDELIVERED if error else Done.DELIVERED

    def _attempt(self, message: OutboxMessage) -> str | None:
        """Sends the message, and returns the reason if that fails."""
        try:
            self._send(message)
        except (FetchError, InvalidResource) as failure:
            error = str(failure)
        except Exception as bug:
            log_fault("delivering a message", bug)
            error = OUR_FAULT
        else:
            return None
        log.error("could not deliver %s by %s: %s", message.key, message.channel, error)
        return error

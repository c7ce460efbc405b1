"""Sends one stored message, and records how that went."""

import logging
from collections.abc import Callable

from cds.advice.validation import InvalidResource
from cds.core.logs import log_fault
from cds.fhir.http import FetchError
from cds.store import outbox
from cds.store.database import Store
from cds.store.outbox import OutboxMessage
from cds.store.work_queue import Claims, Schedule

log = logging.getLogger(__name__)

OUR_FAULT = "the service failed on it; the log says where"


class Courier:
    """Delivers through one channel."""

    def __init__(self, store: Store, claims: Claims, send: Callable[[OutboxMessage], None]) -> None:
        self._store, self._claims, self._send = store, claims, send
        self._unrecorded: dict[int, str | None] = {}
        """By message, how each attempt went that the store has not yet taken note of."""

    def deliver(self, message_id: int, schedule: Schedule) -> str | None:
        """Gives what to count it as, or None if it was not this watcher's to do."""
        # Taking the claim is a write, so nothing is sent while the store cannot be written.
        with self._claims.holding(f"message {message_id}") as is_ours:
            message = outbox.message_if_due(self._store, message_id, schedule) if is_ours else None
            if message is None:
                return None
            if message.id not in self._unrecorded:
                self._unrecorded[message.id] = self._attempt(message)
            outbox.settle(self._store, message, self._unrecorded[message.id])
            error = self._unrecorded.pop(message.id)
        return "deliveries failed" if error else "messages delivered"

    def _attempt(self, message: OutboxMessage) -> str | None:
        """Gives the reason if it fails."""
        try:
            self._send(message)
        except (FetchError, InvalidResource) as failure:
            error = str(failure)
        except Exception as fault:
            log_fault("delivering a message", fault)
            error = OUR_FAULT
        else:
            return None
        log.error("could not deliver %s by %s: %s", message.key, message.channel, error)
        return error

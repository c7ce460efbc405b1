"""The SMART app's sessions, and the tokens that may be used only once.

Both are short-lived, and are kept in the store so that every worker and replica sees them. Each
session is encrypted with a key that only its browser holds.
"""

import hashlib
import json
import secrets
import time
from typing import NamedTuple, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import select

from cds.store.database import Store
from cds.store.prepared import Prepared
from cds.store.tables import sessions, used_tokens

T = TypeVar("T")

_SWEEP_EVERY = 60
# Longer than any replica's clock can plausibly lag, so that none accepts a token swept by another.
_KEEP_AFTER_EXPIRY = 600


class Ticket(NamedTuple):
    id: str
    """The session's name, which may be seen in a URL."""
    key: str
    """The key that decrypts the session. It is never stored."""


def begin(store: Store, content: object, seconds: float) -> Ticket:
    ticket, now = Ticket(secrets.token_hex(20), Fernet.generate_key().decode()), time.time()
    with store.writing() as connection:
        connection.execute(sessions.delete().where(sessions.c.expires < now))
        row = {"id": ticket.id, "expires": now + seconds, "sealed": _seal(ticket, content)}
        connection.execute(sessions.insert(), row)
    return ticket


def find(store: Store, ticket: Ticket, shape: type[T]) -> T | None:
    """Returns the session's content, or None if it has expired or has another key or shape."""
    return _open(ticket, _sealed(store, ticket), shape)


def swap(store: Store, ticket: Ticket, old: T, new: T) -> bool:
    """Replaces the content if it is still `old`. Of several callers, only one gets True."""
    sealed = _sealed(store, ticket)
    if _open(ticket, sealed, type(old)) != old:
        return False
    unchanged = (sessions.c.id == ticket.id) & (sessions.c.sealed == sealed)
    with store.writing() as connection:
        update = sessions.update().where(unchanged).values(sealed=_seal(ticket, new))
        return connection.execute(update).rowcount == 1


def end(store: Store, ticket: Ticket) -> bool:
    """Deletes the session. Of several callers, only one gets True."""
    with store.writing() as connection:
        return connection.execute(sessions.delete().where(sessions.c.id == ticket.id)).rowcount == 1


def _sealed(store: Store, ticket: Ticket) -> str:
    live = (sessions.c.id == ticket.id) & (sessions.c.expires > time.time())
    with store.reading() as connection:
        return connection.scalar(select(sessions.c.sealed).where(live)) or ""


def _seal(ticket: Ticket, content: object) -> str:
    return Fernet(ticket.key).encrypt(msgspec.json.encode(content)).decode()


def _open(ticket: Ticket, sealed: str, shape: type[T]) -> T | None:
    try:
        return msgspec.json.decode(Fernet(ticket.key).decrypt(sealed), type=shape)
    except (InvalidToken, ValueError, msgspec.DecodeError):
        return None


class UsedTokens:
    """Remembers the tokens that have been used, so that none can be replayed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._insert = Prepared(store.insert_new(used_tokens))
        self._next_sweep = 0.0

    def is_first_use(self, issuer: str, token_id: str, expires: float) -> bool:
        digest = hashlib.sha256(json.dumps([issuer, token_id]).encode()).hexdigest()
        now = time.time()
        with self._store.writing() as connection:
            if now > self._next_sweep:
                self._next_sweep = now + _SWEEP_EVERY
                stale = used_tokens.c.expires < now - _KEEP_AFTER_EXPIRY
                connection.execute(used_tokens.delete().where(stale))
            row = {"digest": digest, "expires": expires}
            return self._insert.run(connection, row).rowcount == 1

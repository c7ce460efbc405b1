"""The SMART app's sessions. Each is encrypted with a key that only its browser holds."""

import secrets
import time
from typing import NamedTuple, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from sqlalchemy import select

from cds.store.database import Store
from cds.store.tables import sessions

T = TypeVar("T")


class Ticket(NamedTuple):
    id: str
    """Names the session, and may be seen in a URL."""
    key: str
    """Opens it, and is never stored."""


def begin(store: Store, content: object, seconds: float) -> Ticket:
    ticket, now = Ticket(secrets.token_hex(20), Fernet.generate_key().decode()), time.time()
    with store.writing() as connection:
        connection.execute(sessions.delete().where(sessions.c.expires < now))
        row = {"id": ticket.id, "expires": now + seconds, "sealed": _seal(ticket, content)}
        connection.execute(sessions.insert(), row)
    return ticket


def find(store: Store, ticket: Ticket, shape: type[T]) -> T | None:
    """None if it has expired, or if the key or the shape is not its own."""
    return _open(ticket, _sealed(store, ticket), shape)


def swap(store: Store, ticket: Ticket, old: T, new: T) -> bool:
    """Replaces the content if it is still `old`, so True for only one of several callers."""
    sealed = _sealed(store, ticket)
    if _open(ticket, sealed, type(old)) != old:
        return False
    unchanged = (sessions.c.id == ticket.id) & (sessions.c.sealed == sealed)
    with store.writing() as connection:
        update = sessions.update().where(unchanged).values(sealed=_seal(ticket, new))
        return connection.execute(update).rowcount == 1


def end(store: Store, ticket: Ticket) -> bool:
    """True for only one of several callers."""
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

"""Hands a session's key to its browser, in a cookie of its own that works in an EHR's iframe."""

import re

from flask import request
from werkzeug import Response

from cds.store.sessions import Ticket

_ID = re.compile(r"[0-9a-f]{40}")


def hand_over(response: Response, ticket: Ticket, path: str, seconds: float, url: str) -> None:
    """With no `seconds`, takes it back. `url` is our public one."""
    age, key = int(seconds), ticket.key if seconds else ""
    # A partitioned cookie belongs to the pair of sites, so blocking third parties leaves it alone.
    response.set_cookie(
        f"key-{ticket.id}", key, age, path=path,
        httponly=True, secure=True, samesite="None", partitioned=True,
    )  # fmt: skip
    if url.startswith("http:"):
        # Not every browser keeps a Secure cookie from plain HTTP, even on loopback.
        response.set_cookie(
            f"plain-{ticket.id}", key, age, path=path, httponly=True, samesite="Lax"
        )


def presented(session_id: str) -> Ticket | None:
    key = request.cookies.get(f"key-{session_id}") or request.cookies.get(f"plain-{session_id}")
    return Ticket(session_id, key) if key and _ID.fullmatch(session_id) else None

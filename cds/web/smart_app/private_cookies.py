"""Cookies that no script can read, and that work when an EHR shows the app in a frame."""

from flask import request
from werkzeug import Response


def set_private_cookie(
    response: Response, name: str, value: str, path: str, seconds: float, public_url: str
) -> None:
    age = int(seconds)
    # A partitioned cookie works in an EHR's frame even if the browser blocks third-party cookies.
    response.set_cookie(
        f"key-{name}", value, age, path=path,
        httponly=True, secure=True, samesite="None", partitioned=True,
    )  # fmt: skip
    if public_url.startswith("http:"):
        # Not every browser keeps a Secure cookie from plain HTTP, even on loopback.
        response.set_cookie(f"plain-{name}", value, age, path=path, httponly=True, samesite="Lax")


def private_cookie(name: str) -> str:
    return request.cookies.get(f"key-{name}") or request.cookies.get(f"plain-{name}", "")


def private_cookie_names(prefix: str) -> list[str]:
    """In the order in which the browser sent them."""
    names = (full_name.partition("-")[2] for full_name in request.cookies)
    return list(dict.fromkeys(name for name in names if name.startswith(prefix)))

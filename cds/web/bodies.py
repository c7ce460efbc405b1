"""Reads a request's body within the memory limit, and writes JSON replies and errors."""

import io
import logging
import sys
import time
from collections.abc import Iterator
from typing import TypeAlias
from wsgiref.types import WSGIEnvironment

import msgspec
from flask import Response, current_app, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge, ServiceUnavailable
from werkzeug.wsgi import get_content_length, get_input_stream

from cds.core.allowance import Busy, current_allowance
from cds.core.limits import HELD_PER_BYTE, TooLarge, weight
from cds.core.logs import log_fault

log = logging.getLogger(__name__)

Headers: TypeAlias = list[tuple[str, str]]

MAX_BODY = 64 * 2**20
WAIT_FOR_MEMORY = "SECONDS_TO_WAIT_FOR_MEMORY"
"""The key in Flask's configuration for how long a request may wait for others to free memory."""
_CHUNK_BYTES = 2**16
_encode = msgspec.json.Encoder().encode


def request_body() -> bytes:
    """The body of the request that Flask is handling."""
    return read_body(request.environ, current_app.config[WAIT_FOR_MEMORY])


def read_body(environ: WSGIEnvironment, seconds_to_wait: float) -> bytes:
    """Returns the body, having reserved the memory to decode it. Raises TooLarge if it cannot."""
    allowance, chunks = current_allowance(), _chunks(environ)
    deadline = time.monotonic() + seconds_to_wait

    def take(memory: int) -> None:
        allowance.take(memory, lambda: time.monotonic() < deadline)

    try:
        with io.BytesIO() as buffer:
            for chunk in chunks:
                take(HELD_PER_BYTE * len(chunk))
                buffer.write(chunk)
            take(weight(buffer.getvalue()) - HELD_PER_BYTE * buffer.tell())
            return buffer.getvalue()
    except TooLarge:
        allowance.give_back()
        for _ in chunks:
            pass  # Read the rest, since a client that is cut off would not see our reply.
        raise


def _chunks(environ: WSGIEnvironment) -> Iterator[bytes]:
    """Yields the body in pieces. If it has no Content-Length, Werkzeug enforces the size limit."""
    stream = get_input_stream(environ, max_content_length=MAX_BODY)
    length = get_content_length(environ)
    left = sys.maxsize if length is None else length
    while left and (chunk := stream.read(min(left, _CHUNK_BYTES))):
        left -= len(chunk)
        yield chunk


def json_reply(content: object, status: int = 200) -> Response:
    return Response(_encode(content), status, content_type="application/json")


def report_too_large(error: TooLarge) -> str:
    """Logs that there was no memory for a request, and returns what to tell the caller."""
    log.warning("could not read a request: %s", error)
    return f"The request was not read: {error}."


def error_parts(error: Exception) -> tuple[int, dict[str, str | None], Headers]:
    """A status, JSON and headers for any exception. An unexpected one is logged, never quoted."""
    if isinstance(error, TooLarge):
        refusal = ServiceUnavailable if isinstance(error, Busy) else RequestEntityTooLarge
        error = refusal(report_too_large(error))
    if not isinstance(error, HTTPException):
        log_fault("answering a request", error)
        return 500, {"error": "The service failed."}, []
    headers = [(name, value) for name, value in error.get_headers() if name != "Content-Type"]
    return error.code or 500, {"error": error.description}, headers


def error_reply(error: Exception) -> Response:
    status, content, headers = error_parts(error)
    reply = json_reply(content, status)
    reply.headers.extend(headers)
    return reply

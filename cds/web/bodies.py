"""Reads a request's body within the memory limit, and writes JSON replies and errors."""

import io
import logging
import sys
import time
from collections.abc import Iterator

import msgspec
from flask import Response, current_app, request
from werkzeug.exceptions import HTTPException, RequestEntityTooLarge, ServiceUnavailable

from cds.core.allowance import Busy, current_allowance
from cds.core.limits import HELD_PER_BYTE, TooLarge, weight
from cds.core.logs import log_fault

log = logging.getLogger(__name__)

WAIT_FOR_MEMORY = "SECONDS_TO_WAIT_FOR_MEMORY"
"""The key in Flask's configuration for how long a request may wait for others to free memory."""
_CHUNK_BYTES = 2**16
_encode = msgspec.json.Encoder().encode


def request_body() -> bytes:
    """Returns the body, having reserved the memory to decode it. Raises TooLarge if it cannot."""
    allowance, chunks = current_allowance(), _chunks()
    deadline = time.monotonic() + current_app.config[WAIT_FOR_MEMORY]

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


def _chunks() -> Iterator[bytes]:
    """Yields the body in pieces. If it has no Content-Length, Werkzeug enforces the size limit."""
    left = sys.maxsize if request.content_length is None else request.content_length
    while left and (chunk := request.stream.read(min(left, _CHUNK_BYTES))):
        left -= len(chunk)
        yield chunk


def json_reply(content: object, status: int = 200) -> Response:
    return Response(_encode(content), status, content_type="application/json")


def report_too_large(error: TooLarge) -> str:
    """Logs that there was no memory for a request, and returns what to tell the caller."""
    log.warning("could not read a request: %s", error)
    return f"The request was not read: {error}."


def error_reply(error: Exception) -> Response:
    """Turns any exception into a JSON reply. An unexpected one is logged, and never quoted."""
    if isinstance(error, TooLarge):
        refusal = ServiceUnavailable if isinstance(error, Busy) else RequestEntityTooLarge
        error = refusal(report_too_large(error))
    if not isinstance(error, HTTPException):
        log_fault("answering a request", error)
        return json_reply({"error": "The service failed."}, 500)
    reply = json_reply({"error": error.description}, error.code or 500)
    reply.headers.extend((k, v) for k, v in error.get_headers() if k != "Content-Type")
    return reply

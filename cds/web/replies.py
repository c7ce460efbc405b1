"""Request bodies and JSON answers, errors included."""

import io
import sys
import time
from collections.abc import Iterator

import msgspec
from flask import Response, current_app, request
from werkzeug.exceptions import HTTPException

from cds.core.allowance import current_allowance
from cds.core.limits import HELD_PER_BYTE, TooLarge, weight
from cds.core.logs import log_fault

PATIENCE = "SECONDS_TO_WAIT_FOR_MEMORY"
"""A key of the application's configuration."""
_CHUNK_BYTES = 2**16
_encode = msgspec.json.Encoder().encode


def request_body() -> bytes:
    """Raises TooLarge unless there is, or soon comes, enough memory to decode it."""
    allowance, ends = current_allowance(), time.monotonic() + current_app.config[PATIENCE]
    chunks = _chunks()

    def take(memory: int) -> None:
        allowance.take(memory, lambda: time.monotonic() < ends)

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
            pass  # A client that is cut off while sending would not see the answer.
        raise


def _chunks() -> Iterator[bytes]:
    """With no Content-Length, Werkzeug refuses to read on once the limit is reached."""
    left = sys.maxsize if request.content_length is None else request.content_length
    while left and (chunk := request.stream.read(min(left, _CHUNK_BYTES))):
        left -= len(chunk)
        yield chunk


def json_reply(content: object, status: int = 200) -> Response:
    return Response(_encode(content), status, content_type="application/json")


def error_reply(error: Exception) -> Response:
    if not isinstance(error, HTTPException):
        log_fault("answering a request", error)
        return json_reply({"error": "The service failed."}, 500)
    reply = json_reply({"error": error.description}, error.code or 500)
    reply.headers.extend((k, v) for k, v in error.get_headers() if k != "Content-Type")
    return reply

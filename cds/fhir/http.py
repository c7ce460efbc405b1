"""HTTP to one listed server, within a deadline.

A `Budget` holds the time and memory that one call may use, and a `Connection` sends requests
against it. The classes at the end add two things that `requests` lacks: a timeout on a whole
answer, and a way to tell that a kept-alive socket had been closed by the server.
"""

import http.client
import io
import logging
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, ParamSpec, TypeAlias, TypeVar
from urllib.parse import urljoin

import requests
import urllib3
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection, HTTPSConnection

from cds.core.allowance import current_allowance
from cds.core.limits import HELD_PER_BYTE, MIB, TooLarge, weight
from cds.core.turns import end_turn
from cds.fhir.addresses import parse_address, repaired

# The warnings of urllib3 quote URLs, which hold patient ids.
logging.getLogger("urllib3").setLevel(logging.ERROR)

CONNECTIONS = 128
MAX_BYTES = 128 * MIB
MAX_PLAIN_BYTES = 2 * MIB
"""The limit for an answer that is not FHIR, such as a token or a key set."""
MAX_ERROR_BYTES = MIB
MAX_REDIRECTS = 3
REDIRECTS = (301, 302, 303, 307, 308)
GONE = (404, 410)
"""The statuses with which a server says that a resource does not exist."""
TOO_LATE = "the server did not answer in time"
_CHUNK_BYTES = 2**16

P = ParamSpec("P")
T = TypeVar("T")
Sink: TypeAlias = Callable[[bytes], object]


class FetchError(Exception):
    """A request failed. The message goes on cards, so it holds no URL, token or chart text."""

    def __init__(
        self,
        cause: str,
        status: int | None = None,
        body: bytes = b"",
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(cause)
        self.status = status
        self.body = body
        self.headers = headers or {}


class Budget:
    """The time, bytes and memory that all the requests of one call share."""

    def __init__(
        self, seconds: float, plain_bytes: int = MAX_PLAIN_BYTES, most_bytes: int | None = None
    ) -> None:
        self.plain_bytes = plain_bytes
        self._ends = time.monotonic() + seconds
        self._bytes = self._most_bytes = most_bytes or MAX_BYTES
        self.allowance = current_allowance()
        """The call's memory. It is freed when the call ends or, outside one, with the budget."""

    def seconds_left(self) -> float:
        """Raises FetchError once the deadline has passed."""
        left = self._ends - time.monotonic()
        if left <= 0:
            raise FetchError(TOO_LATE)
        return left

    def spend(self, size: int) -> None:
        self._bytes -= size
        if self._bytes < 0:
            raise FetchError(f"the server sent more than {self._most_bytes >> 20} MiB")

    def hold(self, memory: int) -> None:
        """Waits, until the deadline at most, for this many more bytes of the process's memory."""
        try:
            self.allowance.take(memory, lambda: time.monotonic() < self._ends)
        except TooLarge as error:
            raise FetchError(str(error)) from None

    def end(self) -> None:
        """Makes any request that is still paging or reading give up."""
        self._ends = 0


class RequestPool(ThreadPoolExecutor):
    """The threads that send one server's requests, while the calls that asked for them wait."""

    def __init__(self) -> None:
        super().__init__(CONNECTIONS, thread_name_prefix="fhir")

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        end_turn()
        return super().submit(fn, *args, **kwargs)


class Reply(NamedTuple):
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes


class Connection:
    """Sends requests to one server. It never leaves `base`, whatever a link or a redirect says."""

    def __init__(self, base: str) -> None:
        address = parse_address(base)
        assert address
        self.base = base.rstrip("/")
        self.address = address
        self._adapter = _Adapter(pool_connections=1, pool_maxsize=CONNECTIONS)
        # A request on a kept-alive connection may have to be repeated, which is safe only for a
        # GET. So every other request gets a connection of its own.
        self._single_use = _Adapter(pool_connections=1, pool_maxsize=CONNECTIONS)
        # Requests go straight to the adapter: it keeps no cookies and follows no redirects.
        with requests.Session() as session:
            found = session.merge_environment_settings(base, {}, True, None, None)
        self._environment: dict[str, Any] = dict(found)

    def close(self) -> None:
        self._adapter.close()

    def send(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str],
        budget: Budget,
        body: bytes | Mapping[str, str] | None = None,
    ) -> Reply:
        """Raises FetchError for anything but a 2xx answer that arrived whole and in time."""
        for _ in range(MAX_REDIRECTS + 1):
            url = repaired(url)
            target = parse_address(url)
            if target is None or not self.address.holds(target):
                raise FetchError("the server pointed to an address that is not listed")
            reply = self._exchange(requests.Request(method, url, dict(headers), data=body), budget)
            if reply.status not in REDIRECTS or method != "GET":
                break
            url = joined(url, reply.headers.get("Location", ""))
        if not 200 <= reply.status < 300:
            cause = f"the server answered HTTP {reply.status}"
            raise FetchError(cause, reply.status, reply.body, reply.headers)
        return reply

    def download(self, url: str, headers: Mapping[str, str], budget: Budget, sink: Sink) -> Reply:
        """Makes one GET. With status 200 the body, of any size, is streamed to `sink`."""
        target = parse_address(url)
        assert target
        assert self.address.holds(target)
        return self._exchange(requests.Request("GET", url, dict(headers)), budget, sink)

    def _exchange(
        self, request: requests.Request, budget: Budget, sink: Sink | None = None
    ) -> Reply:
        end_turn()
        try:
            while True:
                # Each stale connection is discarded, and a new one is never stale.
                with suppress(_StaleConnection):
                    return self._attempt(request, budget, sink)
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise FetchError(TOO_LATE) from None
        except requests.exceptions.SSLError:
            raise FetchError("the server's TLS certificate was not accepted") from None
        except requests.ConnectionError:
            raise FetchError("the server could not be reached") from None
        except (OSError, ValueError, urllib3.exceptions.HTTPError):
            raise FetchError("the server's answer was cut off or malformed") from None

    def _attempt(self, request: requests.Request, budget: Budget, sink: Sink | None) -> Reply:
        prepared, adapter = request.prepare(), self._adapter
        if request.method != "GET":
            prepared.headers["Connection"] = "close"
            adapter = self._single_use
        timeout: Any = urllib3.Timeout(total=budget.seconds_left())
        with adapter.send(prepared, timeout=timeout, **self._environment) as answer:
            body = b""
            if sink and answer.status_code == 200:
                while chunk := answer.raw.read1(MIB, decode_content=True):
                    budget.seconds_left()
                    sink(chunk)
            else:
                body = _body(answer, budget, is_fhir="fhir" in request.headers.get("Accept", ""))
            return Reply(request.url, answer.status_code, answer.headers, body)


def _body(answer: requests.Response, budget: Budget, *, is_fhir: bool) -> bytes:
    """Returns the unzipped body, once the budget holds enough memory to decode it."""
    held = 0
    try:
        with io.BytesIO() as buffer:
            while chunk := answer.raw.read1(_CHUNK_BYTES, decode_content=True):
                budget.seconds_left()
                size = buffer.tell() + len(chunk)
                if answer.status_code >= 300 and size > MAX_ERROR_BYTES:
                    break  # The status says enough about an error this large.
                if not is_fhir and size > budget.plain_bytes:
                    raise FetchError(f"the answer is larger than {budget.plain_bytes // MIB} MiB")
                budget.spend(len(chunk))
                budget.hold(HELD_PER_BYTE * len(chunk))
                held += HELD_PER_BYTE * len(chunk)
                buffer.write(chunk)
            budget.hold(weight(buffer.getvalue()) - held)
            return buffer.getvalue()
    except Exception:
        # The call's other searches need the memory, and may still give some model its answer.
        budget.allowance.give_back(held)
        raise


def joined(url: str, link: str) -> str:
    """Resolves a link that a server gave against the URL of the answer that held it."""
    try:
        return urljoin(url, link)
    except ValueError:
        raise FetchError("the server pointed to an address that is not a URL") from None


class _StaleConnection(Exception):
    """The server closed a kept-alive connection just as it was used again."""


class _TimedReader(io.RawIOBase):
    """Spreads the socket's timeout over all reads, so that an answer cannot drip in for ever."""

    def __init__(self, source: io.RawIOBase, sock: socket.socket) -> None:
        self._source = source
        self._sock = sock
        self._ends = time.monotonic() + (sock.gettimeout() or 0)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        left = self._ends - time.monotonic()
        if left <= 0:
            raise TimeoutError
        self._sock.settimeout(left)
        return self._source.readinto(buffer)

    def close(self) -> None:
        self._source.close()
        super().close()


class _TimedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *args: Any, **options: Any) -> None:
        super().__init__(sock, *args, **options)
        source: Any = self.fp.detach()
        self.fp = io.BufferedReader(_TimedReader(source, sock))


class _PlainConnection(HTTPConnection):
    response_class = _TimedResponse
    _has_answered = False

    def request(self, *args: Any, **options: Any) -> None:
        with self._noticing_staleness():
            super().request(*args, **options)

    def getresponse(self) -> Any:
        with self._noticing_staleness():
            response = super().getresponse()
        self._has_answered = self.sock is not None
        return response

    def close(self) -> None:
        self._has_answered = False
        super().close()

    @contextmanager
    def _noticing_staleness(self) -> Iterator[None]:
        reused = self._has_answered
        try:
            yield
        except (ConnectionError, ssl.SSLEOFError):
            if reused:
                raise _StaleConnection from None
            raise


class _SecureConnection(_PlainConnection, HTTPSConnection):
    pass


class _Adapter(HTTPAdapter):
    def get_connection_with_tls_context(self, *args: Any, **options: Any) -> Any:
        pool: Any = super().get_connection_with_tls_context(*args, **options)
        pool.ConnectionCls = _SecureConnection if pool.scheme == "https" else _PlainConnection
        return pool

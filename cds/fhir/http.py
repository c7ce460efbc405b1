"""HTTP to one listed server, within a deadline."""

import io
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import urljoin

import requests
import urllib3

from cds.core.allowance import current_allowance
from cds.core.limits import HELD_PER_BYTE, MIB, TooLarge, weight
from cds.fhir.addresses import parse_address, repaired
from cds.fhir.transport import Adapter, StaleConnection

CONNECTIONS = 128
MAX_BYTES = 128 * MIB
MAX_PLAIN_BYTES = 2 * MIB
"""For an answer that is not FHIR, such as a token or a key set."""
MAX_ERROR_BYTES = MIB
MAX_REDIRECTS = 3
REDIRECTS = (301, 302, 303, 307, 308)
_CHUNK_BYTES = 2**16

Sink: TypeAlias = Callable[[bytes], object]


class FetchError(Exception):
    """The message is for a card or a log, so it holds no URL, token or chart text."""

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

    def __init__(self, seconds: float, plain_bytes: int = MAX_PLAIN_BYTES) -> None:
        self.plain_bytes = plain_bytes
        self._ends = time.monotonic() + seconds
        self._bytes = MAX_BYTES
        self.allowance = current_allowance()
        """Held until the request that made the budget is over, or else the budget is dropped."""

    def seconds_left(self) -> float:
        left = self._ends - time.monotonic()
        if left <= 0:
            raise FetchError("the server did not answer in time")
        return left

    def spend(self, size: int) -> None:
        self._bytes -= size
        if self._bytes < 0:
            raise FetchError(f"the server sent more than {MAX_BYTES >> 20} MiB")

    def hold(self, memory: int) -> None:
        """Waits, until the deadline at most, for this many more bytes of the process's memory."""
        try:
            self.allowance.take(memory, lambda: time.monotonic() < self._ends)
        except TooLarge as error:
            raise FetchError(str(error)) from None

    def end(self) -> None:
        """Makes any request that is still paging or reading give up."""
        self._ends = 0


class Reply(NamedTuple):
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes


class Connection:
    """Calls nothing outside `base`, whatever a link or a redirect says."""

    def __init__(self, base: str) -> None:
        address = parse_address(base)
        assert address
        self.base = base.rstrip("/")
        self.address = address
        self._adapter = Adapter(pool_connections=1, pool_maxsize=CONNECTIONS)
        # Only a GET may be repeated, so nothing else is risked on a kept-alive connection.
        self._single_use = Adapter(pool_connections=1, pool_maxsize=CONNECTIONS)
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
        """One GET. A 200's body, of any size, goes to `sink`; other answers are returned."""
        target = parse_address(url)
        assert target
        assert self.address.holds(target)
        return self._exchange(requests.Request("GET", url, dict(headers)), budget, sink)

    def _exchange(
        self, request: requests.Request, budget: Budget, sink: Sink | None = None
    ) -> Reply:
        try:
            while True:
                # Each stale connection is discarded, and a new one is never stale.
                with suppress(StaleConnection):
                    return self._attempt(request, budget, sink)
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise FetchError("the server did not answer in time") from None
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
    """The unzipped body, once the budget holds enough memory to decode it."""
    held = 0
    try:
        with io.BytesIO() as buffer:
            while chunk := answer.raw.read1(_CHUNK_BYTES, decode_content=True):
                budget.seconds_left()
                size = buffer.tell() + len(chunk)
                if answer.status_code >= 300 and size > MAX_ERROR_BYTES:
                    break  # Its status says enough.
                if not is_fhir and size > budget.plain_bytes:
                    raise FetchError(f"the answer is larger than {budget.plain_bytes // MIB} MiB")
                budget.spend(len(chunk))
                budget.hold(HELD_PER_BYTE * len(chunk))
                held += HELD_PER_BYTE * len(chunk)
                buffer.write(chunk)
            budget.hold(weight(buffer.getvalue()) - held)
            return buffer.getvalue()
    except Exception:
        budget.allowance.give_back(
            held
        )  # The call's other searches may yet give a model its answer.
        raise


def joined(url: str, link: str) -> str:
    try:
        return urljoin(url, link)
    except ValueError:
        raise FetchError("the server pointed to an address that is not a URL") from None

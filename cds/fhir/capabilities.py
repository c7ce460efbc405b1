"""What a server's CapabilityStatement says that it offers. Ask with `Client.capabilities()`."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass

import msgspec

from cds.chart.resource_types import REQUIRED_TYPES
from cds.chart.resources import Element
from cds.fhir.http import TOO_LATE, FetchError

KEPT_SECONDS = 300
DOWNLOAD_SECONDS = 30


class _Interaction(Element):
    code: str = ""


class _Operation(Element):
    name: str = ""


class _ListedType(Element):
    type: str = ""
    interaction: list[_Interaction] | None = None
    operation: list[_Operation] | None = None


class _Rest(Element):
    mode: str = "server"
    resource: list[_ListedType] | None = None
    operation: list[_Operation] | None = None


class _CapabilityStatement(Element):
    fhir_version: str
    rest: list[_Rest] | None = None


@dataclass(frozen=True, slots=True)
class Capabilities:
    fhir_version: str
    interactions: Mapping[str, frozenset[str]]
    """For each resource type that is listed, codes such as `read`, `search-type` and `create`."""
    exports_groups: bool
    """Whether it lists Bulk Data's `$export`, for Group or for the whole server."""

    def omits(self, resource_type: str) -> bool:
        """Whether other types are listed but this is not. An empty list says nothing."""
        return bool(self.interactions) and resource_type not in self.interactions

    def may_be_absent(self, resource_type: str) -> bool:
        """Whether a record may be read without this type, once the server has refused it."""
        return self.omits(resource_type) and resource_type not in REQUIRED_TYPES

    def supports(self, resource_type: str, interaction: str) -> bool | None:
        """Returns None if the statement lists no types, or no interactions for this type."""
        if self.omits(resource_type):
            return False
        listed = self.interactions.get(resource_type)
        return interaction in listed if listed else None


def parse_capabilities(document: bytes) -> Capabilities:
    try:
        statement = msgspec.json.decode(document, type=_CapabilityStatement)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise FetchError("its /metadata is not a CapabilityStatement") from None
    served = [rest for rest in statement.rest or () if rest.mode == "server"]
    resources = [resource for rest in served for resource in rest.resource or () if resource.type]
    holders: list[_Rest | _ListedType] = [*served, *(r for r in resources if r.type == "Group")]
    return Capabilities(
        statement.fhir_version[:20],
        {r.type: frozenset(i.code for i in r.interaction or ()) for r in resources},
        any(
            "export" in operation.name for holder in holders for operation in holder.operation or ()
        ),
    )


class CapabilityCache:
    """Keeps one server's statement for a few minutes. A failure to read it is not kept."""

    def __init__(self) -> None:
        self._latest: Future[Capabilities] | None = None
        self._expires = -math.inf
        self._changing = threading.Lock()

    def get(self, download: Callable[[], bytes], seconds: float) -> Capabilities:
        """Waits for `seconds` at most. Calls that come together share one download."""
        with self._changing:
            latest = self._latest
            is_stale = latest and latest.done() and time.monotonic() >= self._expires
            if latest is None or is_stale:
                latest = self._latest = Future()
                self._expires = -math.inf
                threading.Thread(target=self._read, args=(download, latest), daemon=True).start()
        try:
            return latest.result(seconds)
        except TimeoutError:
            raise FetchError(TOO_LATE) from None

    def _read(self, download: Callable[[], bytes], result: Future[Capabilities]) -> None:
        try:
            statement = parse_capabilities(download())
        except Exception as error:
            result.set_exception(error)
        else:
            self._expires = time.monotonic() + KEPT_SECONDS
            result.set_result(statement)

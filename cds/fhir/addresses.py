"""Parses URLs strictly, to decide whether one belongs to a server that the site has listed."""

import ipaddress
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

_PORTS = {"http": 80, "https": 443}
# A proxy in front of HAPI can write the port twice into its links.
_DOUBLED_PORT = re.compile(r"^(https?://[^/?#]*?(:\d+))\2(?=[/?]|$)")


class Address(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str

    def holds(self, other: "Address") -> bool:
        """Whether `other` has the same origin, and a path that is this one or lies below it."""
        same_origin = (self.scheme, self.host, self.port) == (other.scheme, other.host, other.port)
        return same_origin and f"{other.path}/".startswith(f"{self.path}/")

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = "" if self.port == _PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{host}{port}"


def repaired(url: str) -> str:
    """Removes a doubled port: `http://ehr:8080:8080/fhir` becomes `http://ehr:8080/fhir`."""
    return _DOUBLED_PORT.sub(r"\1", url)


def parse_address(url: str) -> Address | None:
    """Returns None if the URL is not plain HTTP(S), or two parsers could read it differently."""
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        return None
    path = unquote(parts.path)
    if parts.scheme not in _PORTS or not parts.hostname or re.search(r"[@\\\s]", parts.netloc):
        return None
    if "\\" in path or any(segment.startswith("..") for segment in path.split("/")):
        return None
    return Address(
        parts.scheme, parts.hostname, port or _PORTS[parts.scheme], parts.path.rstrip("/")
    )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

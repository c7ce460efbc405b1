"""Small JSON exchanges with an EHR's authorization server: keys, configuration and tokens."""

import re
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from cds.fhir.addresses import parse_address
from cds.fhir.http import Budget, Connection, FetchError
from cds.settings import Ehr

T = TypeVar("T")

_DENIALS = (400, 401, 403)
# The codes of RFC 6749, section 5.2. Anything else in the answer could quote a token.
_OAUTH_ERROR = re.compile(
    rb"\b(invalid_(?:request|client|grant|scope)|unauthorized_client|unsupported_grant_type)\b"
)


class SmartConfiguration(msgspec.Struct):
    token_endpoint: str
    authorization_endpoint: str | None = None
    issuer: str | None = None
    jwks_uri: str | None = None
    capabilities: list[str] = []
    scopes_supported: list[str] | None = None

    def of_listed_types(self, scopes: list[str]) -> list[str]:
        """Leaves out the resource types missing from a list that goes type by type, as Oracle's.

        SMART lets the list be incomplete, so this is only for after an `invalid_scope`.
        """
        types = {_type_of(scope) for scope in self.scopes_supported or ()}
        if "Patient" not in types or "*" in types:
            return scopes
        return [scope for scope in scopes if _type_of(scope) in {None, *types}]


def _type_of(scope: str) -> str | None:
    level, _, rest = scope.partition("/")
    return rest.partition(".")[0] if level in ("patient", "user", "system") else None


class Denied(FetchError):
    """The authorization server has said no, so sending the same again is no use."""

    def __init__(self, error: FetchError) -> None:
        found = _OAUTH_ERROR.search(error.body)
        self.code = found[1].decode() if found else None
        super().__init__(f"authorization failed: {error}{f' ({self.code})' if found else ''}")


def exchange(
    ehr: Ehr,
    url: str,
    shape: type[T],
    budget: Budget,
    form: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> T:
    """GETs `url`, or POSTs the form to it, and never leaves its origin."""
    address = parse_address(url)
    if address is None or not ehr.is_safe(url):
        raise FetchError("the authorization server's address is not HTTPS")
    connection = Connection(address.origin)
    try:
        method = "GET" if form is None else "POST"
        sent = {"Accept": "application/json", **(headers or {})}
        reply = connection.send(method, url, sent, budget, form)
        return msgspec.json.decode(reply.body, type=shape, strict=False)
    except FetchError as error:
        if error.status in _DENIALS:
            raise Denied(error) from None
        # Without its status, which is not the FHIR server's answer to any search.
        raise FetchError(f"authorization failed: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise FetchError("authorization failed: the answer is not what SMART specifies") from None
    finally:
        connection.close()


def smart_configuration(ehr: Ehr, base: str, budget: Budget) -> SmartConfiguration:
    return exchange(ehr, f"{base}/.well-known/smart-configuration", SmartConfiguration, budget)

"""Requests to an EHR's OAuth authorization server, for its configuration, keys and tokens."""

import re
from base64 import b64encode
from collections.abc import Mapping
from typing import TypeVar

import msgspec

from cds.fhir.addresses import parse_address
from cds.fhir.http import Budget, Connection, FetchError
from cds.settings import Ehr

T = TypeVar("T")

_DENIAL_STATUSES = (400, 401, 403)
_ASSUMED_TOKEN_SECONDS = 300
# The error codes of RFC 6749, section 5.2. We repeat nothing else from a refusal, since the rest
# of it could quote a token.
_OAUTH_ERROR = re.compile(
    rb"\b(invalid_(?:request|client|grant|scope)|unauthorized_client|unsupported_grant_type)\b"
)


class SmartConfiguration(msgspec.Struct):
    """The fields that we use from a server's `.well-known/smart-configuration`."""

    token_endpoint: str
    authorization_endpoint: str | None = None
    issuer: str | None = None
    jwks_uri: str | None = None
    capabilities: list[str] = []
    scopes_supported: list[str] | None = None

    def of_listed_types(self, scopes: list[str]) -> list[str]:
        """Returns `scopes` without those for resource types that the server does not list.

        Oracle Health lists its scopes type by type, and refuses a request that names another
        type. SMART allows the list to be incomplete, so use this only after an `invalid_scope`.
        """
        types = {_resource_type(scope) for scope in self.scopes_supported or ()}
        if "Patient" not in types or "*" in types:
            return scopes
        return [scope for scope in scopes if _resource_type(scope) in {None, *types}]


def _resource_type(scope: str) -> str | None:
    """Returns `Condition` for `patient/Condition.rs`, and None for a scope such as `openid`."""
    level, _, rest = scope.partition("/")
    return rest.partition(".")[0] if level in ("patient", "user", "system") else None


class TokenResponse(msgspec.Struct):
    """A token endpoint's answer (RFC 6749, section 5.1)."""

    access_token: str
    expires_in: float | None = None

    @property
    def lifetime(self) -> float:
        """How many seconds the token lasts. A server need not say."""
        return _ASSUMED_TOKEN_SECONDS if self.expires_in is None else self.expires_in

    def seconds_until_renewal(self, margin: float) -> float:
        """A token is renewed `margin` seconds before it expires, but not in its first half."""
        return max(self.lifetime - margin, self.lifetime / 2)


class Denied(FetchError):
    """The authorization server refused the request, so it is no use sending it again."""

    def __init__(self, error: FetchError) -> None:
        found = _OAUTH_ERROR.search(error.body)
        self.code = found[1].decode() if found else None
        suffix = f" ({self.code})" if self.code else ""
        super().__init__(f"authorization failed: {error}{suffix}")


def request_json(
    ehr: Ehr,
    url: str,
    shape: type[T],
    budget: Budget,
    form: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> T:
    """GETs `url`, or POSTs `form` to it, and decodes the answer as `shape`.

    A redirect to another origin is never followed. Raises FetchError on any failure.
    """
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
        if error.status in _DENIAL_STATUSES:
            raise Denied(error) from None
        # The status is dropped, or a caller could take it for the FHIR server's answer to a search.
        raise FetchError(f"authorization failed: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise FetchError("authorization failed: the answer is not what SMART specifies") from None
    finally:
        connection.close()


def smart_configuration(ehr: Ehr, base: str, budget: Budget) -> SmartConfiguration:
    return request_json(ehr, f"{base}/.well-known/smart-configuration", SmartConfiguration, budget)


def basic_authorization(username: str, password: str) -> dict[str, str]:
    """Returns the header for HTTP Basic authentication."""
    return {"Authorization": f"Basic {b64encode(f'{username}:{password}'.encode()).decode()}"}

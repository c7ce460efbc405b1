"""Delivery by webhook, signed as the Standard Webhooks specification describes."""

import base64
import hmac
import secrets
import time

from cds.core.errors import UserError
from cds.fhir.addresses import parse_address
from cds.fhir.http import Budget, Connection
from cds.settings import Settings
from cds.store.database import Store
from cds.store.outbox import OutboxMessage, shared_secret

_TIMEOUT = 10
_PREFIX = "whsec_"


def signing_secret(settings: Settings, store: Store) -> str:
    """The site's own or, so that nothing is ever sent unsigned, one made once for this store."""
    if settings.webhook_secret:
        return settings.webhook_secret.get_secret_value()
    return shared_secret(
        store, "webhook", _PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
    )


def signature(secret: bytes, key: str, sent: str, body: bytes) -> str:
    digest = hmac.digest(secret, f"{key}.{sent}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


class Webhook:
    def __init__(self, url: str, secret: str) -> None:
        address = parse_address(url)
        assert address
        self._url, self._connection = url, Connection(address.origin)
        try:
            is_encoded = secret.startswith(_PREFIX)
            self._key = (
                base64.b64decode(secret[len(_PREFIX) :], validate=True)
                if is_encoded
                else secret.encode()
            )
        except ValueError:
            raise UserError(f"webhook_secret: what follows {_PREFIX} is not base64") from None

    def deliver(self, message: OutboxMessage) -> None:
        now, body = str(int(time.time())), message.body.encode()
        headers = {
            "Content-Type": "application/json",
            "Idempotency-Key": message.key,
            "webhook-id": message.key,
            "webhook-timestamp": now,
            "webhook-signature": signature(self._key, message.key, now, body),
        }
        self._connection.send("POST", self._url, headers, Budget(_TIMEOUT), body)

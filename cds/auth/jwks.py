"""Issuers' public keys, which are published as a JSON Web Key Set (JWKS, RFC 7517)."""

import json
import logging
import math
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import jwt

from cds.auth.oauth import request_json
from cds.core.errors import UserError
from cds.core.file_io import read_text
from cds.fhir.http import Budget, FetchError
from cds.settings import Ehr

log = logging.getLogger(__name__)

ALGORITHMS = [f"{family}{bits}" for family in ("ES", "RS", "PS") for bits in (256, 384, 512)]

# All times are in seconds.
_URL_FRESH_FOR = 300
_FILE_FRESH_FOR = 1
_USABLE_FOR = 3600  # how long old keys are trusted while new ones cannot be loaded
_FETCH_TIMEOUT = 3
# An unknown key id makes us fetch the keys again, and anyone can send one. So we allow a burst of
# three fetches, and then one every five seconds.
_FETCH_BURST = 3
_FETCH_EVERY = 5
_PUBLIC_FIELDS = ("kty", "kid", "alg", "crv", "x", "y", "n", "e")


class PublicKey(NamedTuple):
    """One of an issuer's signing keys."""

    id: str | None
    by_algorithm: dict[str, jwt.Key]
    """The key, ready for each algorithm that it may verify."""


def fetch_keys(ehr: Ehr, url: str, budget: Budget) -> list[PublicKey]:
    """Raises FetchError unless `url` answers with a key set."""
    keys = _signing_keys(request_json(ehr, url, dict, budget))
    if keys is None:
        raise FetchError(f"{url}: not a JWKS, which has a list of `keys`")
    return keys


def _read_keys(path: str) -> list[PublicKey]:
    try:
        keys = _signing_keys(json.loads(read_text(Path(path))))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: not valid JSON: {error}") from error
    if keys is None:
        raise UserError(f"{path}: not a JWKS, which has a list of `keys`")
    return keys


def _signing_keys(document: Any) -> list[PublicKey] | None:
    """Returns the RSA and EC signing keys in a key set, or None if the document is not one."""
    if not (isinstance(document, dict) and isinstance(document.get("keys"), list)):
        return None
    keys = []
    for jwk in document["keys"]:
        # A key that we cannot read must not hide the others.
        with suppress(KeyError, TypeError, ValueError, jwt.PyJWTError):
            signs = jwk["kty"] in ("EC", "RSA") and jwk.get("use", "sig") == "sig"
            if signs and (by_algorithm := _by_algorithm(jwk)):
                keys.append(PublicKey(str(jwk["kid"]) if "kid" in jwk else None, by_algorithm))
    return keys


def _by_algorithm(jwk: dict[str, Any]) -> dict[str, jwt.Key]:
    """A key may verify the algorithm in its `alg` or, if it names none, any that fits it."""
    public = jwt.PyJWK({name: jwk[name] for name in _PUBLIC_FIELDS if name in jwk}).key
    keys = {}
    for algorithm in ALGORITHMS:
        if jwk.get("alg") in (None, algorithm):
            with suppress(jwt.InvalidKeyError):  # The algorithm needs another kind of key or curve.
                keys[algorithm] = jwt.Key.load(public, algorithm)
    return keys


class KeySet:
    """A CDS client's keys, from a URL or a file. They are loaded again as they rotate."""

    def __init__(self, ehr: Ehr, source: str) -> None:
        self.source = source
        self._ehr = ehr
        self._is_url = "://" in source
        self._keys = {} if self._is_url else self.read()
        if not (self._is_url or self._keys):
            raise UserError(f"{source}: not a JWKS with an RSA or EC key that has a kid")
        self._loaded = -math.inf if self._is_url else time.monotonic()
        self._next_fetch = -math.inf
        self._loading = threading.Lock()

    def read(self) -> dict[str, list[PublicKey]]:
        """Returns the keys that are published now, by id. A CDS client must name its key."""
        if self._is_url:
            published = fetch_keys(self._ehr, self.source, Budget(_FETCH_TIMEOUT))
        else:
            published = _read_keys(self.source)
        keys: dict[str, list[PublicKey]] = {}
        for key in published:
            if key.id is not None:
                keys.setdefault(key.id, []).append(key)
        return keys

    def find(self, key_id: str) -> list[PublicKey]:
        """Returns the keys with this id. The set is loaded again if it is old or lacks the id."""
        age = time.monotonic() - self._loaded
        is_usable = key_id in self._keys and age < _USABLE_FOR
        is_fresh = age < (_URL_FRESH_FOR if self._is_url else _FILE_FRESH_FOR)
        if not (is_usable and is_fresh):
            self._refresh(wait=not is_usable)
        if time.monotonic() - self._loaded >= _USABLE_FOR:
            return []
        return self._keys.get(key_id, [])

    def _refresh(self, wait: bool) -> None:
        """One thread loads the keys. The others wait for it only if they have no usable key."""
        if self._loading.acquire(blocking=False):
            try:
                self._load()
            finally:
                self._loading.release()
        elif wait and self._loading.acquire(timeout=_FETCH_TIMEOUT):
            self._loading.release()

    def _load(self) -> None:
        """An empty key set revokes every key, but an outage or a malformed answer revokes none."""
        now = time.monotonic()
        if self._is_url and now < self._next_fetch:
            return
        start_of_burst = now - _FETCH_EVERY * (_FETCH_BURST - 1)
        self._next_fetch = max(self._next_fetch, start_of_burst) + _FETCH_EVERY
        try:
            self._keys = self.read()
            self._loaded = time.monotonic()
        except (FetchError, UserError) as error:
            log.warning("could not refresh the keys at %s: %s", self.source, error)

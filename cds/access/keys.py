"""One issuer's public keys, from a URL or a file, kept fresh as they rotate."""

import json
import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import jwt

from cds.access.documents import exchange
from cds.core.errors import UserError
from cds.core.toml_files import read_text
from cds.fhir.http import Budget, FetchError
from cds.settings import Ehr

log = logging.getLogger(__name__)

ALGORITHMS = [f"{family}{bits}" for family in ("ES", "RS", "PS") for bits in (256, 384, 512)]

_URL_FRESH_FOR = 300
_FILE_FRESH_FOR = 1
_USABLE_FOR = 3600  # while the issuer's keys cannot be fetched again
_FETCH_TIMEOUT = 3
# Anyone can send an unknown key id, so the fetches that this causes are rationed.
_FETCH_BURST = 3
_FETCH_EVERY = 5
_PUBLIC = ("kty", "kid", "alg", "crv", "x", "y", "n", "e")


def _for_each_algorithm(jwk: dict[str, Any]) -> list[jwt.Key]:
    """A JWK's public key, bound to its `alg` or, if it names none, to each one that fits it."""
    public = jwt.PyJWK({name: jwk[name] for name in _PUBLIC if name in jwk}).key
    bound = []
    for algorithm in ALGORITHMS:
        if jwk.get("alg") in (None, algorithm):
            with suppress(jwt.InvalidKeyError):  # It is for another kind of key, or another curve.
                bound.append(jwt.Key.load(public, algorithm))
    return bound


def signing_keys(listed: list[Any]) -> Iterator[tuple[str | None, list[jwt.Key]]]:
    """Each signing key's id, if it has one, and the key for each algorithm that it may verify."""
    for key in listed:
        try:
            signs = key["kty"] in ("EC", "RSA") and key.get("use", "sig") == "sig"
            if signs and (bound := _for_each_algorithm(key)):
                yield str(key["kid"]) if "kid" in key else None, bound
        except (KeyError, TypeError, ValueError, jwt.PyJWTError):
            continue  # One key of a kind that we do not use must not hide the others.


def parse_keys(key_set: Any) -> dict[str, list[jwt.Key]]:
    """Each key id's public keys. A CDS client must name its key, so one with no id is no use."""
    keys: dict[str, list[jwt.Key]] = {}
    for key_id, bound in signing_keys(key_set["keys"]):
        if key_id is not None:
            keys.setdefault(key_id, []).extend(bound)
    return keys


class KeySet:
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

    def read(self) -> dict[str, list[jwt.Key]]:
        """The keys as they are published now. An empty list revokes all; junk revokes none."""
        if self._is_url:
            key_set = exchange(self._ehr, self.source, dict, Budget(_FETCH_TIMEOUT))
        else:
            try:
                key_set = json.loads(read_text(Path(self.source)))
            except (ValueError, RecursionError) as error:
                raise UserError(f"{self.source}: not valid JSON: {error}") from error
        if not (isinstance(key_set, dict) and isinstance(key_set.get("keys"), list)):
            raise UserError(f"{self.source}: not a JWKS, which has a list of `keys`")
        return parse_keys(key_set)

    def find(self, key_id: str, algorithm: str) -> list[jwt.Key]:
        asked = time.monotonic()
        is_usable = key_id in self._keys and asked - self._loaded < _USABLE_FOR
        is_fresh = asked - self._loaded < (_URL_FRESH_FOR if self._is_url else _FILE_FRESH_FOR)
        if not (is_usable and is_fresh):
            self._refresh(wait=not is_usable)
        if time.monotonic() - self._loaded >= _USABLE_FOR:
            return []
        return [key for key in self._keys.get(key_id, ()) if key.algorithm_name == algorithm]

    def _refresh(self, wait: bool) -> None:
        """One thread loads; the others wait for it only if they have no key to go on with."""
        if self._loading.acquire(blocking=False):
            try:
                self._load()
            finally:
                self._loading.release()
        elif wait and self._loading.acquire(timeout=_FETCH_TIMEOUT):
            self._loading.release()

    def _load(self) -> None:
        now = time.monotonic()
        if self._is_url and now < self._next_fetch:
            return
        self._next_fetch = (
            max(self._next_fetch, now - _FETCH_EVERY * (_FETCH_BURST - 1)) + _FETCH_EVERY
        )
        try:
            self._keys = self.read()
            self._loaded = time.monotonic()
        except (FetchError, UserError) as error:
            log.warning("could not refresh the keys at %s: %s", self.source, error)

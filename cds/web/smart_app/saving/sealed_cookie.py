"""A cookie whose content only the holder of a secret can read or write."""

import hashlib
import zlib
from base64 import urlsafe_b64encode
from typing import NamedTuple, TypeVar

import msgspec
from cryptography.fernet import Fernet, InvalidToken
from werkzeug import Response

from cds.web.smart_app.private_cookies import private_cookie, set_private_cookie

T = TypeVar("T")


class SealedCookie(NamedTuple):
    name: str
    secret: str
    path: str
    seconds: int
    public_url: str

    def write(self, response: Response, content: object) -> None:
        sealed = self._cipher().encrypt(zlib.compress(msgspec.json.encode(content))).decode()
        self.write_sealed(response, sealed)

    def write_sealed(self, response: Response, sealed: str) -> None:
        set_private_cookie(response, self.name, sealed, self.path, self.seconds, self.public_url)

    def read(self, shape: type[T]) -> T | None:
        try:
            packed = self._cipher().decrypt(private_cookie(self.name).encode(), self.seconds)
        except InvalidToken:
            return None
        return msgspec.json.decode(zlib.decompress(packed), type=shape)

    def remove(self, response: Response) -> None:
        if private_cookie(self.name):
            set_private_cookie(response, self.name, "", self.path, 0, self.public_url)

    def _cipher(self) -> Fernet:
        return Fernet(urlsafe_b64encode(hashlib.sha256(self.secret.encode()).digest()))

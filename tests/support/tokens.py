"""An EHR's signing keys, and the JWTs that it sends."""

import json
import time
from functools import cache
from uuid import uuid4

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

PUBLIC_URL = "https://cds.example/risk"


@cache
def private_key(name, algorithm):
    if algorithm.startswith("ES"):
        return ec.generate_private_key(ec.SECP384R1())
    return rsa.generate_private_key(65537, 2048)


class Issuer:
    def __init__(self, name="https://ehr.example", algorithm="ES384", key_id="k1"):
        self.name, self.algorithm, self.key_id = name, algorithm, key_id
        self.key = private_key(name + key_id, algorithm)

    def jwk(self, private=False):
        key = self.key if private else self.key.public_key()
        described = jwt.get_algorithm_by_name(self.algorithm).to_jwk(key, as_dict=True)
        return described | {"kid": self.key_id}

    def key_file(self, folder):
        path = folder / f"{uuid4()}.json"
        path.write_text(json.dumps({"keys": [self.jwk()]}))
        return str(path)

    def token(self, path, header=None, **changes):
        now = int(time.time())
        usual = {"iss": self.name, "aud": PUBLIC_URL + path, "iat": now, "exp": now + 300}
        claims = usual | {"jti": str(uuid4())} | changes
        claims = {name: value for name, value in claims.items() if value is not None}
        payload = json.dumps(claims).encode()
        key = jwt.Key.load(self.key, self.algorithm)
        header = {"kid": self.key_id} | (header or {})
        header = {name: value for name, value in header.items() if value is not None}
        return jwt.api_jws.encode(payload, key, headers=header)

    def headers(self, path="/cds-services/all-models", **changes):
        return {"Authorization": f"Bearer {self.token(path, **changes)}"}

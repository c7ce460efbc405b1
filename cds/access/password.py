"""HTTP Basic, for a server with no backend services: OpenMRS, or one behind a plain proxy."""

from base64 import b64encode
from dataclasses import dataclass

from pydantic import SecretStr

from cds.fhir.client import Client


@dataclass(slots=True)
class PasswordClient(Client):
    username: str
    password: SecretStr

    def authorization(self) -> dict[str, str]:
        pair = f"{self.username}:{self.password.get_secret_value()}"
        return {"Authorization": f"Basic {b64encode(pair.encode()).decode()}"}

"""The body of a hook call. Prefetched values stay undecoded until a model needs them."""

from itertools import count
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Raw
from pydantic import AfterValidator, BaseModel, Field, SecretStr, ValidationError, model_validator
from pydantic.alias_generators import to_camel
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from cds.chart.references import relative
from cds.chart.resources import ABSENT
from cds.core.limits import MIB
from cds.core.toml_files import explain
from cds.store.tables import LONGEST_ID

_LARGEST_FIELD = MIB
_MOST_PREFETCH_KEYS = 1000


def _bare_id(text: str) -> str:
    """Some clients send `Patient/123` where the standard says `123`."""
    bare = relative(text).rpartition("/")[2]
    if not bare.strip(".") or not bare.isprintable():
        raise ValueError("not a resource id")
    return bare


def _storable(text: str) -> str:
    if "\0" in text or len(text.encode()) > LONGEST_ID:
        raise ValueError(f"an id has no NUL, and at most {LONGEST_ID:,} bytes")
    return text


Text = Annotated[str, Field(min_length=1), AfterValidator(_storable)]
Id = Annotated[Text, AfterValidator(_bare_id)]


class Message(BaseModel, alias_generator=to_camel):
    pass


class Context(Message):
    user_id: Text
    patient_id: Id
    encounter_id: Id | Literal[""] | None = None


class Authorization(BaseModel):
    access_token: SecretStr


class HookCall(Message):
    hook: Literal["patient-view"]
    hook_instance: Text
    context: Context
    fhir_server: str | None = None
    fhir_authorization: Authorization | None = None

    @model_validator(mode="after")
    def _token_has_a_server(self) -> Self:
        if self.fhir_authorization and not self.fhir_server:
            raise ValueError("fhirAuthorization needs fhirServer")
        return self


class _Key(str):
    """A prefetch key. Its type makes the decoder call back, so that keys can be counted."""


class _Body(msgspec.Struct):
    hook: Raw = ABSENT
    hookInstance: Raw = ABSENT
    context: Raw = ABSENT
    fhirServer: Raw = ABSENT
    fhirAuthorization: Raw = ABSENT
    prefetch: dict[_Key, Raw] | None = None


def _small_field(name: str, raw: Raw) -> Any:
    if len(raw) > _LARGEST_FIELD:
        raise RequestEntityTooLarge(f"{name} is larger than {_LARGEST_FIELD // MIB} MiB.")
    return msgspec.json.decode(raw)


def read_call(content: bytes) -> tuple[HookCall, dict[str, Raw]]:
    keys = count(1)

    def counted(_: type, key: str) -> _Key:
        if next(keys) > _MOST_PREFETCH_KEYS:
            raise RequestEntityTooLarge(f"prefetch has more than {_MOST_PREFETCH_KEYS:,} keys.")
        return _Key(key)

    try:
        fields = msgspec.structs.asdict(msgspec.json.decode(content, type=_Body, dec_hook=counted))
        prefetch = fields.pop("prefetch") or {}
        call = {name: _small_field(name, raw) for name, raw in fields.items()}
        return HookCall.model_validate(call), prefetch
    except ValidationError as error:
        raise BadRequest(explain(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The body is not a JSON hook request: {error}") from None
    except RecursionError:
        raise BadRequest("The body is nested too deeply.") from None

"""Parses what a CDS client sends: a hook call, and later its feedback about the cards."""

from itertools import count
from typing import Annotated, Any, Literal, Self

import msgspec
from msgspec import Raw
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from cds.advice.override_reasons import reason_for
from cds.chart.references import relative
from cds.chart.resources import ABSENT
from cds.chart.surrogates import decode_mending
from cds.core.limits import MIB
from cds.core.toml_files import explain
from cds.store.issued_cards import Response
from cds.store.tables import LONGEST_ID

_LARGEST_FIELD = MIB
_MOST_PREFETCH_KEYS = 1000
MAX_FEEDBACK = 1000
_LONGEST_COMMENT = 4000
_LARGEST_FEEDBACK = 2 * MIB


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


class _CamelCase(BaseModel, alias_generator=to_camel):
    """A part of a message, in which `user_id` is spelt `userId`."""


class HookContext(_CamelCase):
    user_id: Text
    patient_id: Id
    encounter_id: Id | Literal[""] | None = None


class FhirAuthorization(BaseModel):
    access_token: SecretStr


class HookCall(_CamelCase):
    """A `patient-view` call, without its prefetch."""

    hook: Literal["patient-view"]
    hook_instance: Text
    context: HookContext
    fhir_server: str | None = None
    fhir_authorization: FhirAuthorization | None = None

    @model_validator(mode="after")
    def _token_has_a_server(self) -> Self:
        if self.fhir_authorization and not self.fhir_server:
            raise ValueError("fhirAuthorization needs fhirServer")
        return self

    def access_token(self) -> str | None:
        granted = self.fhir_authorization
        return granted.access_token.get_secret_value() if granted else None


class _PrefetchKey(str):
    """msgspec calls us to decode each key of this type, so we can stop at too many of them."""


class _RawCall(msgspec.Struct):
    hook: Raw = ABSENT
    hookInstance: Raw = ABSENT
    context: Raw = ABSENT
    fhirServer: Raw = ABSENT
    fhirAuthorization: Raw = ABSENT
    prefetch: dict[_PrefetchKey, Raw] | None = None


def _small_field(name: str, raw: Raw) -> Any:
    if len(raw) > _LARGEST_FIELD:
        raise RequestEntityTooLarge(f"{name} is larger than {_LARGEST_FIELD // MIB} MiB.")
    return msgspec.json.decode(raw)


def _raw_call(content: bytes | Raw) -> _RawCall:
    keys = count(1)

    def counted(_: type, key: str) -> _PrefetchKey:
        if next(keys) > _MOST_PREFETCH_KEYS:
            raise RequestEntityTooLarge(f"prefetch has more than {_MOST_PREFETCH_KEYS:,} keys.")
        return _PrefetchKey(key)

    return msgspec.json.decode(content, type=_RawCall, dec_hook=counted)


def read_call(content: bytes) -> tuple[HookCall, dict[str, Raw]]:
    """Returns the call and its prefetch, whose values stay undecoded until a model needs them."""
    try:
        fields = msgspec.structs.asdict(decode_mending(_raw_call, content))
        prefetch = fields.pop("prefetch") or {}
        call = {name: _small_field(name, raw) for name, raw in fields.items()}
        return HookCall.model_validate(call), prefetch
    except ValidationError as error:
        raise BadRequest(explain(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadRequest(f"The body is not a JSON hook request: {error}") from None
    except RecursionError:
        raise BadRequest("The body is nested too deeply.") from None


def _first(value: Any) -> Any:
    """Epic sends a list, `overrideReasons`, where the standard has one `overrideReason`."""
    return next(iter(value), None) if isinstance(value, list) else value


class _Reason(_CamelCase):
    code: str | int | None = None
    display: str | None = None


class _OverrideReason(_CamelCase):
    reason: _Reason | None = None
    user_comment: str | None = None


class _AcceptedSuggestion(_CamelCase):
    id: str


class _FeedbackItem(_CamelCase):
    card: Annotated[str, Field(pattern=r"^[ -~]{1,200}$")]
    outcome: Literal["accepted", "overridden"]
    outcome_timestamp: str
    accepted_suggestions: Annotated[list[_AcceptedSuggestion], Field(fail_fast=True)] | None = None
    override_reason: Annotated[_OverrideReason | None, BeforeValidator(_first)] = Field(
        None, validation_alias=AliasChoices("overrideReason", "overrideReasons")
    )

    @model_validator(mode="after")
    def _says_what_was_accepted(self) -> Self:
        if self.outcome == "accepted" and not self.accepted_suggestions:
            raise ValueError("accepted feedback needs acceptedSuggestions")
        return self

    def response(self) -> Response:
        card = self.card.lower()
        if self.outcome == "accepted":
            return Response(card, [s.id.lower() for s in self.accepted_suggestions or ()])
        override = self.override_reason or _OverrideReason()
        coding = override.reason or _Reason()
        comment = (override.user_comment or "").replace("\0", "")[:_LONGEST_COMMENT]
        return Response(card, (), reason_for(str(coding.code), coding.display), comment or None)


class _FeedbackBody(_CamelCase):
    feedback: Annotated[list[_FeedbackItem], Field(max_length=MAX_FEEDBACK, fail_fast=True)]


def read_feedback(content: bytes) -> list[Response]:
    if len(content) > _LARGEST_FEEDBACK:
        raise RequestEntityTooLarge(f"Feedback may be at most {_LARGEST_FEEDBACK // MIB} MiB.")
    try:
        return [item.response() for item in _FeedbackBody.model_validate_json(content).feedback]
    except ValidationError as error:
        raise BadRequest(explain(error)) from None

"""Parses what a CDS client sends: a hook call, and later its feedback about the cards."""

from itertools import count
from typing import Annotated, Any, Literal, NamedTuple, Self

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
from cds.chart.bundles import NotFhir, Page, TooMany, read_page
from cds.chart.references import relative
from cds.chart.resources import ABSENT
from cds.chart.surrogates import decode_mending
from cds.core.limits import MIB
from cds.core.toml_files import explain
from cds.store.issued_cards import Response
from cds.store.tables import LONGEST_ID

PATIENT_VIEW, ORDER_SIGN = "patient-view", "order-sign"
MOST_DRAFTS = 1000
_LARGEST_DRAFTS = 8 * MIB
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
    """A call, without its prefetch and its draft orders."""

    hook: Literal["patient-view", "order-sign"]
    hook_instance: Text
    context: HookContext
    fhir_server: str | None = None
    fhir_authorization: FhirAuthorization | None = None

    @model_validator(mode="after")
    def _token_has_a_server(self) -> Self:
        if self.fhir_authorization and not self.fhir_server:
            raise ValueError("fhirAuthorization needs fhirServer")
        return self

    @property
    def at_signing(self) -> bool:
        return self.hook == ORDER_SIGN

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


class _RawSigningContext(msgspec.Struct):
    userId: Raw = ABSENT
    patientId: Raw = ABSENT
    encounterId: Raw = ABSENT
    draftOrders: Raw = ABSENT


class ReceivedCall(NamedTuple):
    call: HookCall
    prefetch: dict[str, Raw]
    """Its values stay undecoded until a model needs them."""
    drafts: Page | None
    """Only an `order-sign` call has them."""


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


def _signing_context(raw: Raw) -> tuple[dict[str, Any], Page]:
    """The drafts may be far larger than the rest, so they are decoded apart from it."""
    try:
        fields = msgspec.structs.asdict(msgspec.json.decode(raw, type=_RawSigningContext))
    except msgspec.ValidationError:
        raise BadRequest("context: it must be an object.") from None
    drafts = _draft_orders(fields.pop("draftOrders"))
    return {name: _small_field(name, value) for name, value in fields.items()}, drafts


def _draft_orders(raw: Raw) -> Page:
    if len(raw) > _LARGEST_DRAFTS:
        raise RequestEntityTooLarge(f"draftOrders is larger than {_LARGEST_DRAFTS // MIB} MiB.")
    try:
        page = read_page(raw, MOST_DRAFTS)
    except TooMany:
        raise RequestEntityTooLarge(f"draftOrders has more than {MOST_DRAFTS:,} entries.") from None
    except NotFhir:
        page = None
    if page is None or page.resource_type != "Bundle":
        raise BadRequest("context.draftOrders: it must be a FHIR Bundle.")
    return page


def read_call(content: bytes, hook: str) -> ReceivedCall:
    """`hook` is the one that the called service answers."""
    try:
        fields = msgspec.structs.asdict(decode_mending(_raw_call, content))
        prefetch = fields.pop("prefetch") or {}
        if _small_field("hook", fields["hook"]) != hook:
            raise BadRequest(f"hook: this service answers only '{hook}'.")
        call, drafts = {}, None
        if hook == ORDER_SIGN:
            call["context"], drafts = _signing_context(fields.pop("context"))
        call |= {name: _small_field(name, raw) for name, raw in fields.items()}
        return ReceivedCall(HookCall.model_validate(call), prefetch, drafts)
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

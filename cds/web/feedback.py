"""The body of a feedback call, in the standard's spelling and in Epic's."""

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BeforeValidator, Field, ValidationError, model_validator
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge

from cds.advice.overrides import reason_for
from cds.core.limits import MIB
from cds.core.toml_files import explain
from cds.store.cards import Response
from cds.web.envelope import Message

MAX_FEEDBACK = 1000
_LONGEST_COMMENT = 4000
_LARGEST_BODY = 2 * MIB


def _first(value: Any) -> Any:
    return (value[0] if value else None) if isinstance(value, list) else value


class _Coding(Message):
    code: str | int | None = None
    display: str | None = None


class _Override(Message):
    reason: _Coding | None = None
    user_comment: str | None = None


class _Suggestion(Message):
    id: str


class _Item(Message):
    card: Annotated[str, Field(pattern=r"^[ -~]{1,200}$")]
    outcome: Literal["accepted", "overridden"]
    outcome_timestamp: str
    accepted_suggestions: Annotated[list[_Suggestion], Field(fail_fast=True)] | None = None
    override_reason: Annotated[_Override | None, BeforeValidator(_first)] = Field(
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
        override = self.override_reason or _Override()
        coding = override.reason or _Coding()
        comment = (override.user_comment or "").replace("\0", "")[:_LONGEST_COMMENT]
        return Response(card, (), reason_for(str(coding.code), coding.display), comment or None)


class _Feedback(Message):
    feedback: Annotated[list[_Item], Field(max_length=MAX_FEEDBACK, fail_fast=True)]


def read_feedback(content: bytes) -> list[Response]:
    if len(content) > _LARGEST_BODY:
        raise RequestEntityTooLarge(f"Feedback may be at most {_LARGEST_BODY // MIB} MiB.")
    try:
        return [item.response() for item in _Feedback.model_validate_json(content).feedback]
    except ValidationError as error:
        raise BadRequest(explain(error)) from None

"""CDS Hooks cards. A clinician has five seconds, so the summary answers and the detail shows why.

`CardWriter` writes one model's card. `PatientCards` writes all of a patient's cards, and joins
those of models that answer the same question into one. `card_detail.py` chooses what they say.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

from cds.advice import questions, wording
from cds.advice.card_detail import CardDetail
from cds.advice.orders import Orders
from cds.advice.override_reasons import OVERRIDE_REASONS, OVERRIDE_SYSTEM
from cds.advice.plain_words import without_addresses
from cds.advice.questions import Answers
from cds.advice.written_resources import TOPIC_SYSTEM
from cds.assessment.assessment import Assessment, Due
from cds.assessment.plans import LAST_DAY_OF_ASKING
from cds.chart.dates import readable
from cds.core.markdown import blocks, bullets, escape
from cds.models.model import Model

Card: TypeAlias = dict[str, Any]

ASSESSMENT = "riskhooks.assessment"
ASSESSMENTS = "riskhooks.assessments"
_MOST_CAUSES = 3
_OVERRIDE_CODINGS = [
    {"system": OVERRIDE_SYSTEM, "code": reason.code, "display": reason.display}
    for reason in OVERRIDE_REASONS
]


def is_shown(assessment: Assessment) -> bool:
    """Whether a hook gives this assessment a card. After a time, it stops asking for inputs."""
    if assessment.status == "incomplete":
        day = assessment.anchor.day if assessment.anchor else None
        return day is None or day <= LAST_DAY_OF_ASKING or assessment.at_signing
    if assessment.outcome:
        return assessment.outcome.is_recent
    return assessment.status != "not-applicable"


def is_warning(assessment: Assessment) -> bool:
    return assessment.firm or bool(assessment.outcome and assessment.outcome.is_recent)


class CardWriter:
    """Writes one model's cards. `selection_behavior` is the CDS Hooks field of that name."""

    def __init__(self, model: Model, selection_behavior: str = "any") -> None:
        self.model = model
        self._orders = Orders(model)
        self._selection_behavior = selection_behavior
        definition = model.definition
        # Epic remembers overrides against the topic's code, which must be alphanumeric.
        topic = {
            "system": TOPIC_SYSTEM,
            "code": model.id.replace("-", ""),
            "display": definition.title,
        }
        self._source = {
            "label": f"riskhooks: {definition.evidence.source}",
            "url": definition.evidence.url,
            "topic": topic,
        }

    def card(
        self, assessment: Assessment, encounter: str | None = None, app_url: str | None = None
    ) -> Card:
        card = self.without_detail(assessment, encounter, app_url)
        return _with_detail(card, {self.model: assessment})

    def without_detail(
        self, assessment: Assessment, encounter: str | None, app_url: str | None
    ) -> Card:
        card: Card = {
            "uuid": str(uuid4()),
            "summary": wording.summary(self.model, assessment),
            "indicator": "warning" if is_warning(assessment) else "info",
            "source": self._source,
            "overrideReasons": _OVERRIDE_CODINGS,
            "extension": {ASSESSMENT: assessment},
        }
        if app_url:
            label = _link_label(assessment)
            card["links"] = [
                {"label": label, "url": app_url, "type": "smart", "appContext": self.model.id}
            ]
        if assessment.actions:
            context = {"subject": {"reference": f"Patient/{assessment.patient}"}}
            if encounter:
                context["encounter"] = {"reference": f"Encounter/{encounter}"}
            suggestions = [self._suggestion(assessment, due, context) for due in assessment.actions]
            if self._selection_behavior == "at-most-one":
                for extra in [s for s in suggestions if "isRecommended" in s][1:]:
                    del extra["isRecommended"]
            card |= {"selectionBehavior": self._selection_behavior, "suggestions": suggestions}
        return card

    def _suggestion(self, assessment: Assessment, due: Due, context: dict[str, Any]) -> Card:
        action = self._orders.actions[due.action]
        label = action.label
        if due.period:
            label += f", {' to '.join(dict.fromkeys(map(readable, due.period)))}"
        if due.last_done is not None:
            label += f" (last done {due.last_done} days ago)"
        order = self._orders.draft(assessment, due, context)
        # Epic shows the description and not the label, so the description says both.
        create = {"type": "create", "description": f"{label}. {action.basis}", "resource": order}
        suggestion = {"label": label, "uuid": str(uuid4()), "actions": [create]}
        if action.recommended and order["resourceType"] != "MedicationRequest":
            return suggestion | {"isRecommended": True}
        return suggestion


class PatientCard(NamedTuple):
    card: Card
    parts: dict[Model, Card]
    """Each of its models' own card, without the detail. It offers their suggestions."""


class PatientCards:
    """Writes a card for each model or, where models answer the same question, one for them all.

    With `in_full`, a card's detail leaves nothing out. That is for a terminal, which has room.
    """

    def __init__(
        self,
        models: Iterable[Model],
        selection_behavior: str = "any",
        shows: Callable[[Assessment], bool] = is_shown,
        *,
        in_full: bool = False,
    ) -> None:
        self._shows, self._in_full = shows, in_full
        self._selection_behavior = selection_behavior
        self._writers = {model: CardWriter(model, selection_behavior) for model in models}

    def cards(
        self,
        found: Answers,
        apart: Collection[str] = (),
        encounter: str | None = None,
        app_url: str | None = None,
    ) -> Iterator[PatientCard]:
        """The models whose ids are in `apart` each keep a card of their own."""
        for answers in _by_card(found, apart):
            parts = {
                model: self._writers[model].without_detail(assessment, encounter, app_url)
                for model, assessment in answers.items()
                if self._shows(assessment)
            }
            if parts:
                card = (
                    self._shared(answers, parts) if len(answers) > 1 else parts[next(iter(parts))]
                )
                shown = {model: answers[model] for model in parts}
                yield PatientCard(_with_detail(card, shown, self._in_full), parts)

    def _shared(self, answers: Answers, parts: dict[Model, Card]) -> Card:
        card = next(iter(parts.values())) | {
            "summary": questions.summary(answers),
            "indicator": "warning" if questions.warning(answers) else "info",
            "extension": {
                ASSESSMENT: next(iter(answers.values())),
                ASSESSMENTS: list(answers.values()),
            },
        }
        if suggestions := [s for part in parts.values() for s in part.get("suggestions", ())]:
            card |= {"selectionBehavior": self._selection_behavior, "suggestions": suggestions}
        if "links" in card:
            asking = min(parts, key=lambda model: _need_of_the_app(answers[model]))
            card["links"] = parts[asking]["links"]
        return card


def _with_detail(card: Card, answers: Answers, in_full: bool = False) -> Card:
    detail = CardDetail(answers, card["summary"], has_app="links" in card, in_full=in_full)
    return card | {"detail": detail.markdown()}


def _link_label(found: Assessment) -> str:
    if found.proposed:
        return "Review and confirm"
    if found.provisional and len(found.candidates) > 1:
        return "Compare donors"
    can_be_added_to = found.later_missing or len(found.missing) > len(found.not_yet_known)
    return "Enter what is missing" if can_be_added_to else "See or correct the inputs"


def _need_of_the_app(found: Assessment) -> tuple[bool, bool, bool]:
    """Least for a model with something to confirm, then for one with no tier or a missing input."""
    return not found.proposed, found.tier is not None, not found.missing


def _by_card(found: Answers, apart: Collection[str]) -> Iterator[Answers]:
    """The assessments of each card. Models of one question share a card if several apply."""
    for group in questions.by_question(found, apart):
        applying = questions.applying(group, found)
        if len(applying) > 1:
            yield applying
        else:
            yield from ({model: found[model]} for model in group)


def unreadable_card(causes: Mapping[Model, list[str]]) -> Card:
    """The one card for all the models whose data did not arrive."""
    titles = [model.definition.title for model in causes]
    texts = (without_addresses(cause) for listed in causes.values() for cause in listed)
    reasons = list(dict.fromkeys(texts))
    if more := len(reasons[_MOST_CAUSES:]):
        reasons[_MOST_CAUSES:] = [f"And {more} more."]
    return {
        "uuid": str(uuid4()),
        "summary": "The patient's record could not be read in full, so risk was not assessed",
        "indicator": "info",
        "detail": blocks(
            "This does not mean that the risk is low, or that a model applies. Not assessed:",
            bullets(map(escape, titles)),
            "What went wrong:",
            bullets(map(escape, reasons)),
        ),
        "source": {"label": "riskhooks"},
    }

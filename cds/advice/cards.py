"""CDS Hooks cards. A clinician has five seconds, so the summary answers and the detail shows why.

`CardWriter` writes one model's card. `PatientCards` writes all of a patient's cards, and joins
those of models that answer the same question into one.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

from msgspec.structs import replace

from cds.advice import questions, wording
from cds.advice.orders import Orders
from cds.advice.override_reasons import OVERRIDE_REASONS, OVERRIDE_SYSTEM
from cds.advice.proposal_wording import proposal_text, together_text
from cds.advice.questions import Answers
from cds.advice.written_resources import TOPIC_SYSTEM
from cds.assessment.assessment import Assessment, Due
from cds.chart.dates import readable
from cds.core.markdown import blocks, bullets, escape, table
from cds.models.model import Model

Card: TypeAlias = dict[str, Any]

ASSESSMENT = "riskhooks.assessment"
ASSESSMENTS = "riskhooks.assessments"
LAST_DAY_OF_ASKING = 100
_MOST_REJECTIONS = 5
_MOST_PROPOSALS = 6
_OVERRIDE_CODINGS = [
    {"system": OVERRIDE_SYSTEM, "code": reason.code, "display": reason.display}
    for reason in OVERRIDE_REASONS
]


def is_shown(assessment: Assessment) -> bool:
    """Whether a hook gives this assessment a card. After a time, it stops asking for inputs."""
    if assessment.status == "incomplete":
        day = assessment.anchor.day if assessment.anchor else None
        return day is None or day <= LAST_DAY_OF_ASKING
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
        self._labels = {name: escape(model.label(name)) for name in model.slots}
        self._evidence = escape(f"{definition.evidence.line} {definition.evidence.source}.")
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
        card: Card = {
            "uuid": str(uuid4()),
            "summary": wording.summary(self.model, assessment),
            "indicator": "warning" if is_warning(assessment) else "info",
            "detail": self.detail(assessment),
            "source": self._source,
            "overrideReasons": _OVERRIDE_CODINGS,
            "extension": {ASSESSMENT: assessment},
        }
        if app_url:
            label = "Enter what is missing" if assessment.missing else "See or correct the inputs"
            label = "Review and confirm" if assessment.proposed else label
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

    def detail(self, assessment: Assessment) -> str:
        model = self.model
        opening = (
            sentence(model, assessment)
            for sentence in (
                wording.crowded_out,
                wording.reasons,
                wording.timing,
                wording.score_line,
                wording.course,
            )
        )
        caveats = wording.gap_texts(assessment) + assessment.notes
        if assessment.status == "bounded":
            caveats.insert(0, wording.missing_but_settled(model, assessment))
        rejected = assessment.rejected
        caveats += [wording.rejection_text(model, r) for r in rejected[:_MOST_REJECTIONS]]
        if len(rejected) > _MOST_REJECTIONS:
            caveats.append(f"{len(rejected) - _MOST_REJECTIONS} more results were not used.")
        return blocks(
            escape(" ".join(filter(None, opening))),
            self._proposals(assessment),
            self._inputs(assessment),
            bullets(map(escape, caveats)),
            "" if assessment.outcome else self._evidence,
        )

    def _proposals(self, assessment: Assessment) -> str:
        """Each one's quote follows it, so that the clinician can see what it rests on."""
        if not assessment.proposed:
            return ""
        model, shown = self.model, assessment.proposed[:_MOST_PROPOSALS]
        lines = [f'{proposal_text(model, assessment, p)} "{p.quote}"' for p in shown]
        if more := len(assessment.proposed) - len(shown):
            lines.append(f"{more} more can be reviewed in the app.")
        return blocks(
            "**Not counted until confirmed:**",
            bullets(map(escape, lines)),
            escape(together_text(model, assessment)),
        )

    def _inputs(self, assessment: Assessment) -> str:
        rows = []
        if event := assessment.outcome:
            text = f"{wording.value_text(self.model, event.input, event)} ({event.sources[0]})"
            day = readable(event.date) if event.date else ""
            rows.append((escape(self.model.label(event.input)), escape(text), day))
        for name, label in self._labels.items():
            if value := assessment.inputs.get(name) or assessment.narrowed.get(name):
                text = escape(wording.value_text(self.model, name, value))
                if name in assessment.narrowed:
                    text = f"**not exact:** {text}"
                rows.append((label, text, readable(value.date) if value.date else ""))
            elif name in assessment.missing:
                rows.append((label, "**missing**", ""))
        return table(("Result" if event else "Input", "Value", "Date"), rows) if rows else ""


class PatientCard(NamedTuple):
    card: Card
    parts: dict[Model, Card]
    """The card that each of its models would have had alone. It offers their suggestions."""


class PatientCards:
    """Writes a card for each model or, where models answer the same question, one for them all."""

    def __init__(
        self,
        models: Iterable[Model],
        selection_behavior: str = "any",
        shows: Callable[[Assessment], bool] = is_shown,
    ) -> None:
        self._shows = shows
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
                model: self._writers[model].card(assessment, encounter, app_url)
                for model, assessment in answers.items()
                if self._shows(assessment)
            }
            if parts and len(answers) > 1:
                yield PatientCard(self._shared(answers, parts), parts)
            elif parts:
                yield PatientCard(next(iter(parts.values())), parts)

    def _shared(self, answers: Answers, parts: dict[Model, Card]) -> Card:
        card = next(iter(parts.values())) | {
            "summary": questions.summary(answers),
            "indicator": "warning" if questions.warning(answers) else "info",
            "detail": blocks(escape(questions.comparison(answers)), *self._sections(answers)),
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

    def _sections(self, answers: Answers) -> Iterator[str]:
        """Each model's summary and detail, without the notes and gaps that an earlier one gave."""
        said: set[str] = set()
        for model, found in answers.items():
            notes = [note for note in found.notes if note not in said]
            gaps = [gap for gap in found.gaps if gap not in said]
            said.update(notes, gaps)
            unsaid = replace(found, lead=None, notes=notes, gaps=gaps)
            yield f"**{escape(wording.summary(model, unsaid))}**"
            if self._shows(found):
                yield self._writers[model].detail(unsaid)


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
    reasons = list(dict.fromkeys(cause for listed in causes.values() for cause in listed))
    return {
        "uuid": str(uuid4()),
        "summary": "The patient's record could not be read in full, so risk was not assessed",
        "indicator": "info",
        "detail": blocks(
            "This does not mean that the risk is low, or that a model applies. Not assessed:",
            bullets(map(escape, titles)),
            "What went wrong:",
            bullets(map(escape, reasons[:8])),
        ),
        "source": {"label": "riskhooks"},
    }

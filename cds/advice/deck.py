"""All the cards for one patient: one for each model, or for each question that models share."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from cds.advice import questions, wording
from cds.advice.cards import ASSESSMENT, ASSESSMENTS, Card, CardWriter, is_shown
from cds.advice.questions import Answers
from cds.assessment.result import Assessment
from cds.core.markdown import blocks, escape
from cds.models.model import Model


class Dealt(NamedTuple):
    card: Card
    parts: dict[Model, Card]
    """The card that each of its models would have had alone. Their suggestions are its own."""


class Deck:
    def __init__(
        self,
        models: Iterable[Model],
        selection_behavior: str = "any",
        shows: Callable[[Assessment], bool] = is_shown,
    ) -> None:
        self._shows = shows
        self._writers = {model: CardWriter(model, selection_behavior) for model in models}

    def cards(
        self,
        found: Answers,
        apart: Collection[str] = (),
        encounter: str | None = None,
        app_url: str | None = None,
    ) -> Iterator[Dealt]:
        """The models whose ids are in `apart` share no card."""
        for group in questions.by_question(found, apart):
            shared = questions.applying(group, found)
            for answers in [shared] if len(shared) > 1 else [{m: found[m]} for m in group]:
                parts = {
                    model: self._writers[model].card(assessment, encounter, app_url)
                    for model, assessment in answers.items()
                    if self._shows(assessment)
                }
                if parts:
                    alone = next(iter(parts.values()))
                    yield Dealt(self._shared(answers, parts) if len(answers) > 1 else alone, parts)

    def _shared(self, answers: Answers, parts: dict[Model, Card]) -> Card:
        first = next(iter(parts.values()))
        card = first | {
            "summary": questions.summary(answers),
            "indicator": "warning" if questions.warning(answers) else "info",
            "detail": blocks(escape(questions.comparison(answers)), *self._sections(answers)),
            "extension": {
                ASSESSMENT: next(iter(answers.values())),
                ASSESSMENTS: list(answers.values()),
            },
        }
        if suggestions := [s for part in parts.values() for s in part.get("suggestions", ())]:
            behavior = next(p["selectionBehavior"] for p in parts.values() if "suggestions" in p)
            card |= {"selectionBehavior": behavior, "suggestions": suggestions}
        # The link opens the model that has most to gain from an entry.
        asking = min(parts, key=lambda m: (answers[m].tier is not None, not answers[m].missing))
        return card | ({"links": parts[asking]["links"]} if "links" in first else {})

    def _sections(self, answers: Answers) -> Iterator[str]:
        """Each model's answer and working, without what an earlier one has said."""
        said: set[str] = set()
        for model, found in answers.items():
            notes, gaps = ([t for t in told if t not in said] for told in (found.notes, found.gaps))
            said.update(notes, gaps)
            unsaid = replace(found, lead=None, notes=notes, gaps=gaps)
            yield f"**{escape(wording.summary(model, unsaid))}**"
            if self._shows(found):
                yield self._writers[model].detail(unsaid)

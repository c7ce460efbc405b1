"""Which of a patient's cards are hidden from the app's user and by what, and undoing that."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from cds.advice import questions
from cds.advice.cards import is_shown
from cds.advice.override_reasons import OverrideReason, reason_for
from cds.assessment.episodes import is_old_news
from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.store import card_overrides
from cds.store.card_overrides import Override
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.saving.news import News, refusal


class Dismissal(NamedTuple):
    """One press of Override. On a card that models share, it made an override for each."""

    override: Override
    ids: list[int]
    reason: OverrideReason
    comment: str | None


class OverriddenCards:
    """`results` must come from the record and saved entries alone, as a hook's do."""

    def __init__(self, consultation: Consultation, results: AssessedRecord) -> None:
        self._runtime, self._visit = consultation.runtime, consultation.visit
        silent = self._runtime.settings.silent
        self._models = [m for m in self._runtime.site.models.values() if m.id not in silent]
        self._found = results.assessments

    def is_hidden(self, model: Model) -> bool:
        """Whether opening the chart would give this model's card, but for an override."""
        on_card = self._on_card_with(model)
        overridden = {override.model for override in self._on_opening(on_card)}
        return card_overrides.is_hidden(on_card, overridden)

    def is_overridden_at_signing(self, model: Model) -> bool:
        return bool(self._at_signing([model]))

    def on_opening(self, model: Model) -> list[Dismissal]:
        """Those that hide the model's card or, if a shared card is back, still cover its part."""
        is_hidden = self.is_hidden(model)
        covered = [each for each in self._on_card_with(model) if is_hidden or each is model]
        return self._dismissals(self._on_opening(covered))

    def at_signing(self, model: Model) -> list[Dismissal]:
        return self._dismissals(self._at_signing(self._sharing(model)))

    def elsewhere(self, model: Model) -> list[Model]:
        """Returns one model for each other card that has been overridden, on either hook."""
        others = (group for group in questions.by_question(self._models) if model not in group)
        firsts = (next(filter(self._is_overridden, group), None) for group in others)
        return [first for first in firsts if first]

    def _is_overridden(self, model: Model) -> bool:
        return self.is_hidden(model) or self.is_overridden_at_signing(model)

    @cached_property
    def _in_force(self) -> list[Override]:
        if not self._runtime.knows_its_callers:
            return []
        return card_overrides.overrides_for(self._runtime.store, self._visit)

    def _sharing(self, model: Model) -> list[Model]:
        return next(group for group in questions.by_question(self._models) if model in group)

    def _on_card_with(self, model: Model) -> questions.Answers:
        """It is empty if the model has no card."""
        found = self._found.get(model)
        if found is None or not is_shown(found):
            return {}
        applying = questions.applying(self._sharing(model), self._found)
        on_card = applying if model in applying else {model: found}
        return {each: answer for each, answer in on_card.items() if is_shown(answer)}

    def _on_opening(self, models: Iterable[Model]) -> list[Override]:
        return [
            override
            for model in models
            if (found := self._found.get(model))
            for override in self._in_force
            if override.model == model.id and not override.at_signing
            if override.is_of_episode(model, found) and is_old_news(found, override.state)
        ]

    def _at_signing(self, models: Iterable[Model]) -> list[Override]:
        """Their cards counted drafts that the app cannot see, so its tier says nothing of them."""
        return [
            override
            for model in models
            for override in self._in_force
            if override.model == model.id and override.at_signing
            if not (
                model in self._found and override.is_of_earlier_episode(model, self._found[model])
            )
        ]

    def _dismissals(self, overrides: Sequence[Override]) -> list[Dismissal]:
        if not overrides:
            return []
        comments = card_overrides.comments_on(self._runtime.store, [each.id for each in overrides])
        by_press: dict[tuple[float, str, str], list[Override]] = {}
        for each in sorted(overrides):
            by_press.setdefault((each.at, each.user, each.reason), []).append(each)
        return [
            Dismissal(
                first,
                [o.id for o in (first, *rest)],
                reason_for(first.reason),
                comments.get(first.id),
            )
            for first, *rest in by_press.values()
        ]


def undo_overrides(consultation: Consultation, model: Model, asked: Collection[int]) -> News:
    """Undoes the overrides with these ids, and says whether the model's card is still hidden."""
    store, visit = consultation.runtime.store, consultation.visit
    chosen = [each for each in card_overrides.overrides_for(store, visit) if each.id in asked]
    if not card_overrides.undo(store, visit, *(each.id for each in chosen)):
        return refusal("Nothing was changed: that override is no longer in force.")
    results = consultation.assess()
    after = OverriddenCards(consultation, results)
    if chosen[0].at_signing:
        card, is_hidden = "card at signing", bool(after.at_signing(model))
    elif model in results.unread:
        return News("Undone, but the record could not be read to see whether the card is back.")
    else:
        card, is_hidden = "card", after.is_hidden(model)
    if is_hidden:
        return refusal(f"That override was undone, but the {card} is still hidden by another.")
    return News(f"Undone. The {card} is no longer hidden from you.")

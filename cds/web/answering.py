"""From a call's assessments to its cards: what is shown, and the record of it."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any

from cds.advice.cards import Card
from cds.advice.deck import Dealt, Deck
from cds.assessment.result import Assessment
from cds.fhir.gathering import Outcome
from cds.models.model import Model
from cds.runtime import Runtime
from cds.store import audit, overrides
from cds.store.audit import Visit
from cds.store.cards import Fate, Issued, issue, sharer_id
from cds.store.database import StoreError

log = logging.getLogger(__name__)

STORE_IS_DOWN = "The service's own store is down."


class Answers:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._deck = Deck(runtime.site.models.values(), runtime.settings.selection_behavior)

    def give(
        self, visit: Visit, outcome: Outcome, about: Mapping[str, Any], encounter: str | None
    ) -> tuple[list[Card], dict[Model, list[str]]]:
        """The cards, once they are on record, and the models that could not be assessed."""
        runtime, silent = self._runtime, self._runtime.settings.silent
        app_url = runtime.app_url(visit.ehr)
        dealt = list(self._deck.cards(outcome.assessments, silent, encounter, app_url))
        unread = dict(outcome.unread)
        try:
            shown = self._record(visit, outcome, about, dealt)
        except StoreError as error:
            log.error("could not write the audit trail: %s", error)
            unread |= {m: [STORE_IS_DOWN] for d in dealt for m in d.parts}
            shown = []
        shown.sort(key=lambda card: card["indicator"] != "warning")
        return shown, unread

    def _record(
        self, visit: Visit, outcome: Outcome, about: Mapping[str, Any], dealt: list[Dealt]
    ) -> list[Card]:
        """Returns the cards to show."""
        runtime, found = self._runtime, outcome.assessments
        anchored = {model: assessment for model, assessment in found.items() if assessment.anchor}
        with runtime.store.writing() as connection:
            hidden = set()
            if anchored and runtime.knows_its_callers:
                hidden = {
                    o.model for o in overrides.standing(connection, visit, anchored, outcome.chart)
                }
            fates = [self._fate({m: found[m] for m in parts}, hidden) for _, parts in dealt]
            issued = [
                row
                for one, fate in zip(dealt, fates, strict=True)
                for row in _rows(one, outcome, fate)
            ]
            issue(connection, visit, issued)
            detail = {
                **about,
                "mappings_version": runtime.site.terminology.version,
                "assessments": list(map(audit.answered, found.values())),
                "shown": [row.model.id for row in issued if row.fate == "shown"],
                "unread": [model.id for model in outcome.unread],
            }
            audit.record(connection, visit, "hook", detail)
        return [one.card for one, fate in zip(dealt, fates, strict=True) if fate == "shown"]

    def _fate(self, answers: Mapping[Model, Assessment], hidden: set[str]) -> Fate:
        """A shared card comes back as soon as one of its models has a new tier."""
        if all(model.id in self._runtime.settings.silent for model in answers):
            return "silent"
        unseen = [found for model, found in answers.items() if model.id not in hidden]
        has_news = len(unseen) == len(answers) or any(found.tier for found in unseen)
        return "shown" if has_news else "hidden"


def _rows(dealt: Dealt, outcome: Outcome, fate: Fate) -> Iterator[Issued]:
    found, chart = outcome.assessments, outcome.chart
    assert chart
    for position, (model, part) in enumerate(dealt.parts.items()):
        offers = zip(part.get("suggestions", ()), found[model].actions, strict=True)
        actions = {suggestion["uuid"]: due.action for suggestion, due in offers}
        uuid = sharer_id(dealt.card["uuid"], model.id) if position else dealt.card["uuid"]
        anchor = found[model].anchor
        holder = chart.holder_of(anchor.sources if anchor else ())
        yield Issued(uuid, model, found[model], fate, actions, holder)

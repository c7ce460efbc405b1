"""The reply to a hook call: which cards are shown, the record of them, and what a failure says.

Each card has a *fate*. It is `shown`, or `hidden` by a clinician's override, or `withheld` from a
viewer outside its audience, or `silent` because its models are on trial. All are recorded,
and no card is shown until it has been.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TypeAlias

from werkzeug.exceptions import PreconditionFailed

from cds.advice.cards import Card, PatientCard, PatientCards, unreadable_card
from cds.assessment.assessment import Assessment
from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.runtime import Runtime
from cds.store import audit
from cds.store.audit import Visit
from cds.store.card_overrides import is_hidden
from cds.store.database import StoreError
from cds.store.issued_cards import Fate, Issued, issue, sharer_id
from cds.web.hooks.audiences import Audiences, ReadViewer
from cds.web.hooks.calls import HookCall
from cds.web.hooks.signing_cards import rests_on_drafts, suggest_each_once
from cds.web.monitoring import ServiceMetrics

log = logging.getLogger(__name__)

Cards: TypeAlias = dict[str, list[Card]]
"""The body of a hook's reply."""

STORE_IS_DOWN = "The service's own store is down."
_UNREADABLE = "The patient's record could not be read."


class HookAnswers:
    def __init__(self, runtime: Runtime, metrics: ServiceMetrics) -> None:
        self._runtime, self._settings, self._metrics = runtime, runtime.settings, metrics
        self._audiences = Audiences(runtime.settings, runtime.site.models.values())
        self._patient_cards = PatientCards(
            runtime.site.models.values(), runtime.settings.selection_behavior
        )

    def assessed(
        self,
        service: str,
        call: HookCall,
        visit: Visit,
        results: AssessedRecord,
        read_viewer: ReadViewer,
    ) -> Cards:
        """Makes the cards for a call's assessments, records them, and replies with those shown."""
        cards, withheld = self._cards(call, visit, results, read_viewer)
        if call.at_signing:
            for written in cards:
                suggest_each_once(written.card)
        unread = dict(results.unread)
        try:
            shown = self._record(service, call, visit, results, cards, withheld)
        except StoreError as error:
            log.error("could not write the audit trail: %s", error)
            unread |= {model: [STORE_IS_DOWN] for written in cards for model in written.parts}
            shown = []
        shown.sort(key=lambda card: card["indicator"] != "warning")  # Warnings go first.
        self._metrics.answered(results, unread)
        return self._reply(shown, unread, _UNREADABLE)

    def _cards(
        self, call: HookCall, visit: Visit, results: AssessedRecord, read_viewer: ReadViewer
    ) -> tuple[list[PatientCard], set[Model]]:
        """Returns every card, and the models that are withheld, which share none with the rest."""
        found, silent = results.assessments, self._settings.silent
        encounter = call.context.encounter_id
        app_url = None if rests_on_drafts(results) else self._runtime.app_url(visit.ehr)
        cards, withheld = list(self._patient_cards.cards(found, silent, encounter, app_url)), set()
        if self._settings.show:
            heard = (each for each in cards if not any(m.id in silent for m in each.parts))
            withheld = self._audiences.withheld(heard, found, read_viewer)
        if any(withheld & each.parts.keys() and each.parts.keys() - withheld for each in cards):
            calm = {m for each in cards if each.card["indicator"] == "info" for m in each.parts}
            apart = [*silent, *(model.id for model in withheld)]
            cards = list(self._patient_cards.cards(found, apart, encounter, app_url))
            for each in cards:
                # A model that keeps another from warning still does so when it is not shown.
                if calm.issuperset(each.parts):
                    each.card["indicator"] = "info"
        return cards, withheld

    def not_assessed(
        self, models: Iterable[Model], cause: str, error_text: str = _UNREADABLE
    ) -> Cards:
        """Replies to a call for which nothing could be read. `error_text` is for a 412's body."""
        unread = {model: [cause] for model in models}
        self._metrics.answered(AssessedRecord(), unread)
        return self._reply([], unread, error_text)

    def _reply(
        self, cards: list[Card], unread: Mapping[Model, list[str]], error_text: str
    ) -> Cards:
        """`unread` gives the causes for each model that could not be assessed.

        EHRs show an HTTP error as if all were clear, so those models get a card that says so. A
        site may choose a 412 instead, which is sent only if there are no other cards.
        """
        silent = self._settings.silent
        unread = {model: causes for model, causes in unread.items() if model.id not in silent}
        if not unread:
            return {"cards": cards}
        if self._settings.unreadable == "412" and not cards:
            raise PreconditionFailed(error_text)
        return {"cards": [*cards, unreadable_card(unread)]}

    def _record(
        self,
        service: str,
        call: HookCall,
        visit: Visit,
        results: AssessedRecord,
        cards: list[PatientCard],
        withheld: Collection[Model],
    ) -> list[Card]:
        """Stores the cards and the audit row in one transaction, and returns the cards to show."""
        runtime, assessments = self._runtime, results.assessments
        shown: list[Card] = []
        rows: list[Issued] = []
        with runtime.store.writing() as connection:
            standing = runtime.reconcile_overrides(
                connection, visit, results, at_signing=call.at_signing
            )
            overridden = {override.model for override in standing}
            for written in cards:
                on_card = {model: assessments[model] for model in written.parts}
                fate = self._fate(on_card, overridden, withheld)
                rows += _rows(written, results, fate)
                if fate == "shown":
                    shown.append(written.card)
            issue(connection, visit, rows, at_signing=call.at_signing)
            detail = {
                "service": service,
                "hook_instance": call.hook_instance,
                "mappings_version": runtime.site.terminology.version,
                "assessments": list(map(audit.answered, assessments.values())),
                "shown": [row.model.id for row in rows if row.fate == "shown"],
                "unread": [model.id for model in results.unread],
            }
            if withheld:
                detail["withheld"] = [row.model.id for row in rows if row.fate == "withheld"]
            audit.record(connection, visit, "hook", detail)
        return shown

    def _fate(
        self, on_card: Mapping[Model, Assessment], overridden: set[str], withheld: Collection[Model]
    ) -> Fate:
        if all(model.id in self._settings.silent for model in on_card):
            return "silent"
        if all(model in withheld for model in on_card):
            return "withheld"
        return "hidden" if is_hidden(on_card, overridden) else "shown"


def _rows(written: PatientCard, results: AssessedRecord, fate: Fate) -> Iterator[Issued]:
    """Yields a row for each model on a card, by which later feedback finds what it is about."""
    chart, card_id = results.chart, written.card["uuid"]
    assert chart
    for position, (model, part) in enumerate(written.parts.items()):
        assessment = results.assessments[model]
        offers = zip(part.get("suggestions", ()), assessment.actions, strict=True)
        actions = {suggestion["uuid"]: due.action for suggestion, due in offers}
        row_id = card_id if position == 0 else sharer_id(card_id, model.id)
        holder = chart.holder_of(assessment.anchor.sources if assessment.anchor else ())
        yield Issued(row_id, model, assessment, fate, actions, holder)

"""What a clinician decides with one click: a proposal, or whether a diagnosis in words is right.

A form only says which proposal or question is meant. The value, its date and its document come
from the record, which is read again.
"""

import time
from typing import NamedTuple
from uuid import uuid4

from msgspec.structs import replace
from werkzeug.exceptions import BadRequest, ServiceUnavailable

from cds.assessment.proposals import Offer
from cds.chart.entries import Entry
from cds.chart.rejected_proposals import RejectedProposal
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.store.clinician_entries import EntryConflict
from cds.store.rejections import save_rejection
from cds.web.smart_app.consultation import NOT_READ, Consultation
from cds.web.smart_app.prompts import answer_entries


class Decided(NamedTuple):
    """What came of a click, for the page that follows it."""

    refusal: str = ""
    """Why nothing was saved, as a key of the page's messages."""
    about: str = ""
    """The id of the entry or rejection that now stands."""
    is_copied: bool = True


class Review:
    def __init__(self, consultation: Consultation, model: Model, plan: Plan) -> None:
        self._consultation, self._model = consultation, model
        # These are read before the record is, so any other entry was saved while we were deciding.
        self._seen = {entry.id for entry in consultation.entries()}
        self._results = consultation.assess(plan, reads_text=True)
        if model in self._results.unread:
            raise ServiceUnavailable(NOT_READ)
        self._found = self._results.assessments[model]

    def confirm(self, key: str, slot: str) -> Decided:
        """`slot` is used only to say why, if the proposal is no longer made."""
        offer = self._offer(key)
        if offer is None:
            return self._confirmed_before(key) or self._why_not_offered(slot)
        return self._save(offer.entry) or self._confirmed_before(key) or Decided("filled")

    def reject(self, key: str, slot: str) -> Decided:
        consultation = self._consultation
        if offer := self._offer(key):
            entry, author = offer.entry, consultation.visit.user or ""
            rejection = RejectedProposal(
                id=str(uuid4()),
                input=entry.input,
                stated=entry.stated,
                documents=tuple(offer.documents),
                episode=entry.episode,
                author=author,
                made=time.time(),
            )
            holder = consultation.holder_of(self._results, entry.episode)
            save_rejection(consultation.runtime.store, consultation.visit, rejection, holder)
        for rejection in reversed(consultation.decisions().rejections):
            if not rejection.undone and key in (each.proposal for each in rejection.documents):
                return Decided(about=rejection.id)
        return self._why_not_offered(slot)

    def answer(self, code: str) -> Decided:
        """Answers the question of whether the patient has the model's diagnosis."""
        entries = answer_entries(self._model, self._found)
        if entries and code not in entries:
            raise BadRequest("Choose one of the listed answers.")
        return (self._save(entries[code]) if entries else None) or Decided("answered")

    def _offer(self, key: str) -> Offer | None:
        offers = self._results.offers.get(self._model, ())
        return next((offer for offer in offers if offer.key == key), None)

    def _save(self, draft: Entry) -> Decided | None:
        """Returns None, and saves nothing, if someone has just entered the same input."""
        author = self._consultation.visit.user or ""
        entry = replace(draft, id=str(uuid4()), author=author, made=time.time())
        try:
            is_copied = self._consultation.save_unless_entered(entry, self._results, self._seen)
        except EntryConflict:
            return None
        return Decided(about=entry.id, is_copied=is_copied)

    def _confirmed_before(self, key: str) -> Decided | None:
        """The second half of a double click finds the entry that the first half made."""
        for entry in reversed(self._consultation.entries()):
            if not entry.withdrawn and entry.document and entry.document.proposal == key:
                return Decided(about=entry.id)
        return None

    def _why_not_offered(self, slot: str) -> Decided:
        return Decided("filled" if slot in self._found.inputs else "gone")

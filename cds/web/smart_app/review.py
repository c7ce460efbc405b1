"""What a clinician decides with one click: a proposal, or whether a diagnosis in words is right.

A form only says which proposal or question is meant. The value, its date and its document come
from the record, which is read again.
"""

import time
from uuid import uuid4

from msgspec.structs import replace
from werkzeug.exceptions import BadRequest

from cds.assessment.proposals import Offer
from cds.chart.entries import Entry
from cds.chart.rejected_proposals import RejectedProposal
from cds.models.model import Model
from cds.store.clinician_entries import EntryConflict
from cds.store.rejections import save_rejection
from cds.web.smart_app.consultation import Consultation, not_read
from cds.web.smart_app.prompts import answer_entries
from cds.web.smart_app.saving.news import News, refusal
from cds.web.smart_app.saving.preview import Wish
from cds.web.smart_app.saving.saver import CHANGED, commit, is_as_shown

_FILLED = "Nothing was saved: that input has been given a value since the page was shown."
_GONE = (
    "Nothing was saved: that value is no longer proposed. Its document has changed or could "
    "not be read, or someone has decided on it since the page was shown."
)
_ANSWERED = "Nothing more was saved: that question had already been settled."


class Review:
    """`token` is that of the preview beside the button. Any step may raise `EntryConflict`."""

    def __init__(self, consultation: Consultation, model: Model, token: str | None) -> None:
        self._consultation, self._model, self._token = consultation, model, token
        earlier = consultation.entries()
        self._results = consultation.assess(model, reads_text=True)
        if consultation.entries() != earlier:
            raise EntryConflict  # What is offered may rest on either.
        if model in self._results.unread:
            raise not_read(self._results, model)
        self._found = self._results.assessments[model]

    def confirm(self, key: str, slot: str) -> News:
        """`slot` is used only to say why, if the proposal is no longer made."""
        if offer := self._offer(key):
            return self._save(offer.entry)
        return self._confirmed_before(key) or self._why_not_offered(slot)

    def reject(self, key: str, slot: str) -> News:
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
            store, visit = consultation.runtime.store, consultation.visit
            return News(rejection=save_rejection(store, visit, rejection, holder))
        for rejection in reversed(consultation.decisions().rejections):
            if not rejection.undone and key in (each.proposal for each in rejection.documents):
                return News(rejection=rejection.id)
        return self._why_not_offered(slot)

    def answer(self, code: str) -> News:
        """Answers the question of whether the patient has the model's diagnosis."""
        entries = answer_entries(self._model, self._found)
        if entries and code not in entries:
            raise BadRequest("Choose one of the listed answers.")
        return self._save(entries[code]) if entries else refusal(_ANSWERED)

    def _offer(self, key: str) -> Offer | None:
        offers = self._results.offers.get(self._model, ())
        return next((offer for offer in offers if offer.key == key), None)

    def _save(self, draft: Entry) -> News:
        preview = self._consultation.preview(self._model, Wish([replace(draft, id=str(uuid4()))]))
        if not is_as_shown(preview, self._token):
            return refusal(f"Nothing was saved: {CHANGED} Check what would follow now.")
        return commit(self._consultation, preview)

    def _confirmed_before(self, key: str) -> News | None:
        """The second half of a double click finds the entry that the first half made."""
        for entry in reversed(self._consultation.entries()):
            if not entry.withdrawn and entry.document and entry.document.proposal == key:
                return News(saved=[entry.id])
        return None

    def _why_not_offered(self, slot: str) -> News:
        return refusal(_FILLED if slot in self._found.inputs else _GONE)

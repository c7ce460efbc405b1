"""A model's entries and rejections as the patient's page lists them, and what its buttons do."""

from datetime import date
from typing import NamedTuple

from cds.assessment.episodes import is_in_episode
from cds.chart.entries import Entry
from cds.chart.rejected_proposals import RejectedProposal
from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.fields import Field
from cds.web.smart_app.saving.entry_wording import (
    ShownPreview,
    entry_value,
    rules_out_the_model,
    shown_preview,
    stated_text,
    why_unused,
)
from cds.web.smart_app.saving.preview import Wish


class ListedEntry(NamedTuple):
    entry: Entry
    text: str
    field: Field | None
    """The field in which the entry can be corrected, if the form has one."""


class ListedRejection(NamedTuple):
    rejection: RejectedProposal
    text: str


class EntryListing:
    def __init__(self, consultation: Consultation, model: Model, results: AssessedRecord) -> None:
        self._consultation, self._model = consultation, model
        self._found = results.assessments.get(model)
        self.is_read = model not in results.unread

    def entries(self, fields: list[Field]) -> list[ListedEntry]:
        """Returns those saved and those withdrawn, the newest first."""
        model = self._model
        return [
            ListedEntry(entry, entry_value(model, self._found, entry), _field_for(entry, fields))
            for entry in reversed(self._consultation.entries())
            if entry.input in model.enterable
        ]

    def rejections(self) -> list[ListedRejection]:
        """Returns those in force for the model's inputs and this episode, the newest first."""
        model, found = self._model, self._found
        return [
            ListedRejection(each, stated_text(model.concept(each.input), each.stated))
            for each in reversed(self._consultation.decisions().rejections)
            if not each.undone and each.input in model.enterable
            if found and is_in_episode(model, found, each.episode)
        ]

    def stale_copies(self) -> list[str]:
        """The withdrawn entries of any model whose copies the EHR may still show."""
        stale = (entry for entry in self._consultation.entries() if entry.has_stale_copy)
        concepts = self._model.terminology.concepts
        return [
            f"{self._model.label(entry.input)}: {entry_value(self._model, self._found, entry)}"
            for entry in stale
            if entry.input in concepts
        ]

    def why_unused(self, entry: Entry) -> str:
        return why_unused(self._model, self._found, entry) if self._found else ""

    def rules_out_the_model(self, entry: Entry) -> bool:
        found = self._found
        return self.is_read and found is not None and rules_out_the_model(self._model, found, entry)

    def in_use(self, listed: list[ListedEntry]) -> list[ListedEntry]:
        in_force = (each for each in listed if not each.entry.withdrawn)
        return [each for each in in_force if self.is_read and not self.why_unused(each.entry)]

    def if_saved(self, entry: Entry) -> ShownPreview:
        return self._shown(Wish([entry]))

    def if_withdrawn(self, entry: Entry) -> ShownPreview:
        return self._shown(Wish(withdraws=entry.id))

    def _shown(self, wish: Wish) -> ShownPreview:
        consultation = self._consultation
        return shown_preview(consultation.preview(self._model, wish), consultation.names.of)


def _field_for(entry: Entry, fields: list[Field]) -> Field | None:
    # An entry that was confirmed from a report may be dated only to a month or a year.
    day = date.fromisoformat(f"{entry.refers_to}-01-01"[: len("YYYY-MM-DD")])
    same = (field for field in fields if field.concept.id == entry.input)
    return next((field for field in same if not field.window or field.window.holds(day)), None)

"""The patient's page: a banner, one model in full with its form and entries, and the others."""

from collections.abc import Mapping, Sequence

from flask import Response

from cds.advice.cards import is_warning
from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.web.smart_app.answer import Answer
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.banner import read_banner
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.fields import grouped, patient_fields
from cds.web.smart_app.form_values import Typed, as_form
from cds.web.smart_app.overridden_cards import OverriddenCards
from cds.web.smart_app.prompts import answer_entries, choices_among
from cds.web.smart_app.saving.entry_listing import EntryListing, ListedEntry
from cds.web.smart_app.saving.entry_wording import ShownPreview, shown_preview, why_unused
from cds.web.smart_app.saving.form_stamp import FormStamp
from cds.web.smart_app.saving.form_submission import Submitted
from cds.web.smart_app.saving.news import News, refusal

_NOTHING_TO_CORRECT = "That entry has already been corrected or withdrawn."


def most_pressing(
    models: Sequence[Model], results: AssessedRecord, overridden: OverriddenCards
) -> Model:
    """Returns the model to open when the launch names none.

    A warning comes first, then a hidden card, then a model that applies, then one whose card at
    signing is hidden, then one that has a day 0 or was not read.
    """

    def rank(model: Model) -> tuple[bool, ...]:
        found = results.assessments.get(model)
        return (
            found is not None and is_warning(found),
            overridden.is_hidden(model),
            found is not None and found.status != "not-applicable",
            overridden.is_overridden_at_signing(model),
            found is None or found.anchor is not None,
        )

    return max(models, key=rank)


class PatientPage:
    """`results` come from the record and saved entries alone. `sent` adds what was typed.

    `corrects` is the id of an entry that the user has chosen to correct.
    """

    def __init__(
        self,
        consultation: Consultation,
        model: Model,
        results: AssessedRecord,
        corrects: str = "",
        sent: Submitted | None = None,
    ) -> None:
        self._consultation, self._model, self._results = consultation, model, results
        self._corrects, self._sent = corrects, sent
        self._recorded = self._basis = results.assessments.get(model)
        if sent:
            self._basis, self._fields, self._typed, preview = sent.what_if
            self._shown = preview.results
        else:
            self._fields = patient_fields(model, self._recorded) if self._recorded else []
            self._typed, self._shown = Typed(), results

    def show(self, pages: AppPages, draft_key: str, news: News | None) -> Response:
        """Records the view in the audit trail, and only then renders the page."""
        consultation, model, recorded = self._consultation, self._model, self._recorded
        consultation.record_view(self._results, is_what_if=self._sent is not None)
        listing = EntryListing(consultation, model, self._results)
        entries = listing.entries(self._fields)
        corrected = next((each for each in entries if each.entry.id == self._corrects), None)
        if corrected and corrected.entry.withdrawn and not self._sent:
            corrected, news = None, refusal(_NOTHING_TO_CORRECT)
        form, conflict = self._form(corrected), self._sent.conflict if self._sent else ""
        offers = self._results.offers.get(model, ())
        return pages.render(
            "patient",
            422 if self._typed.errors else 409 if conflict else 200,
            banner=read_banner(consultation.client(), consultation.visit.patient),
            consultation=consultation,
            name_of=consultation.names.of,
            model=model,
            answer=self._answer(),
            recorded=Answer(model, recorded) if recorded else None,
            causes=self._shown.unread.get(model),
            others=self._other_answers(),
            unread=[other for other in self._results.unread if other is not model],
            groups=grouped(self._fields, self._basis) if self._basis else None,
            form=form,
            typed=self._typed,
            refused=self._sent is not None and "save" in form,
            refusal=conflict,
            preview=self._shown_preview(),
            unused=self._unused(),
            nonce=self._stamp(form).nonce,
            draft_key=draft_key,
            news=news,
            correcting=corrected.field if corrected else None,
            entries=entries,
            listing=listing,
            rejections=listing.rejections(),
            choices=choices_among(offers, recorded) if recorded else {},
            answers=answer_entries(model, recorded) if recorded and not self._sent else {},
            overridden=OverriddenCards(consultation, self._results),
        )

    def _form(self, corrected: ListedEntry | None) -> Mapping[str, str]:
        if self._sent:
            return self._sent.form
        if corrected and corrected.field:
            return {"corrects": self._corrects, **as_form(corrected.entry, corrected.field.name)}
        return {}

    def _stamp(self, form: Mapping[str, str]) -> FormStamp:
        """A form that is shown again keeps its seed, and so the ids of the entries previewed."""
        seed = FormStamp.parse(form.get("nonce", "")).seed
        return FormStamp.of_page(self._model, self._recorded, self._consultation.entries(), seed)

    def _shown_preview(self) -> ShownPreview | None:
        if not (self._sent and self._typed.entries) or self._typed.errors:
            return None
        return shown_preview(self._sent.what_if.preview, self._consultation.names.of)

    def _unused(self) -> dict[str, str]:
        """By field, a sentence for each typed value that the model would not use."""
        if (answer := self._answer()) is None:
            return {}
        typed = self._typed.entries.items()
        reasons = ((name, why_unused(self._model, answer.found, entry)) for name, entry in typed)
        return {name: f"The model does not use this value: {why}." for name, why in reasons if why}

    def _answer(self) -> Answer | None:
        """There is no answer while a typed value is invalid, or part of the record is unread."""
        found = self._shown.assessments.get(self._model)
        if found is None or self._typed.errors or self._model in self._shown.unread:
            return None
        return Answer(self._model, found, self._typed.entries.values())

    def _other_answers(self) -> list[Answer]:
        return [
            Answer(model, found)
            for model, found in self._results.assessments.items()
            if model is not self._model and model not in self._results.unread
        ]

"""The patient's page: a banner, one model in full with its form and entries, and the others."""

import secrets
from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from flask import Response

from cds.advice.cards import is_warning
from cds.advice.override_reasons import reason_for
from cds.advice.proposal_wording import consequence
from cds.assessment.episodes import is_in_episode
from cds.chart.dates import readable
from cds.chart.entries import Entry
from cds.chart.rejected_proposals import RejectedProposal
from cds.chart.stated_values import Stated
from cds.fhir.fetch import AssessedRecord
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.terminology.index import Concept
from cds.web.smart_app.answer import Answer
from cds.web.smart_app.app_pages import AppPages
from cds.web.smart_app.banner import read_banner
from cds.web.smart_app.consultation import Consultation, WhatIf
from cds.web.smart_app.fields import Field, grouped, patient_fields
from cds.web.smart_app.form_values import Typed, as_form
from cds.web.smart_app.prompts import answer_entries, choices_among


def most_pressing(models: Sequence[Model], results: AssessedRecord) -> Model:
    """Returns the model to open when the launch names none.

    A warning comes first, then a model that applies, then one that has a day 0 or was not read.
    """

    def rank(model: Model) -> tuple[bool, bool, bool]:
        found = results.assessments.get(model)
        if found is None:
            return False, False, True
        return is_warning(found), found.status != "not-applicable", found.anchor is not None

    return max(models, key=rank)


class ListedEntry(NamedTuple):
    entry: Entry
    text: str
    field: Field | None
    """The field in which the entry can be corrected, if the form has one."""


class ListedRejection(NamedTuple):
    rejection: RejectedProposal
    text: str


class PatientPage:
    """`results` come from the record and saved entries alone, and `what_if` adds typed values."""

    def __init__(
        self,
        consultation: Consultation,
        model: Model,
        results: AssessedRecord,
        what_if: WhatIf | None = None,
    ) -> None:
        self._consultation, self._model = consultation, model
        self._results, self._what_if = results, what_if
        self._recorded = results.assessments.get(model)
        if what_if:
            self._fields, self._typed, self._shown = what_if
        else:
            self._fields = patient_fields(model, self._recorded) if self._recorded else []
            self._typed, self._shown = Typed(), results

    def show(self, pages: AppPages, form: Mapping[str, str], **notices: object) -> Response:
        """Records the view in the audit trail, and only then renders the page.

        `form` holds what was typed and, under `corrects`, the id of any entry being corrected.
        """
        consultation, model, recorded = self._consultation, self._model, self._recorded
        standing = consultation.record_view(self._results, is_what_if=self._what_if is not None)
        saved = consultation.decisions()
        entries = self._listed_entries(saved.entries)
        offers = self._results.offers.get(model, ())
        corrected = _being_corrected(entries, form.get("corrects"))
        if corrected and corrected.field and not self._what_if:
            form = {**form, **as_form(corrected.entry, corrected.field.name)}
        return pages.render(
            "patient",
            422 if self._typed.errors else 200,
            banner=read_banner(consultation.client(), consultation.visit.patient),
            consultation=consultation,
            model=model,
            answer=self._answer(),
            recorded=Answer(model, recorded) if recorded else None,
            causes=self._shown.unread.get(model),
            others=self._other_answers(),
            unread=[other for other in self._results.unread if other is not model],
            groups=grouped(self._fields, recorded) if recorded else None,
            form=form,
            typed=self._typed,
            nonce=secrets.token_hex(16),
            correcting=corrected.field if corrected else None,
            entries=entries,
            rejections=self._listed_rejections(saved.rejections),
            choices=choices_among(offers, recorded) if recorded else {},
            answers=self._possible_answers(),
            overrides=[(o, reason_for(o.reason)) for o in standing if o.model == model.id],
            **notices,
        )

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

    def _possible_answers(self) -> list[tuple[str, str, str]]:
        """Returns the code, title and outcome of each answer, if the diagnosis is in question."""
        model, answers = self._model, []
        if self._what_if or self._recorded is None:
            return []
        for code, entry in answer_entries(model, self._recorded).items():
            title = model.concept(entry.input).answers[code]
            answers.append((code, title, self._outcome_with(entry)))
        return answers

    def _outcome_with(self, entry: Entry) -> str:
        """It is left out if part of the record has failed, or we would wait for that part again."""
        if self._results.failed_types:
            return ""
        model = self._model
        found = self._consultation.assess(Plan([model]), [entry]).assessments.get(model)
        return f"Then: {consequence(model, found.tier or found.status)}." if found else ""

    def _listed_rejections(self, saved: list[RejectedProposal]) -> list[ListedRejection]:
        """Returns those in force for the model's inputs and this episode, the newest first."""
        model, found = self._model, self._recorded
        return [
            ListedRejection(each, _stated_text(model.concept(each.input), each.stated))
            for each in reversed(saved)
            if not each.undone and each.input in model.enterable
            if found and is_in_episode(model, found, each.episode)
        ]

    def _listed_entries(self, saved: list[Entry]) -> list[ListedEntry]:
        """Returns the model's saved and withdrawn entries, the newest first."""
        listed = []
        for entry in reversed(saved):
            if entry.input in self._model.enterable:
                field = _field_for(entry, self._fields)
                concept = field.concept if field else self._model.concept(entry.input)
                listed.append(ListedEntry(entry, _stated_text(concept, entry.stated), field))
        return listed


def _being_corrected(entries: list[ListedEntry], entry_id: str | None) -> ListedEntry | None:
    in_force = (listed for listed in entries if not listed.entry.withdrawn)
    return next((listed for listed in in_force if listed.entry.id == entry_id), None)


def _field_for(entry: Entry, fields: list[Field]) -> Field | None:
    # An entry that was confirmed from a report may be dated only to a month or a year.
    day = date.fromisoformat(f"{entry.refers_to}-01-01"[: len("YYYY-MM-DD")])
    same = (field for field in fields if field.concept.id == entry.input)
    return next((field for field in same if not field.window or field.window.holds(day)), None)


def _stated_text(concept: Concept, stated: Stated) -> str:
    """Words a value as it was given, such as `<0.01%` or `410 U/L (upper limit 250)`."""
    value = stated.value
    if isinstance(value, str):
        is_date = concept.entry.kind == "date"
        return readable(value) if is_date else concept.answers.get(value, value)
    numbers = " to ".join(f"{end:.12g}" for end in (value, stated.up_to) if end is not None)
    unit = (stated.unit or "").replace("10*", "x10^")
    limit = f" (upper limit {stated.upper_limit:g})" if stated.upper_limit else ""
    return f"{stated.comparator or ''}{numbers} {unit}".strip().replace(" %", "%") + limit

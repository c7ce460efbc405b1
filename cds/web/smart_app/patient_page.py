"""The patient's page: one model in full, and every other in a line."""

import secrets
from collections.abc import Mapping
from datetime import date

from flask import Response

from cds.advice.cards import is_warning
from cds.advice.overrides import reason_for
from cds.chart.entries import Entry
from cds.chart.times import readable
from cds.fhir.gathering import Outcome
from cds.models.model import Model
from cds.store import audit, overrides
from cds.store.overrides import Override
from cds.web.smart_app.answer import Answer
from cds.web.smart_app.banner import read_banner
from cds.web.smart_app.consultation import Consultation, WhatIf
from cds.web.smart_app.fields import Field, grouped, patient_fields
from cds.web.smart_app.pages import Pages
from cds.web.smart_app.typed import Typed, as_form


def most_pressing(models: list[Model], outcome: Outcome) -> Model:
    def rank(model: Model) -> tuple[bool, bool, bool]:
        found = outcome.assessments.get(model)
        if found is None:
            return False, False, True
        return is_warning(found), found.status != "not-applicable", found.anchor is not None

    return max(models, key=rank)


def _record_view(consultation: Consultation, outcome: Outcome, is_what_if: bool) -> list[Override]:
    """Nothing is shown until it is on record. Returns the overrides in force."""
    runtime, visit, found = consultation.runtime, consultation.visit, outcome.assessments
    detail = {
        "assessments": list(map(audit.answered, found.values())),
        "unread": [model.id for model in outcome.unread],
    }
    anchored = {model: assessment for model, assessment in found.items() if assessment.anchor}
    with runtime.store.writing() as connection:
        audit.record(connection, visit, "what-if" if is_what_if else "view", detail)
        if not runtime.knows_its_callers:
            return []
        return overrides.standing(connection, visit, anchored, outcome.chart)


def _entry_text(model: Model, entry: Entry, field: Field | None) -> str:
    concept = field.concept if field else model.concept(entry.input)
    if isinstance(entry.value, str):
        is_date = concept.entry.kind == "date"
        return readable(entry.value) if is_date else concept.answers.get(entry.value, entry.value)
    unit = (entry.unit or "").replace("10*", "x10^")
    limit = f" (upper limit {entry.upper_limit:g})" if entry.upper_limit else ""
    return f"{entry.comparator or ''}{entry.value:.12g} {unit}".strip().replace(" %", "%") + limit


def _field_for(entry: Entry, fields: list[Field]) -> Field | None:
    day = date.fromisoformat(entry.refers_to)
    same = (field for field in fields if field.concept.id == entry.input)
    return next((field for field in same if not field.window or field.window.holds(day)), None)


def patient_page(
    pages: Pages,
    consultation: Consultation,
    model: Model,
    outcome: Outcome,
    what_if: WhatIf | None,
    form: Mapping[str, str],
    **context: object,
) -> Response:
    """`outcome` is the record's own. `form` is what was typed, and which entry it corrects."""
    standing = _record_view(consultation, outcome, what_if is not None)
    answers = {m: Answer(m, found) for m, found in outcome.assessments.items()}
    recorded, typed = answers.get(model), what_if.typed if what_if else Typed()
    fields = patient_fields(model, recorded.found) if recorded else []
    fields = what_if.fields if what_if else fields
    shown = what_if.outcome if what_if else outcome
    found = None if typed.errors or model in shown.unread else shown.assessments.get(model)

    entries = [entry for entry in consultation.entries()[::-1] if entry.input in model.enterable]
    places = {entry.id: _field_for(entry, fields) for entry in entries}
    corrected = next((e for e in entries if e.id == form.get("corrects") and not e.withdrawn), None)
    place = places[corrected.id] if corrected else None
    if corrected and place and what_if is None:
        form = {**form, **as_form(corrected, place.name)}
    return pages.render(
        "patient",
        422 if typed.errors else 200,
        banner=read_banner(consultation.client(), consultation.visit.patient),
        consultation=consultation,
        model=model,
        answer=found and Answer(model, found, typed.entries.values()),
        recorded=recorded,
        causes=shown.unread.get(model),
        others=[answer for m, answer in answers.items() if m not in (model, *outcome.unread)],
        unread=[m for m in outcome.unread if m is not model],
        groups=grouped(fields, recorded.found) if recorded else None,
        form=form,
        typed=typed,
        nonce=secrets.token_hex(16),
        correcting=place,
        entries=[
            (entry, _entry_text(model, entry, places[entry.id]), places[entry.id])
            for entry in entries
        ],
        overrides=[(o, reason_for(o.reason)) for o in standing if o.model == model.id],
        **context,
    )

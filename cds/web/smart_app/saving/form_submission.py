"""What comes of sending a patient's form: a preview, a save, or a conflict with nothing saved."""

from collections.abc import Mapping
from typing import NamedTuple

from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.web.smart_app.consultation import Consultation, WhatIf, not_read
from cds.web.smart_app.saving.form_stamp import FormStamp
from cds.web.smart_app.saving.news import News
from cds.web.smart_app.saving.saver import CHANGED, commit

_NOT_SEEN = "Nothing was saved yet. Check this, and press Save again."
_EMPTY = "Nothing was typed, so nothing was saved."


class Submitted(NamedTuple):
    """A form to show again, with what was typed in it."""

    form: Mapping[str, str]
    results: AssessedRecord
    """Without the typed values."""
    what_if: WhatIf
    conflict: str = ""
    """Why a Save did not happen, other than an invalid value."""


def try_form(
    consultation: Consultation, model: Model, results: AssessedRecord, form: Mapping[str, str]
) -> Submitted:
    if model not in results.assessments:
        raise not_read(results, model)
    seed = f"{form.get('csrf')} {_stamp(form).seed}"
    what_if = consultation.what_if(model, results.assessments[model], form, seed)
    return Submitted(form, results, what_if)


def save_form(
    consultation: Consultation, model: Model, form: Mapping[str, str], *, needs_preview: bool
) -> News | Submitted:
    """Saves what the form's preview showed. May raise `EntryConflict`.

    A person's own press of Save `needs_preview`. Any other request may come without one, and is
    saved unless that would replace an entry, or join an episode, that its page did not show.
    """
    results = consultation.assess()
    tried = try_form(consultation, model, results, form)
    typed, preview, found = tried.what_if.typed, tried.what_if.preview, results.assessments[model]
    if typed.errors:
        return tried
    if not typed.entries:
        return News(_EMPTY)
    if preview.obstacle:
        anew = {**form, "nonce": FormStamp.of_page(model, found, preview.saved).nonce}
        if not any(e.id == form.get("corrects") and not e.withdrawn for e in preview.saved):
            anew.pop("corrects", None)
        tried = try_form(consultation, model, results, anew)
        return tried._replace(conflict=_conflict(preview.obstacle))

    token = form.get("previewed", "")
    if preview.changes_nothing or token == preview.token:
        return commit(consultation, preview)
    if token or needs_preview:
        was_seen = preview.has_the_values_of(token)
        return tried._replace(conflict=_conflict(CHANGED) if was_seen else _NOT_SEEN)
    if _stamp(form).knew(model, found, preview.withdraws):
        return commit(consultation, preview)
    return tried._replace(conflict=_conflict(CHANGED))


def _conflict(reason: str) -> str:
    return f"Nothing was saved: {reason} Check what Save would do now."


def _stamp(form: Mapping[str, str]) -> FormStamp:
    return FormStamp.parse(form.get("nonce", ""))

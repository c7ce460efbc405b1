"""Withdraws one entry, if that still does what the page said beside the button."""

import time

from werkzeug.exceptions import NotFound

from cds.chart.entries import Entry
from cds.models.model import Model
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.saving.news import News, refusal
from cds.web.smart_app.saving.preview import Wish
from cds.web.smart_app.saving.saver import CHANGED, commit, is_as_shown

_DOUBLE_CLICK_SECONDS = 10


def withdraw(consultation: Consultation, model: Model, entry_id: str, token: str | None) -> News:
    """May raise `EntryConflict`."""
    consultation.assess(model)
    entry = next((entry for entry in consultation.entries() if entry.id == entry_id), None)
    if entry is None or entry.input not in model.enterable:
        raise NotFound("This patient has no such entry.")
    if _was_just_withdrawn(consultation, entry):
        return News(withdrawn=[entry.id])
    preview = consultation.preview(model, Wish(withdraws=entry_id))
    if preview.obstacle:
        return refusal(f"Nothing was withdrawn: {preview.obstacle} The entries are listed below.")
    if not is_as_shown(preview, token):
        return refusal(f"Nothing was withdrawn: {CHANGED} Check what would follow now.")
    return commit(consultation, preview)


def _was_just_withdrawn(consultation: Consultation, entry: Entry) -> bool:
    """By the first half of a double click, and not by a correction."""
    is_recent = time.time() - (entry.withdrawn or 0) < _DOUBLE_CLICK_SECONDS
    return is_recent and entry.withdrawn_by == consultation.visit.user and not entry.is_replaced

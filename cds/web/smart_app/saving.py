"""Saves, corrects and withdraws entries. Each function says whether the EHR was kept in step."""

import time
from collections.abc import Sequence

from werkzeug.exceptions import Conflict

from cds.chart.entries import Entry
from cds.models.model import Model
from cds.store.entries import save_entries
from cds.store.replay import UsedTokens
from cds.web.smart_app.consultation import Consultation, WhatIf
from cds.web.smart_app.copies import send_copies
from cds.web.smart_app.fields import Field

_REPEATS_WITHIN = 3600


def _replaces(model: Model, field: Field, new: Entry, old: Entry) -> bool:
    """An episode has one value of a fact, and a day one of a result."""
    if old.input != new.input:
        return False
    if field.window:
        return old.refers_to == new.refers_to
    within = model.definition.anchor.episode_within
    return field.kind == "date" or new.episode.is_same(old.episode, within)


def save(consultation: Consultation, model: Model, what_if: WhatIf, corrects: str | None) -> bool:
    saved, typed = {entry.id: entry for entry in consultation.entries()}, what_if.typed.entries
    if any(entry.id in saved and saved[entry.id].withdrawn for entry in typed.values()):
        raise Conflict("This form was saved before, and has been changed since. Reload the page.")
    new = [(f, e) for f in what_if.fields if (e := typed.get(f.name)) and e.id not in saved]
    fields = {entry.id: field for field, entry in new}

    def replaces(entry: Entry, old: Entry) -> bool:
        is_corrected = (old.id, old.input) == (corrects, entry.input)
        return is_corrected or _replaces(model, fields[entry.id], entry, old)

    entries = [entry for _, entry in new]
    if not entries:
        return True
    chart, store = what_if.outcome.chart, consultation.runtime.store
    holder = chart.holder_of(entries[0].episode.sources) if chart else None
    withdrawn = save_entries(store, consultation.visit, entries, (), replaces, holder)
    return _copy_to_ehr(consultation, entries, withdrawn)


def withdraw(consultation: Consultation, entry_id: str) -> bool:
    withdrawn = save_entries(consultation.runtime.store, consultation.visit, [], [entry_id])
    return _copy_to_ehr(consultation, [], withdrawn)


def _copy_to_ehr(
    consultation: Consultation, new: Sequence[Entry], withdrawn: Sequence[Entry]
) -> bool:
    if not consultation.writes:
        return True
    # Of two submits that arrive together, only one may write to the EHR.
    claims, until = UsedTokens(consultation.runtime.store), time.time() + _REPEATS_WITHIN
    mine = [entry for entry in new if claims.is_first_use("entry", entry.id, until)]
    return send_copies(
        consultation.runtime, consultation.visit, consultation.client(), [*withdrawn, *mine]
    )


def send_again(consultation: Consultation, model: Model) -> bool:
    entries = (entry for entry in consultation.entries() if entry.input in model.enterable)
    return send_copies(
        consultation.runtime,
        consultation.visit,
        consultation.client(),
        [e for e in entries if e.withdrawn or not e.copy],
    )

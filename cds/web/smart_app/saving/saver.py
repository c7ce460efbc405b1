"""Carries a preview out, exactly or not at all."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace
from werkzeug.exceptions import ServiceUnavailable

from cds.store.clinician_entries import EntryConflict, save_entries
from cds.web.smart_app.consultation import Consultation
from cds.web.smart_app.copies import send_copies
from cds.web.smart_app.saving.news import News
from cds.web.smart_app.saving.preview import Preview

T = TypeVar("T")

_MOST_ATTEMPTS = 10
CHANGED = "the record or its entries have changed since this was shown."


def until_decided(attempt: Callable[[], T]) -> T:
    """Runs `attempt` again if another request changes the entries before its own `commit`.

    It must start by assessing the patient, so that it then decides on the entries as they are.
    """
    for _ in range(_MOST_ATTEMPTS):
        try:
            return attempt()
        except EntryConflict:
            continue
    raise ServiceUnavailable("Nothing was saved: this patient's entries keep changing. Try again.")


def is_as_shown(preview: Preview, token: str | None) -> bool:
    """A request with no token was shown nothing that could differ."""
    return preview.changes_nothing or not token or token == preview.token


def commit(consultation: Consultation, preview: Preview) -> News:
    """Raises `EntryConflict` if the entries are no longer those that the preview rests on."""
    news = News(saved=[entry.id for entry in preview.standing.values()])
    if preview.changes_nothing:
        return news
    visit = consultation.visit
    name = consultation.names.own() if preview.stores else None
    new = [replace(entry, author_name=name) for entry in preview.stores]
    withdrawn = save_entries(
        consultation.runtime.store,
        visit,
        new,
        {entry.id for entry in preview.withdraws},
        holder=consultation.holder_of(preview.results, new[0].episode) if new else None,
        expected=preview.saved,
        makes_copies=consultation.writes,
    )
    copied = [*withdrawn, *new] if consultation.writes else []
    is_sent = send_copies(consultation.runtime, visit, consultation.client(), copied)
    return replace(news, withdrawn=[entry.id for entry in withdrawn], is_unsent=not is_sent)

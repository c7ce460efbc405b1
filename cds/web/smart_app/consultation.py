"""What one request of the app does with its patient: assessing, trying values and saving them.

A *what-if* is an assessment that includes values which are typed in the form but not yet saved.
Nothing here outlives the request.
"""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from werkzeug.exceptions import Conflict

from cds.assessment.assessment import Assessment
from cds.assessment.episodes import episode_of
from cds.chart.bundles import Page
from cds.chart.entries import Entry, Episode
from cds.fhir.client import Client, FhirServer
from cds.fhir.fetch import AssessedRecord
from cds.fhir.http import Budget
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store import audit
from cds.store.card_overrides import Override
from cds.store.clinician_entries import SavedDecisions, last_seen_as, save_entries, saved_decisions
from cds.store.sessions import UsedTokens
from cds.terminology.index import DONOR
from cds.web.smart_app.app_session import SignIn, is_clinician
from cds.web.smart_app.copies import send_copies
from cds.web.smart_app.fields import Field, patient_fields
from cds.web.smart_app.form_values import EntryReader, Typed

# Someone who has opened the app will wait longer than an EHR waits for a hook.
_SHORTEST_DEADLINE = 10
_CLAIM_SECONDS = 3600
NOT_READ = "The record could not be read, so nothing was saved."


def app_budget(settings: Settings) -> Budget:
    return Budget(max(settings.deadline, _SHORTEST_DEADLINE))


@dataclass(slots=True)
class _CachingClient(Client):
    """Fetches each page once, so that a what-if uses the same record as the answer beside it."""

    pages: dict[tuple[str, str | None], tuple[Page, str]]

    def get(self, path: str, relative_to: str | None = None) -> tuple[Page, str]:
        if (path, relative_to) not in self.pages:
            self.pages[path, relative_to] = Client.get(self, path, relative_to)
        return self.pages[path, relative_to]


class WhatIf(NamedTuple):
    """The form's fields, what was typed in them, and the assessments with those values."""

    fields: list[Field]
    typed: Typed
    results: AssessedRecord


class Consultation:
    def __init__(self, runtime: Runtime, session: SignIn, patient: str, server: FhirServer) -> None:
        self.runtime = runtime
        self.visit = runtime.visit(
            session.ehr, session.server, patient, session.user, session.issuer
        )
        self.may_save = is_clinician(session.user) and runtime.knows_its_callers
        self.writes = runtime.ehrs.by_name[session.ehr].settings.write_entries
        """Whether entries are also copied to the EHR."""
        self._server, self._token = server, session.token
        self._pages: dict[tuple[str, str | None], tuple[Page, str]] = {}

    def client(self) -> Client:
        budget = app_budget(self.runtime.settings)
        return _CachingClient(self._server, lambda _: self._token, budget, self._pages)

    def assess(
        self, plan: Plan, what_if: Sequence[Entry] = (), *, reads_text: bool = False
    ) -> AssessedRecord:
        """With `reads_text`, reports and notes are read too, for what they propose."""
        results = self.runtime.assess(
            plan,
            self.visit,
            self.client(),
            {},
            use_saved=self.runtime.knows_its_callers,
            what_if=what_if,
            reads="notes" if reads_text else None,
        )
        self.visit = self.visit.of(results.person)
        return results

    def record_view(self, results: AssessedRecord, *, is_what_if: bool) -> list[Override]:
        """Adds the view to the audit trail, and returns the overrides that hide its cards."""
        detail = {
            "assessments": list(map(audit.answered, results.assessments.values())),
            "unread": [model.id for model in results.unread],
        }
        with self.runtime.store.writing() as connection:
            audit.record(connection, self.visit, "what-if" if is_what_if else "view", detail)
            return self.runtime.reconcile_overrides(connection, self.visit, results)

    def follow_merges(self) -> None:
        """Extends the visit to every record that this patient's has been merged with.

        This needs no fetch: showing the page has already noted any merge in the store.
        """
        with self.runtime.store.reading() as connection:
            person = last_seen_as(connection, self.visit.server, self.visit.patient)
        self.visit = self.visit.of(person)

    def decisions(self) -> SavedDecisions:
        """Returns the patient's entries and rejections, in force or not, the oldest first."""
        if not self.runtime.knows_its_callers:
            return SavedDecisions([], [])
        return saved_decisions(self.runtime.store, self.visit.server_keys.all, *self.visit.patients)

    def entries(self) -> list[Entry]:
        return self.decisions().entries

    def holder_of(self, results: AssessedRecord, episode: Episode) -> str:
        """Returns which of a merged person's ids the episode is recorded under."""
        return results.chart.holder_of(episode.sources) if results.chart else self.visit.patient

    def what_if(
        self, plan: Plan, model: Model, found: Assessment, form: Mapping[str, str], seed: str
    ) -> WhatIf:
        """Assesses the patient with the form's values. `found` is the assessment without them.

        Typed dates are applied first, since they move day 0 and so decide which other fields the
        form has. So is the donor, whom other values may describe. `seed` gives the same entry ids
        to a form that is sent twice.
        """

        def read(basis: Assessment, fields: list[Field]) -> Typed:
            episode = episode_of(model, basis) or Episode(model.definition.anchor.date, None, ())
            today = date.fromisoformat(basis.as_of)
            return EntryReader(form, episode, today, self.visit.user or "", seed).read(fields)

        asked = patient_fields(model, found)
        first = [field for field in asked if field.kind == "date" or field.name == DONOR]
        if leading := read(found, first).entries:
            moved = self.assess(plan, list(leading.values()))
            if model not in moved.assessments:
                return WhatIf(asked, Typed(), moved)
            found = moved.assessments[model]
        fields = patient_fields(model, found)
        typed = read(found, fields)
        for name in (model.slots.keys() & form.keys()) - {field.name for field in fields}:
            if form[name].strip():
                typed.errors[name] = "The model cannot use this on the dates that it now has."
        return WhatIf(fields, typed, self.assess(plan, list(typed.entries.values())))

    def save(self, model: Model, what_if: WhatIf, corrects: str | None) -> bool:
        """Saves the typed entries, and withdraws the ones that they replace.

        `corrects` is the id of an entry that the user chose to correct. Like `withdraw` and
        `copy_again`, this returns False if the EHR's copies could not be brought up to date.
        """
        saved, typed = {entry.id: entry for entry in self.entries()}, what_if.typed.entries
        if any(entry.id in saved and saved[entry.id].withdrawn for entry in typed.values()):
            raise Conflict(
                "This form was saved before, and has been changed since. Reload the page."
            )
        fields = {typed[field.name].id: field for field in what_if.fields if field.name in typed}
        new = [typed[field.name] for entry_id, field in fields.items() if entry_id not in saved]
        if not new:
            return True

        def replaces(entry: Entry, old: Entry) -> bool:
            if old.input != entry.input:
                return False
            return old.id == corrects or _is_same_occasion(model, fields[entry.id], entry, old)

        holder = self.holder_of(what_if.results, new[0].episode)
        withdrawn = save_entries(self.runtime.store, self.visit, new, (), replaces, holder)
        return self._copy_to_ehr(new, withdrawn)

    def save_unless_entered(
        self, entry: Entry, basis: AssessedRecord, seen: Collection[str]
    ) -> bool:
        """Raises `EntryConflict` if the input has an entry whose id is not among those `seen`."""
        save_entries(
            self.runtime.store,
            self.visit,
            [entry],
            holder=self.holder_of(basis, entry.episode),
            conflicts=lambda old: old.input == entry.input and old.id not in seen,
        )
        return self._copy_to_ehr([entry], [])

    def withdraw(self, entry_id: str) -> bool:
        withdrawn = save_entries(self.runtime.store, self.visit, [], [entry_id])
        return self._copy_to_ehr([], withdrawn)

    def copy_again(self, model: Model) -> bool:
        """Sends the EHR every entry of this model whose copy may be missing or out of date."""
        entries = (entry for entry in self.entries() if entry.input in model.enterable)
        unsent = [entry for entry in entries if entry.withdrawn or not entry.copy]
        return send_copies(self.runtime, self.visit, self.client(), unsent)

    def _copy_to_ehr(self, new: Sequence[Entry], withdrawn: Sequence[Entry]) -> bool:
        if not self.writes:
            return True
        # If the same form arrives twice at once, only the request that claims an entry copies it.
        claims, until = UsedTokens(self.runtime.store), time.time() + _CLAIM_SECONDS
        claimed = [entry for entry in new if claims.is_first_use("entry", entry.id, until)]
        return send_copies(self.runtime, self.visit, self.client(), [*withdrawn, *claimed])


def _is_same_occasion(model: Model, field: Field, new: Entry, old: Entry) -> bool:
    """A result has one entry for each day, a fact one for each episode, and a date one in all."""
    if field.window:
        return old.refers_to == new.refers_to
    within = model.definition.anchor.episode_within
    # The date of a second transplant that is planned leaves the date of the first alone.
    is_the_one_date = field.kind == "date" and not (new.episode.is_plan and new.episode.previous)
    return is_the_one_date or new.episode.is_same(old.episode, within)

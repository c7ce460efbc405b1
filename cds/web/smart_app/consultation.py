"""What one request of the app does with its patient: assessing, and trying changes.

A *what-if* is an assessment that includes values which are typed in the form but not yet saved.
Only the server's replies outlive the request, in `recent_replies.py`.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, NamedTuple

from msgspec.structs import replace
from werkzeug.exceptions import ServiceUnavailable

from cds.assessment.assessment import Assessment
from cds.assessment.episodes import episode_of
from cds.chart.bundles import Page
from cds.chart.entries import Entry, Episode
from cds.core.limits import weight
from cds.fhir.client import Client, FhirServer
from cds.fhir.fetch import AssessedRecord
from cds.fhir.http import Budget, Reply
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.runtime import Runtime
from cds.settings import Settings
from cds.store import audit
from cds.store.clinician_entries import SavedDecisions, last_seen_as, saved_decisions
from cds.terminology.index import DONOR
from cds.web.smart_app.app_session import SignIn, is_clinician
from cds.web.smart_app.colleagues import Colleagues
from cds.web.smart_app.copies import send_copies
from cds.web.smart_app.fields import Field, patient_fields
from cds.web.smart_app.form_values import EntryReader, Typed
from cds.web.smart_app.recent_replies import Replies
from cds.web.smart_app.saving.preview import Preview, Wish, preview

# Someone who has opened the app will wait longer than an EHR waits for a hook.
_SHORTEST_DEADLINE = 10
_SECOND_TRY = 2
_NOT_READ = "The record could not be read, so nothing was saved."


def app_budget(settings: Settings) -> Budget:
    return Budget(max(settings.deadline, _SHORTEST_DEADLINE))


@dataclass(slots=True)
class _CachingClient(Client):
    """Fetches each page once, so that a what-if uses the same record as the answer beside it."""

    pages: dict[tuple[str, str | None], tuple[Page, str]]
    replies: dict[tuple[str, str | None], Reply]
    kept: Mapping[tuple[str, str | None], Reply]
    """An earlier request's replies, which are used in place of the server's."""

    def send(
        self,
        method: str,
        path: str,
        resource: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
        relative_to: str | None = None,
    ) -> Reply:
        if method != "GET" or headers:
            return Client.send(self, method, path, resource, headers, relative_to)
        if reply := self.kept.get((path, relative_to)):
            self.budget.hold(weight(reply.body))
        else:
            reply = Client.send(self, method, path, relative_to=relative_to)
        self.replies[path, relative_to] = reply
        return reply

    def get(self, path: str, relative_to: str | None = None) -> tuple[Page, str]:
        if (path, relative_to) not in self.pages:
            self.pages[path, relative_to] = Client.get(self, path, relative_to)
        return self.pages[path, relative_to]


class WhatIf(NamedTuple):
    """The form's fields, what was typed in them, and what saving that would do."""

    basis: Assessment
    """The assessment that gave the fields: with the typed dates and donor, but no other value."""
    fields: list[Field]
    typed: Typed
    preview: Preview


class Consultation:
    """`plan` has every model that the app shows."""

    def __init__(
        self, runtime: Runtime, plan: Plan, session: SignIn, patient: str, server: FhirServer
    ) -> None:
        self.runtime = runtime
        self.visit = runtime.visit(
            session.ehr, session.server, patient, session.user, session.issuer
        )
        self.may_save = is_clinician(session.user) and runtime.knows_its_callers
        self.writes = runtime.ehrs.by_name[session.ehr].settings.write_entries
        """Whether entries are also copied to the EHR."""
        self.names = Colleagues(runtime.store, self.visit, server, session.token)
        self._plan, self._server, self._token = plan, server, session.token
        self._pages: dict[tuple[str, str | None], tuple[Page, str]] = {}
        self._replies, self._kept = Replies.none_yet(), Replies.none_yet()
        self._has_failed_part = False
        self._decisions: SavedDecisions | None = None
        self._supposed: dict[tuple[tuple[Model, ...], tuple[Entry, ...]], AssessedRecord] = {}

    def client(self, budget: Budget | None = None) -> Client:
        budget = budget or app_budget(self.runtime.settings)
        held = self._pages, self._replies.by_request, self._kept.by_request
        return _CachingClient(self._server, lambda _: self._token, budget, *held)

    def reuse(self, kept: Replies) -> None:
        """Asks the server only for what these lack. A request that saves must not call this."""
        self._kept = kept

    @property
    def read_at(self) -> float:
        return min(self._replies.read_at, self._kept.read_at)

    def replies(self) -> Replies:
        """What a later what-if may reuse. After a failure it must ask for everything again."""
        held = self._kept.by_request | self._replies.by_request
        return Replies(self.read_at, {} if self._has_failed_part else held)

    def assess(self, *only: Model, reads_text: bool = False) -> AssessedRecord:
        """With `reads_text`, reports and notes are read too, for what they propose."""
        results = self.runtime.assess(
            self._plan,
            self.visit,
            self.client(),
            {},
            use_saved=self.runtime.knows_its_callers,
            only=only,
            reads="notes" if reads_text else None,
        )
        self.visit, self._decisions = self.visit.of(results.person), None
        self._has_failed_part = bool(results.failed_types)
        return results

    def record_view(self, results: AssessedRecord, *, is_what_if: bool) -> None:
        """Adds the view to the audit trail, and ends the overrides that the record has outdated."""
        detail = {
            "assessments": list(map(audit.answered, results.assessments.values())),
            "unread": [model.id for model in results.unread],
        }
        with self.runtime.store.writing() as connection:
            audit.record(connection, self.visit, "what-if" if is_what_if else "view", detail)
            self.runtime.reconcile_overrides(connection, self.visit, results)

    def follow_merges(self) -> None:
        """Extends the visit to every record that this patient's has been merged with.

        This needs no fetch: showing the page has already noted any merge in the store.
        """
        with self.runtime.store.reading() as connection:
            person = last_seen_as(connection, self.visit.server, self.visit.patient)
        self.visit = self.visit.of(person)

    def decisions(self) -> SavedDecisions:
        """Returns the patient's entries and rejections, in force or not, the oldest first.

        They are read once after each `assess`, so that all of a page rests on the same ones.
        """
        if not self.runtime.knows_its_callers:
            return SavedDecisions([], [])
        if self._decisions is None:
            keys = self.visit.server_keys.all
            self._decisions = saved_decisions(self.runtime.store, keys, *self.visit.patients)
        return self._decisions

    def entries(self) -> list[Entry]:
        return self.decisions().entries

    def holder_of(self, results: AssessedRecord, episode: Episode) -> str:
        """Returns which of a merged person's ids the episode is recorded under."""
        return results.chart.holder_of(episode.sources) if results.chart else self.visit.patient

    def preview(self, model: Model, wish: Wish) -> Preview:
        """What the change would do to the entries as they were when the patient was assessed."""
        user, now = self.visit.user or "", time.time()
        signed = [replace(entry, author=user, made=now) for entry in wish.entries]
        wish = wish._replace(entries=signed)
        return preview(model, self._plan.models, wish, self.entries(), self._assess_with)

    def _assess_with(self, models: tuple[Model, ...], entries: tuple[Entry, ...]) -> AssessedRecord:
        if (models, entries) not in self._supposed:
            # A page may have many previews, and each would wait in full for a search that hangs.
            budget = Budget(_SECOND_TRY) if self._has_failed_part else None
            self._supposed[models, entries] = self.runtime.assess(
                self._plan,
                self.visit,
                self.client(budget),
                {},
                use_saved=self.runtime.knows_its_callers,
                instead_of_saved=entries,
                only=models,
            )
            self._has_failed_part |= bool(self._supposed[models, entries].failed_types)
        return self._supposed[models, entries]

    def what_if(
        self, model: Model, found: Assessment, form: Mapping[str, str], seed: str
    ) -> WhatIf:
        """Previews the form's values. `found` is the assessment without them.

        Typed dates are applied first, since they move day 0 and so decide which other fields the
        form has. So is the donor, whom other values may describe. `seed` gives the same entry ids
        to a form that is sent twice.
        """

        def read(basis: Assessment, fields: list[Field]) -> Typed:
            episode = episode_of(model, basis) or Episode(model.definition.anchor.date, None, ())
            today = date.fromisoformat(basis.as_of)
            return EntryReader(form, episode, today, self.visit.user or "", seed).read(fields)

        def preview_of(typed: Typed) -> Preview:
            wish = Wish(list(typed.entries.values()), corrects=form.get("corrects", ""))
            previewed = self.preview(model, wish)
            if model not in previewed.results.assessments:
                raise not_read(previewed.results, model)
            return previewed

        asked = patient_fields(model, found)
        first = [field for field in asked if field.kind == "date" or field.name == DONOR]
        if (leading := read(found, first)).entries:
            found = preview_of(leading).results.assessments[model]
        fields = patient_fields(model, found)
        typed = read(found, fields)
        for name in (form.keys() & {*model.slots, DONOR}) - {field.name for field in fields}:
            if form[name].strip():
                typed.errors[name] = "The model cannot use this on the dates that it now has."
        previewed = preview_of(typed)
        typed.entries = {name: previewed.standing[e.id] for name, e in typed.entries.items()}
        return WhatIf(found, fields, typed, previewed)

    def copy_again(self, model: Model) -> bool:
        """Sends the EHR this model's entries that it lacks, and every withdrawal that it lacks."""

        def is_unsent(entry: Entry) -> bool:
            if entry.has_stale_copy is not None:
                return entry.has_stale_copy
            return entry.input in model.enterable and bool(entry.withdrawn or not entry.copy)

        unsent = filter(is_unsent, self.entries())
        return send_copies(self.runtime, self.visit, self.client(), unsent)


def not_read(results: AssessedRecord, model: Model) -> ServiceUnavailable:
    causes = results.unread.get(model, ())
    return ServiceUnavailable(" ".join([_NOT_READ, *causes]))

"""One request's dealings with one patient's record. Nothing here outlives the request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from cds.assessment.episodes import episode_of
from cds.assessment.result import Assessment
from cds.chart.entries import Entry, Episode
from cds.chart.pages import Page
from cds.fhir.client import Client, FhirServer
from cds.fhir.gathering import Outcome
from cds.fhir.http import Budget
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.runtime import Runtime
from cds.store.entries import saved_entries
from cds.store.merges import last_seen_as
from cds.web.smart_app.fields import Field, patient_fields
from cds.web.smart_app.smart import Session, is_clinician
from cds.web.smart_app.typed import Reader, Typed

# Someone who has opened the app will wait longer than an EHR waits for a hook.
_PATIENCE = 10


@dataclass(slots=True)
class _Rereading(Client):
    """Lets a what-if rest on the very pages that the assessment before it read."""

    pages: dict[tuple[str, str | None], tuple[Page, str]]

    def get(self, path: str, relative_to: str | None = None) -> tuple[Page, str]:
        if (path, relative_to) not in self.pages:
            self.pages[path, relative_to] = Client.get(self, path, relative_to)
        return self.pages[path, relative_to]


class WhatIf(NamedTuple):
    fields: list[Field]
    typed: Typed
    outcome: Outcome


class Consultation:
    def __init__(self, runtime: Runtime, session: Session, server: FhirServer) -> None:
        self.runtime = runtime
        self.visit = runtime.visit(
            session.ehr, session.server, session.patient, session.user, session.issuer
        )
        self.may_save = is_clinician(session.user) and runtime.knows_its_callers
        self.writes = runtime.ehrs.by_name[session.ehr].settings.write_entries
        self._server, self._token = server, session.token
        self._pages: dict[tuple[str, str | None], tuple[Page, str]] = {}

    def client(self) -> Client:
        budget = Budget(max(self.runtime.settings.deadline, _PATIENCE))
        return _Rereading(self._server, lambda _: self._token, budget, self._pages)

    def assess(self, plan: Plan, what_if: Sequence[Entry] = ()) -> Outcome:
        runtime, saved = self.runtime, self.runtime.knows_its_callers
        outcome = runtime.assess(
            plan, self.visit, self.client(), {}, use_saved=saved, what_if=what_if
        )
        self.visit = self.visit.of(outcome.person)
        return outcome

    def follow_merges(self) -> None:
        """For a change that assesses nothing: the page that offered it has seen any merge."""
        with self.runtime.store.reading() as connection:
            person = last_seen_as(connection, self.visit.server, self.visit.patient)
        self.visit = self.visit.of(person)

    def entries(self) -> list[Entry]:
        if not self.runtime.knows_its_callers:
            return []
        return saved_entries(self.runtime.store, self.visit.home.keys, *self.visit.patients)

    def what_if(
        self, plan: Plan, model: Model, found: Assessment, form: Mapping[str, str], seed: str
    ) -> WhatIf:
        """`found` is the record's own answer. Dates go first, since they move every window."""

        def read(basis: Assessment, fields: list[Field]) -> Typed:
            episode = episode_of(model, basis) or Episode(model.definition.anchor.date, None, ())
            today = date.fromisoformat(basis.as_of)
            return Reader(form, episode, today, self.visit.user or "", seed).read(fields)

        asked = patient_fields(model, found)
        if dates := read(found, [field for field in asked if field.kind == "date"]).entries:
            moved = self.assess(plan, list(dates.values()))
            if model not in moved.assessments:
                return WhatIf(asked, Typed(), moved)
            found = moved.assessments[model]
        fields = patient_fields(model, found)
        typed = read(found, fields)
        for name in (model.slots.keys() & form.keys()) - {field.name for field in fields}:
            if form[name].strip():
                typed.errors[name] = "The model cannot use this on the dates that it now has."
        return WhatIf(fields, typed, self.assess(plan, list(typed.entries.values())))

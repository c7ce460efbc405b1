"""Checks a batch of patients for news, at a fraction of the cost of rescoring each.

Nearly every patient, on nearly every pass, has none: no alert of theirs begins, ends or changes.
A check finds that out from records that are fetched together, and without what is read only to
suggest orders. It never changes an alert. Whoever has news, or leaves any doubt, is handed on to be
rescored alone from a fresh reading, so a wrong answer about a batch cannot cause a message.
"""

from collections.abc import Callable, Mapping
from copy import copy
from datetime import date
from typing import Any

from cds.alerts.fingerprints import Fingerprinter, parts_of
from cds.alerts.recorder import Policy, has_news, overridden_models
from cds.alerts.rescorer import ReadResult, Rescorer
from cds.assessment.assessment import Assessment
from cds.chart.chart import Chart
from cds.core.logs import log_fault
from cds.core.turns import in_turn
from cds.fhir.batches import (
    BATCH_MEMORY,
    AnsweredRecord,
    Answers,
    BatchReader,
    BatchTooLarge,
    Wanted,
)
from cds.fhir.client import Client
from cds.fhir.http import Reply
from cds.fhir.joint_searches import MOST_PATIENTS
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.runtime import Runtime
from cds.store import watch_memory, watchlist
from cds.store.audit import Visit
from cds.store.watch_memory import Remembered
from cds.store.watchlist import Checked, Noted
from cds.store.work_queue import Turn, changing


class _SearchAtFault(Exception):
    """A search has lost a resource that is still there, so it may have lost others' news too."""


class _TellingClient(Client):
    """A client that tells whether it has been used."""

    has_sent = False

    def send(self, *request: Any, **options: Any) -> Reply:
        self.has_sent = True
        return super().send(*request, **options)


class BatchCheck:
    """Checks one server's batches. `new_client` gives a client with the time for one search."""

    def __init__(
        self, runtime: Runtime, plan: Plan, policy: Policy, new_client: Callable[[], Client]
    ) -> None:
        self._site, self._store, self._policy = runtime.site, runtime.store, policy
        self._plan, self._new_client = _without_orders(plan), new_client
        self._lean = {model: _without_actions(model) for model in plan.models}
        self._rescorer = Rescorer(runtime, self._plan, policy, self._assess)
        self._print = Fingerprinter(runtime.settings, self._rescorer.rules).of
        self._reader = BatchReader(self._plan, self._assess, new_client)
        self._most_together = MOST_PATIENTS
        """How many records have lately fitted in memory together."""

    def _assess(
        self, model: Model, chart: Chart, day: date | None = None, *, looking_back: bool = False
    ) -> Assessment:
        return self._site.assess(self._lean[model], chart, day, looking_back=looking_back)

    def check(
        self, turns: Mapping[Visit, Turn], began: float, hand_on: Callable[[str], None]
    ) -> int:
        """Ends the turn of each patient who has no news, and returns how many those are."""
        waiting, finished = list(turns), 0
        while waiting:
            visits = waiting[: self._most_together]
            try:
                unchanged = self._without_news({visit: turns[visit] for visit in visits}, hand_on)
                watchlist.finish_checks(self._store, visits[0].server, unchanged, began)
                finished += len(unchanged)
            except Exception as failure:
                if isinstance(failure, BatchTooLarge) and len(visits) > 1:
                    self._most_together = len(visits) // 2
                    continue
                if not isinstance(failure, BatchTooLarge | _SearchAtFault):
                    # Rescoring alone will list each patient who meets this fault again.
                    log_fault("checking a batch of patients", failure)
                for visit in visits:
                    hand_on(visit.patient)
            del waiting[: len(visits)]
        return finished

    def _without_news(
        self, turns: Mapping[Visit, Turn], hand_on: Callable[[str], None]
    ) -> list[Checked]:
        """Returns the patients who have no news, and hands on each of the others."""
        with self._store.reading() as connection:
            remembered = watch_memory.remembered_of_each(connection, list(turns))
        today, unchanged = self._site.today(), set[str]()

        def is_unchanged(patient: str, answers: Answers) -> bool:
            before = remembered[patient]
            if before.fingerprint and before.fingerprint == self._print(answers, before, today):
                unchanged.add(patient)
            return patient in unchanged

        wanted = {patient: self._wanted(before, today) for patient, before in remembered.items()}
        answers, memory = self._reader.read(wanted, is_unchanged)
        if (memory / len(turns)) * (self._most_together * 2) < BATCH_MEMORY:
            self._most_together = min(self._most_together * 2, MOST_PATIENTS)

        checked = []
        for visit, turn in turns.items():
            own, before = answers.pop(visit.patient, None), remembered[visit.patient]
            if visit.patient in unchanged:
                checked.append(Checked(visit.patient, turn))
            elif own and (found := self._check_one(visit, turn, own, before, today)):
                checked.append(found)
            else:
                hand_on(visit.patient)
        return checked

    def _wanted(self, before: Remembered, today: str) -> Wanted:
        """A model with an open alert is needed, since it is assessed on that alert's day too."""
        with_alerts = {row.model for row in before.alert_rows if row.open_until >= today}
        models = [model for model in self._plan.models if model.id in with_alerts]
        return Wanted(parts_of(before.fingerprint), models)

    def _check_one(
        self, visit: Visit, turn: Turn, answers: Answers, before: Remembered, today: str
    ) -> Checked | None:
        """Returns None if the patient must be rescored alone. Raises _SearchAtFault."""
        usual = self._new_client()
        client = _TellingClient(usual.server, usual.token, usual.budget)
        chart = Chart(self._plan.terminology, visit.patient)
        with in_turn():
            # It is taken first, so that it is of the answers as they came.
            fingerprint = self._print(answers, before, today)
            with AnsweredRecord(self._plan, chart, answers, client) as record:
                result = self._rescorer.read(record, client, visit, before)
            if result.rescoring and result.rescoring.sources.has_recovered:
                raise _SearchAtFault
            if record.failed_types or self._may_have_news(visit, result, before):
                return None
        is_repeatable = not client.has_sent and self._site.today() == today
        noted = Noted(result.is_covered, result.seen, fingerprint if is_repeatable else None)
        return Checked(visit.patient, turn, noted, result.dates)

    def _may_have_news(self, visit: Visit, result: ReadResult, before: Remembered) -> bool:
        rescoring = result.rescoring
        if not rescoring or result.error or result.visit != visit or rescoring.sources.has_vanished:
            return True
        overridden: set[str] = set()
        if before.has_saved and rescoring.sources.chart.may_have_overrides:
            with changing(self._store, visit.server) as connection:
                overridden = overridden_models(connection, visit, rescoring)
        return has_news(before.alert_rows, self._policy, rescoring, overridden)


def _without_actions(model: Model) -> Model:
    """A model's actions are suggested after its tier is known, and have no bearing on it."""
    definition = model.definition.model_copy(update={"actions": []})
    lean = Model(definition, model.unbound, model.terminology, model.path, model.extension)
    lean.version = model.version
    return lean


def _without_orders(plan: Plan) -> Plan:
    """The same searches, but only those that a tier can rest on are sent ahead of need."""
    lean = copy(plan)
    lean.everything = {
        model: frozenset(k for k in keys if plan.concepts[k] & model.deciding_concepts)
        for model, keys in plan.everything.items()
    }
    return lean

"""Checks a batch of patients for news, at a fraction of the cost of rescoring each.

Nearly every patient, on nearly every pass, has none: no alert of theirs begins, ends or changes.
A check finds that out from records that are fetched together, and without what is read only to
suggest orders. It never changes an alert. Whoever has news, or leaves any doubt, is handed on to be
rescored alone from a fresh reading, so a wrong answer about a batch cannot cause a message.
"""

from collections.abc import Callable, Mapping
from copy import copy
from datetime import date

from cds.alerts.recorder import Policy, has_news, overridden_models
from cds.alerts.rescorer import ReadResult, Rescorer
from cds.assessment.assessment import Assessment
from cds.chart.chart import Chart
from cds.core.logs import log_fault
from cds.core.turns import in_turn
from cds.fhir.batches import BATCH_MEMORY, AnsweredRecord, Answers, BatchReader, BatchTooLarge
from cds.fhir.client import Client
from cds.fhir.joint_searches import MOST_PATIENTS
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.runtime import Runtime
from cds.store import watchlist
from cds.store.audit import Visit
from cds.store.watchlist import Checked, Remembered
from cds.store.work_queue import Turn, changing


class BatchCheck:
    """Checks one server's batches. `new_client` gives a client with the time for one search."""

    def __init__(
        self, runtime: Runtime, plan: Plan, policy: Policy, new_client: Callable[[], Client]
    ) -> None:
        self._site, self._store, self._policy = runtime.site, runtime.store, policy
        self._plan, self._new_client = _without_orders(plan), new_client
        self._lean = {model: _without_actions(model) for model in plan.models}
        self._rescorer = Rescorer(runtime, self._plan, policy, self._assess)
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
                if not isinstance(failure, BatchTooLarge):
                    # Rescoring alone will list each patient who meets this fault again.
                    log_fault("checking a batch of patients", failure)
                elif len(visits) > 1:
                    self._most_together = len(visits) // 2
                    continue
                for visit in visits:
                    hand_on(visit.patient)
            del waiting[: len(visits)]
        return finished

    def _without_news(
        self, turns: Mapping[Visit, Turn], hand_on: Callable[[str], None]
    ) -> list[Checked]:
        """Returns the patients who have no news, and hands on each of the others."""
        with self._store.reading() as connection:
            remembered = watchlist.remembered_of_each(connection, list(turns))
        answers = self._fetch({id_: self._alerted(each) for id_, each in remembered.items()})
        checked = []
        for visit, turn in turns.items():
            own, before = answers.pop(visit.patient, None), remembered[visit.patient]
            with in_turn():
                result = self._read(visit, own, before) if own else None
                if result and result.rescoring and result.rescoring.sources.has_recovered:
                    # A search has lost what is still there, so it may have lost others' news too.
                    for doubted in turns:
                        hand_on(doubted.patient)
                    return []
                if result is None or self._may_have_news(visit, result, before):
                    hand_on(visit.patient)
                    continue
            seen = None if [result.seen] == before.seen else result.seen
            checked.append(Checked(visit.patient, turn, result.is_covered, seen, result.dates))
        return checked

    def _alerted(self, before: Remembered) -> list[Model]:
        """Returns the models with an open alert, which are assessed on that alert's day too."""
        today = self._site.today()
        with_alerts = {row.model for row in before.alert_rows if row.open_until >= today}
        return [model for model in self._plan.models if model.id in with_alerts]

    def _fetch(self, patients: Mapping[str, list[Model]]) -> dict[str, Answers]:
        answers, memory = self._reader.read(patients)
        if (memory / len(patients)) * (self._most_together * 2) < BATCH_MEMORY:
            self._most_together = min(self._most_together * 2, MOST_PATIENTS)
        return answers

    def _read(self, visit: Visit, answers: Answers, before: Remembered) -> ReadResult | None:
        """Returns None if any part of the record fails."""
        chart, client = Chart(self._plan.terminology, visit.patient), self._new_client()
        with AnsweredRecord(self._plan, chart, answers, client) as record:
            result = self._rescorer.read(record, client, visit, before)
        return None if record.failed_types else result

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

"""Checks a batch of patients for news, at a fraction of the cost of rescoring each.

Nearly every patient, on nearly every pass, has none: no alert of theirs begins, ends or changes.
A check finds that out from records that are fetched together, and without what is read only to
suggest orders. It never changes an alert. Whoever has news, or leaves any doubt, is handed on to be
rescored alone from a fresh reading, so a wrong answer about a batch cannot cause a message.
"""

from collections.abc import Callable, Mapping
from copy import copy
from datetime import date

from cds.alerts.recorder import Policy, has_news
from cds.alerts.rescorer import ReadResult, Rescorer
from cds.assessment.assessment import Assessment
from cds.chart.chart import Chart
from cds.core.logs import log_fault
from cds.fhir.batches import BATCH_MEMORY, AnsweredRecord, Answers, BatchReader, BatchTooLarge
from cds.fhir.client import Client
from cds.fhir.joint_searches import MOST_PATIENTS
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.runtime import Runtime
from cds.store import card_overrides, watchlist
from cds.store.audit import Visit
from cds.store.database import StoreError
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

    def check(self, turns: Mapping[Visit, Turn], hand_on: Callable[[str], None]) -> int:
        """Ends the turn of each patient who has no news, and returns how many those are."""
        waiting, finished = list(turns), 0
        while waiting:
            visits = waiting[: self._most_together]
            try:
                finished += self._check({visit: turns[visit] for visit in visits}, hand_on)
            except BatchTooLarge:
                self._most_together = max(len(visits) // 2, 1)
                if len(visits) > 1:
                    continue
                hand_on(visits[0].patient)
            del waiting[: len(visits)]
        return finished

    def _check(self, turns: Mapping[Visit, Turn], hand_on: Callable[[str], None]) -> int:
        server = next(iter(turns)).server
        with self._store.reading() as connection:
            remembered = watchlist.remembered_of_each(connection, list(turns))
        answers = self._fetch({id_: self._alerted(each) for id_, each in remembered.items()})
        checked, dates = [], []
        for visit, turn in turns.items():
            own, before = answers.pop(visit.patient, None), remembered[visit.patient]
            result = self._unless_news(visit, own, before) if own else None
            if result is None:
                hand_on(visit.patient)
                continue
            seen = None if [result.seen] == before.seen else result.seen
            checked.append(Checked(visit.patient, turn, result.is_covered, seen))
            dates += [result.dates] if result.dates else []
        if checked:
            # It need not be durable: were it lost, the patients would only be checked again.
            with changing(self._store, server) as connection:
                watchlist.finish_checks(connection, server, checked)
                if dates:
                    watchlist.note_dates(connection, server, max(dates))
        return len(checked)

    def _alerted(self, before: Remembered) -> list[Model]:
        """Returns the models with an open alert, which are assessed on that alert's day too."""
        today = self._site.today()
        with_alerts = {row.model for row in before.alert_rows if row.open_until >= today}
        return [model for model in self._plan.models if model.id in with_alerts]

    def _fetch(self, patients: Mapping[str, list[Model]]) -> dict[str, Answers]:
        try:
            answers, memory = self._reader.read(patients)
        except BatchTooLarge:
            raise
        except Exception as bug:
            log_fault("reading a batch of records", bug)
            return {}
        if (memory / len(patients)) * (self._most_together * 2) < BATCH_MEMORY:
            self._most_together = min(self._most_together * 2, MOST_PATIENTS)
        return answers

    def _unless_news(self, visit: Visit, answers: Answers, before: Remembered) -> ReadResult | None:
        """Returns what was read, or None if the patient must be rescored alone."""
        chart, client = Chart(self._plan.terminology, visit.patient), self._new_client()
        try:
            with AnsweredRecord(self._plan, chart, answers, client) as record:
                result = self._rescorer.read(record, client, visit, before)
            rescoring = result.rescoring
            if rescoring is None or result.error or result.visit != visit or record.failed_types:
                return None
            if rescoring.sources.has_vanished:
                return None
            overridden: set[str] = set()
            if before.has_saved and chart.may_have_overrides:
                with changing(self._store, visit.server) as connection:
                    hiding = card_overrides.reconcile(connection, visit, rescoring.anchored, chart)
                overridden = {override.model for override in hiding}
            is_news = has_news(before.alert_rows, self._policy, rescoring, overridden)
        except StoreError:
            raise
        except Exception as bug:
            log_fault("checking a patient", bug)
            return None
        return None if is_news else result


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

"""Rescores one watched patient: reads the record, and then stores what follows from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from importlib.metadata import version
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection

from cds.alerts.recorder import Policy, Recorder
from cds.alerts.source_tracker import SourceTracker, decode_seen
from cds.alerts.tracked_alerts import TrackedAlert, decode_alerts
from cds.alerts.verdicts import Rescoring
from cds.assessment.assessment import Assessment
from cds.assessment.episodes import sources_of
from cds.chart.chart import Chart
from cds.fhir.client import Client
from cds.fhir.fetch import AssessedRecord, fetch_and_assess
from cds.fhir.http import FetchError
from cds.fhir.identity import identify
from cds.fhir.record import PATIENT_PART, Record
from cds.fhir.searches import Plan
from cds.models.model import Model
from cds.runtime import Runtime
from cds.store import watch_memory, watchlist
from cds.store.audit import Visit
from cds.store.clinician_entries import last_seen_as
from cds.store.watch_memory import AlertRow, KnownDates, Remembered
from cds.store.work_queue import Turn, changing
from cds.terminology.index import PATIENT

_UNEXPLAINED = (
    "an alert is no longer borne out, but nothing in the record takes it back: check the "
    "mappings and models, and that the server lets resources be read by id"
)


@dataclass(slots=True)
class ReadResult:
    """What came of reading a patient's record."""

    visit: Visit
    """The visit to the record in use, which may not be the one that was asked for."""
    error: str | None = None
    """Why part of the record went unread."""
    seen: str | None = None
    """The resources to expect next time, as JSON. None leaves the stored ones as they are."""
    rescoring: Rescoring | None = None
    """None if nothing may be concluded about the patient's alerts."""
    alert_rows: list[AlertRow] = field(default_factory=list)
    """The patient's alerts as they were stored when the record was read."""
    dates: KnownDates | None = None
    """What is now known of the date, if that has changed."""

    @property
    def is_covered(self) -> bool:
        assessments = self.rescoring.now.values() if self.rescoring else ()
        return any(found.status != "not-applicable" for found in assessments)


class _Assessed(NamedTuple):
    """A record assessed today, and on the days of the patient's open alerts."""

    today: AssessedRecord
    on_day: dict[str, AssessedRecord]
    regardless_of_end: dict[str, AssessedRecord]


class Rescorer:
    def __init__(
        self, runtime: Runtime, plan: Plan, policy: Policy, assess: Callable[..., Assessment]
    ) -> None:
        """`assess` takes what `Site.assess` does."""
        self._assess_model = assess
        self._runtime, self._store, self._plan, self._policy = runtime, runtime.store, plan, policy
        ours = f"{version('riskhooks')} {runtime.settings.timezone}"
        self.rules = {m.id: f"{ours} {m.version} {m.terminology.version}" for m in plan.models}

    def rescore(self, visit: Visit, client: Client, turn: Turn) -> str | None:
        """Returns the reason, if there is one, why the patient's state is not known in full."""
        chart = Chart(self._plan.terminology, visit.patient)
        with Record(self._plan, chart, {}, client) as record:
            result = self.read(record, client, visit)
        return self._save(visit, turn, result)

    def read(
        self, record: Record, client: Client, asked: Visit, before: Remembered | None = None
    ) -> ReadResult:
        """`before` is what the store holds under the id asked for, if that is already known."""

        def prepare() -> None:
            if before is None or before.has_saved:
                self._runtime.entries.add_saved(record, asked)
            else:
                identify(record)

        first = self._assess(record, None, prepare)
        visit = asked.of(first.person)
        if visit.patient != asked.patient:
            # The record is retired, so the one in use is rescored instead.
            return ReadResult(visit)
        if not record.chart.is_read(PATIENT):
            # The unread Patient may say that the record has been merged, and its resources moved.
            return ReadResult(visit, record.chart.failed.get(PATIENT_PART) or _first_gap(first))

        if before is None or visit.retired:
            with self._store.reading() as connection:
                before = watch_memory.remembered(connection, visit)
        rows, seen, known = before.alert_rows, decode_seen(before.seen), before.dates
        sources = SourceTracker(record.chart, client, self._plan.all_concepts, seen)
        today = self._today(first)
        try:
            assessed = self._assess_whole(record, sources, first, self._still_open(rows, today))
        except FetchError as error:
            return ReadResult(visit, str(error), sources.seen_now())
        if wrong_day := self._why_today_is_wrong(today, sources, known):
            return ReadResult(visit, wrong_day)

        rescoring = Rescoring(
            today,
            assessed.today.assessments,
            _assessments(assessed.on_day),
            _assessments(assessed.regardless_of_end),
            self.rules,
            sources,
        )
        gap = _first_gap(assessed.today, *assessed.on_day.values())
        dates = self._dates_now(today, sources, known)
        changed_dates = dates if dates != known else None
        return ReadResult(visit, gap, sources.seen_now(), rescoring, rows, changed_dates)

    def _still_open(self, rows: list[AlertRow], today: str) -> list[Assessment]:
        """Returns the stored assessment of each alert that must be checked against the record."""
        alerts = decode_alerts(rows)
        return [a.assessment for a in alerts if a.is_open(today) and a.model in self.rules]

    def _assess_whole(
        self,
        record: Record,
        sources: SourceTracker,
        now: AssessedRecord,
        alerted: list[Assessment],
    ) -> _Assessed:
        """Assesses on each alert's day too, and starts again if a vanished resource is found."""
        pairs = {(assessment.as_of, assessment.model) for assessment in alerted}
        days = {day: [m for m in self._plan.models if (day, m.id) in pairs] for day, _ in pairs}
        expected = {source for assessment in alerted for source in sources_of(assessment)}
        while True:
            on_day = {
                day: self._assess(record, date.fromisoformat(day), only=days[day]) for day in days
            }
            regardless_of_end = {
                day: self._assess(
                    record, date.fromisoformat(day), only=days[day], looking_back=True
                )
                for day, then in on_day.items()
                if any(found.ended or found.outcome for found in then.assessments.values())
            }
            # What a failed search holds has not vanished. Reading it by id might fail too, and
            # so spread the failure to models that do not need that search.
            if not sources.recover_vanished(() if record.failed_types else expected):
                return _Assessed(now, on_day, regardless_of_end)
            now = self._assess(record, None)

    def _assess(
        self,
        record: Record,
        day: date | None,
        prepare: Callable[[], None] = lambda: None,
        *,
        only: Sequence[Model] = (),
        looking_back: bool = False,
    ) -> AssessedRecord:
        assess = partial(self._assess_model, day=day, looking_back=looking_back)
        return fetch_and_assess(record, assess, prepare, only)

    def _today(self, assessed: AssessedRecord) -> str:
        """With no time zone set, it is the record that says which day it is on the ward."""
        days = [found.as_of for found in assessed.assessments.values()]
        return max(days) if days else self._runtime.site.today()

    def _why_today_is_wrong(
        self, today: str, sources: SourceTracker, known: KnownDates
    ) -> str | None:
        """Notices a date that has gone back, which would bring old tiers up as news."""
        if self._runtime.settings.as_of:
            if today < (watched_to := max(known)):
                return f"as_of is {today}, but this store has been watched up to {watched_to}"
        elif any(today < day <= known.latest_record for day in sources.dates(seen_before=True)):
            return f"the clock says {today}, but later results have been counted before"
        return None

    def _dates_now(self, today: str, sources: SourceTracker, known: KnownDates) -> KnownDates:
        latest = max([known.latest_record, *(day for day in sources.dates() if day <= today)])
        live_day = known.live_day if self._runtime.settings.as_of else self._runtime.site.today()
        return KnownDates(latest, live_day)

    def _save(self, asked: Visit, turn: Turn, result: ReadResult) -> str | None:
        """Stores the result in one transaction, and returns the error to list for the patient."""
        visit, rescoring, error = result.visit, result.rescoring, result.error
        with changing(self._store, visit.server, durable=True) as connection:
            finished = watchlist.finish_turn(
                connection, asked, turn, error, is_covered=result.is_covered, seen=result.seen
            )
            if finished is None:
                return error
            is_baseline = finished.is_quiet
            if visit.patient != asked.patient:
                watchlist.rescore_next(self._store, connection, visit, is_baseline=is_baseline)
            if rescoring:
                alerts = self._update_alerts(connection, result, rescoring, is_baseline=is_baseline)
                if not error and any(alert.unexplained and alert.key for alert in alerts):
                    error = _UNEXPLAINED
                    watchlist.note_error(connection, visit, error)
            if result.dates:
                watch_memory.note_dates(connection, visit.server, result.dates)
        return error

    def _update_alerts(
        self,
        connection: Connection,
        result: ReadResult,
        rescoring: Rescoring,
        *,
        is_baseline: bool,
    ) -> list[TrackedAlert]:
        """Returns the updated alerts, or none if a merge has overtaken this rescoring."""
        visit = result.visit
        if watch_memory.alert_rows(connection, visit) != result.alert_rows:
            # Another record's turn has changed them, as a merge was being made or undone.
            watchlist.rescore_next(self._store, connection, visit, is_baseline=False)
            return []
        if last_seen_as(connection, visit.server, visit.patient).id != visit.patient:
            return []  # Another record has just shown that this one is retired.
        recorder = Recorder(connection, visit, self._policy, rescoring)
        return recorder.record(result.alert_rows, is_baseline=is_baseline)


def _assessments(by_day: dict[str, AssessedRecord]) -> dict[str, dict[Model, Assessment]]:
    return {day: assessed.assessments for day, assessed in by_day.items()}


def _first_gap(today: AssessedRecord, *earlier: AssessedRecord) -> str | None:
    """Returns why a model went unassessed, or else a gap that may be holding back an alert."""
    unread = (causes for assessed in (today, *earlier) for causes in assessed.unread.values())
    gaps = (found.gaps for found in today.assessments.values() if not found.firm)
    return next(chain(*unread, *gaps), None)

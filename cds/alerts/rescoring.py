"""Rescores one watched patient, and stores what follows from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from importlib.metadata import version
from itertools import chain

from cds.alerts.evidence import Evidence, decode_seen
from cds.alerts.recording import Policy, Recorder
from cds.alerts.spells import decode_spells
from cds.alerts.verdicts import Reading
from cds.assessment.episodes import sources_of
from cds.chart.chart import Chart
from cds.fhir.client import Client
from cds.fhir.fetch import AssessedRecord, fetch_and_assess
from cds.fhir.http import FetchError
from cds.fhir.record import PATIENT_PART, Record
from cds.fhir.searches import Plan
from cds.runtime import Runtime
from cds.store import watchlist
from cds.store.audit import Visit
from cds.store.clinician_entries import last_seen_as
from cds.store.work_queue import Turn, changing
from cds.terminology.index import PATIENT

_UNEXPLAINED = (
    "an alert is no longer borne out, but nothing in the record takes it back: check the "
    "mappings and models, and that the server lets resources be read by id"
)


@dataclass(slots=True)
class _Findings:
    visit: Visit
    """Of the record in use, which may not be the one that was asked for."""
    error: str | None = None
    """Why part of the record went unread."""
    seen: str | None = None
    reading: Reading | None = None
    """None if nothing may be concluded."""
    spells: list[watchlist.AlertRow] = field(default_factory=list)
    days: watchlist.KnownDates | None = None
    """What is now known of the date, if that has changed."""


class Rescorer:
    def __init__(self, runtime: Runtime, plan: Plan, policy: Policy) -> None:
        self._runtime, self._store, self._plan, self._policy = runtime, runtime.store, plan, policy
        self._concepts = frozenset().union(*plan.concepts.values())
        ours = f"{version('riskhooks')} {runtime.settings.timezone}"
        self._rules = {m.id: f"{ours} {m.version} {m.terminology.version}" for m in plan.models}

    def rescore(self, visit: Visit, client: Client, turn: Turn) -> str | None:
        """Gives the reason, if there is one, why the patient's state is not known in full."""
        chart = Chart(self._plan.terminology, visit.patient)
        with Record(self._plan, chart, {}, client) as record:
            findings = self._read(record, client, visit)
        return self._store_findings(visit, turn, findings)

    def _read(self, record: Record, client: Client, asked: Visit) -> _Findings:
        outcome = self._assess(
            record, None, partial(self._runtime.entries.add_saved, record, asked)
        )
        visit = asked.of(outcome.person)
        if visit.patient != asked.patient:
            return _Findings(visit)
        if not record.chart.is_read(PATIENT):
            # The Patient may say that the record has been merged, and its resources moved.
            return _Findings(visit, record.chart.failed.get(PATIENT_PART) or _first_fault(outcome))
        with self._store.reading() as connection:
            spells = watchlist.alert_rows(connection, visit)
            seen = decode_seen(watchlist.seen_before(connection, visit))
            known = watchlist.known_dates(connection, visit.server)
        evidence = Evidence(record.chart, client, self._concepts, seen)
        today = self._today(outcome)
        live = [s for s in decode_spells(spells) if s.is_open(today) and s.model in self._rules]
        sources = {source for spell in live for source in sources_of(spell.assessment)}
        days = {spell.assessment.as_of for spell in live}
        try:
            while True:
                on_day = {day: self._assess(record, date.fromisoformat(day)) for day in days}
                regardless = {
                    day: self._assess(record, date.fromisoformat(day), looking_back=True)
                    for day, found in on_day.items()
                    if any(a.ended or a.outcome for a in found.assessments.values())
                }
                # A failed search has lost nothing, and its trouble must stay with its own models.
                if not evidence.look_for_vanished(() if record.failed_types else sources):
                    break
                outcome = self._assess(record, None)
        except FetchError as error:
            return _Findings(visit, str(error), evidence.seen_now())

        if error_of_day := self._why_today_is_wrong(today, evidence, known):
            return _Findings(visit, error_of_day)
        past, unended = ({d: o.assessments for d, o in by.items()} for by in (on_day, regardless))
        reading = Reading(today, outcome.assessments, past, unended, self._rules, evidence)
        latest = max([known.latest_record, *(day for day in evidence.dates() if day <= today)])
        live_day = known.live_day if self._runtime.settings.as_of else self._runtime.site.today()
        days_now = watchlist.KnownDates(latest, live_day)
        changed = days_now if days_now != known else None
        error_of_record = _first_fault(outcome, *on_day.values())
        return _Findings(visit, error_of_record, evidence.seen_now(), reading, spells, changed)

    def _assess(
        self,
        record: Record,
        day: date | None,
        prepare: Callable[[], None] = lambda: None,
        *,
        looking_back: bool = False,
    ) -> AssessedRecord:
        assess = partial(self._runtime.site.assess, day=day, looking_back=looking_back)
        return fetch_and_assess(record, assess, prepare)

    def _today(self, outcome: AssessedRecord) -> str:
        """With no time zone set, it is the record that says which day it is on the ward."""
        days = [found.as_of for found in outcome.assessments.values()]
        return max(days) if days else self._runtime.site.today()

    def _why_today_is_wrong(
        self, today: str, evidence: Evidence, known: watchlist.KnownDates
    ) -> str | None:
        """Going back in time would bring old tiers up as news."""
        if self._runtime.settings.as_of:
            if today < (watched_to := max(known)):
                return f"as_of is {today}, but this store has been watched up to {watched_to}"
        elif any(today < day <= known.latest_record for day in evidence.dates(seen_before=True)):
            return f"the clock says {today}, but later results have been counted before"
        return None

    def _store_findings(self, asked: Visit, turn: Turn, findings: _Findings) -> str | None:
        visit, reading, error = findings.visit, findings.reading, findings.error
        assessments = reading.now.values() if reading else ()
        is_covered = any(found.status != "not-applicable" for found in assessments)
        with changing(self._store, visit.server, durable=True) as connection:
            finished = watchlist.finish_turn(
                connection, asked, turn, error, is_covered=is_covered, seen=findings.seen
            )
            if finished is None:
                return error
            if visit.patient != asked.patient:
                # A retired record's news is that of the record in use.
                watchlist.rescore_next(
                    self._store, connection, visit, is_baseline=finished.is_quiet
                )
            # The record in use may have just shown that this one is retired.
            is_in_use = last_seen_as(connection, visit.server, visit.patient).id == visit.patient
            if reading and watchlist.alert_rows(connection, visit) != findings.spells:
                # Another record's turn has changed them, as a merge was being made or undone.
                watchlist.rescore_next(self._store, connection, visit, is_baseline=False)
            elif reading and is_in_use:
                recorder = Recorder(connection, visit, self._policy, reading)
                spells = recorder.record(findings.spells, is_baseline=finished.is_quiet)
                if not error and any(spell.unexplained and spell.key for spell in spells):
                    error = _UNEXPLAINED
                    watchlist.note_error(connection, visit, error)
            if findings.days:
                watchlist.note_dates(connection, visit.server, findings.days)
        return error


def _first_fault(*outcomes: AssessedRecord) -> str | None:
    """An entry that was left out may be all that holds back an alert or its correction."""
    gaps = (found.gaps for found in outcomes[0].assessments.values() if not found.firm)
    unread = (causes for outcome in outcomes for causes in outcome.unread.values())
    return next(chain(*unread, *gaps), None)

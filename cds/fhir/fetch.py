"""Assesses a plan's models, and fetches no more of the record than they turn out to need.

A model that reads a concept whose search has not arrived raises `Unread`. That search is then
fetched, and the model is tried again.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from cds.advice.cards import is_shown
from cds.assessment.assessment import Assessment
from cds.assessment.proposals import Offer
from cds.chart.chart import Chart, DaysKnown, Unread
from cds.chart.persons import Person
from cds.chart.relatives import RELATIVES_PART
from cds.core.logs import log_fault
from cds.fhir.record import Record
from cds.models.model import Model

Assess: TypeAlias = Callable[[Model, Chart], Assessment]


@dataclass(slots=True)
class AssessedRecord:
    assessments: dict[Model, Assessment] = field(default_factory=dict)
    unread: dict[Model, list[str]] = field(default_factory=dict)
    """The models that could not be assessed, and why."""
    failed_types: list[str] = field(default_factory=list)
    """The resource type of each part that could not be read."""
    chart: Chart | None = None
    """What was read, once merges have been followed."""
    offers: dict[Model, list[Offer]] = field(default_factory=dict)
    """For each of an assessment's proposals, what it takes to show, confirm or reject it."""

    @property
    def person(self) -> Person | None:
        return self.chart.person if self.chart else None


class _Attempt(NamedTuple):
    """What came of trying one model on the chart as it stands."""

    assessment: Assessment | None = None
    why_unread: list[str] | None = None
    awaits: frozenset[str] = frozenset()
    """The parts of the record that must arrive before the model is tried again."""
    days_known: DaysKnown | None = None


_OUR_FAULT = "The service failed on this record."


def fetch_and_assess(
    record: Record, assess: Assess, prepare: Callable[[], None], only: Sequence[Model] = ()
) -> AssessedRecord:
    """Sends the screening searches all at once and then, if a model applies, the rest of its own.

    `prepare` runs first. An exception in it is reported for every model, as a failed search is.
    With `only`, the plan's other models are passed over.
    """
    result, models = AssessedRecord(failed_types=record.failed_types), only or record.plan.models
    waiting = list(models)
    try:
        prepare()
        result.chart = record.chart
        _file_likely_prefetch(record)
        while waiting:
            awaited = {}
            for model in waiting:
                attempt = _attempt(model, record.chart, assess)
                if attempt.assessment:
                    result.assessments[model] = attempt.assessment
                if attempt.why_unread is not None:
                    result.unread[model] = attempt.why_unread
                if attempt.awaits:
                    awaited[model] = attempt
            waiting = list(awaited)
            if awaited:
                _fetch(record, awaited)
    except Exception as error:
        log_fault("reading a record", error)
        result.unread |= {model: [_OUR_FAULT] for model in waiting}
    result.assessments = {m: result.assessments[m] for m in models if m in result.assessments}
    return result


def _file_likely_prefetch(record: Record) -> None:
    """Files the prefetched screening searches, and all the rest for a model whose diagnosis shows.

    That saves the model a first attempt, which would only stop to ask for them.
    """
    plan = record.plan
    record.start(filter(record.is_prefetched, plan.all_screening))
    for model in plan.models:
        if record.chart.has_any(f.concept for f in model.definition.population.diagnoses):
            relatives = [RELATIVES_PART] if model.donor_concepts else []
            record.start(filter(record.is_prefetched, [*plan.everything[model], *relatives]))


def _fetch(record: Record, awaited: Mapping[Model, _Attempt]) -> None:
    """Sends for what the models await, along with what they are likely to ask for next."""
    record.expect_days({model: a.days_known for model, a in awaited.items() if a.days_known})
    for model, attempt in awaited.items():
        parts, screening = attempt.awaits, record.plan.screening[model]
        is_still_open = not attempt.days_known and parts <= screening | record.plan.planning[model]
        ahead = screening if is_still_open else record.plan.everything[model]
        record.start(parts | {p for p in ahead if record.is_worth_fetching_ahead(p, model)})
    # This returns when the first part comes, so a search that hangs holds up no other model.
    record.wait(frozenset().union(*(attempt.awaits for attempt in awaited.values())))


def _attempt(model: Model, chart: Chart, assess: Assess) -> _Attempt:
    try:
        assessment = assess(model, chart)
    except Unread as unread:
        if awaited := unread.parts.difference(chart.failed):
            return _Attempt(awaits=awaited, days_known=unread.days_known)
        return _Attempt(why_unread=sorted({chart.failed[part] for part in unread.parts}))
    except Exception as error:
        # EHRs show a 500 as all clear, so a bug of ours must become a card too.
        log_fault(f"assessing {model.id}", error)
        return _Attempt(why_unread=[_OUR_FAULT])
    if not assessment.gaps:
        return _Attempt(assessment)
    # Showing no card would be false reassurance, since a gap may hide what calls for one.
    why_unread = None if is_shown(assessment) else assessment.gaps
    return _Attempt(None if assessment.status == "not-applicable" else assessment, why_unread)

"""Assesses a plan's models, reading no more of the record than they turn out to need."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cds.advice.cards import is_shown
from cds.assessment.result import Assessment
from cds.chart.chart import Chart, Unread
from cds.chart.merges import Person
from cds.core.logs import log_fault
from cds.fhir.record import Record
from cds.models.model import Model

_OUR_FAULT = "The service failed on this record."


@dataclass(slots=True)
class Outcome:
    assessments: dict[Model, Assessment] = field(default_factory=dict)
    unread: dict[Model, list[str]] = field(default_factory=dict)
    """The models that could not be assessed, and why."""
    failed_types: list[str] = field(default_factory=list)
    """The resource type of each part that could not be read."""
    chart: Chart | None = None
    """What was read, once merges have been followed."""

    @property
    def person(self) -> Person | None:
        return self.chart.person if self.chart else None


def gather(
    record: Record, assess: Callable[[Model, Chart], Assessment], prepare: Callable[[], None]
) -> Outcome:
    """Eligibility is asked for first, all at once; then, if anyone is covered, everything else.

    `prepare` runs before either, and a fault in it becomes a card like any other.
    """
    outcome, plan = Outcome(failed_types=record.failed_types), record.plan
    waiting = list(plan.models)
    try:
        prepare()
        outcome.chart = record.chart
        record.start(filter(record.is_prefetched, frozenset().union(*plan.screening.values())))
        for model in waiting:
            # Saves a likely patient's first attempt, which would only stop to ask for these.
            if record.chart.has_any(f.concept for f in model.definition.population.diagnoses):
                record.start(filter(record.is_prefetched, plan.everything[model]))
        while waiting:
            needs = {model: _try(model, record.chart, assess, outcome) for model in waiting}
            waiting = [model for model in waiting if needs[model]]
            for model in waiting:
                screening = plan.screening[model]
                ahead = screening if needs[model] <= screening else plan.everything[model]
                record.start(needs[model] | ahead)
            # For the first to come, so that a search that hangs holds up no other model.
            record.wait(frozenset().union(*needs.values()))
    except Exception as error:
        log_fault("reading a record", error)
        outcome.unread |= {model: [_OUR_FAULT] for model in waiting}
    outcome.assessments = {
        m: outcome.assessments[m] for m in plan.models if m in outcome.assessments
    }
    return outcome


def _try(
    model: Model, chart: Chart, assess: Callable[[Model, Chart], Assessment], outcome: Outcome
) -> frozenset[str]:
    """Enters the model's outcome, or else returns the parts of the record that it awaits."""
    try:
        assessment = assess(model, chart)
    except Unread as unread:
        if needed := unread.parts.difference(chart.failed):
            return needed
        outcome.unread[model] = sorted({chart.failed[part] for part in unread.parts})
    except Exception as error:
        # EHRs show a 500 as all clear, so a fault of ours must become a card too.
        log_fault(f"assessing {model.id}", error)
        outcome.unread[model] = [_OUR_FAULT]
    else:
        if assessment.gaps and not is_shown(assessment):
            # Silence is no answer when what would break it may be in what went unread.
            outcome.unread[model] = assessment.gaps
        if assessment.status != "not-applicable" or not assessment.gaps:
            outcome.assessments[model] = assessment
    return frozenset()

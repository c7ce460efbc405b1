"""Assesses, at signing, only the models that the draft orders start.

The drafts alone decide that, so any other order costs no search. Only a drug that is given as a
bare reference has to be read first.
"""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from cds.advice.cards import is_shown
from cds.chart.chart import Chart
from cds.chart.drafts import unread_concepts, unread_drugs
from cds.chart.items import Event
from cds.fhir.fetch import Assess, AssessedRecord, fetch_and_assess
from cds.fhir.record import Record
from cds.models.model import Model

MOST_DRUGS_READ = 50
COUNTS_DRAFTS = "The orders being signed are counted as planned."
_DRAFTS_PART = "drafts"
_UNREADABLE = "A draft order, which may start a treatment, could not be read or has no known code."


class Started(NamedTuple):
    surely: list[Model]
    perhaps: list[Model]
    """The other models, which a draft that cannot be read may start."""

    @property
    def models(self) -> list[Model]:
        return self.surely + self.perhaps


def started_by_drafts(models: Iterable[Model], chart: Chart) -> Started:
    """The chart must hold nothing yet but the drafts, and the Medications that they name."""
    orders = [item for item in chart.filed() if isinstance(item, Event) and item.status == "active"]
    unknown = unread_concepts(chart)
    started = Started([], [])
    for model in models:
        starters = set(model.definition.started_by)
        fitting = (order for order in orders if starters.intersection(order.concepts))
        if not all(model.definition.anchor.is_surely_for_another(chart, each) for each in fitting):
            started.surely.append(model)
        elif starters & unknown:
            started.perhaps.append(model)
    return started


def review_drafts(record: Record, assess: Assess, prepare: Callable[[], None]) -> AssessedRecord:
    """Like `fetch_and_assess`, for a record whose chart has been given the drafts."""
    _read_drugs(record)
    chart = record.chart
    started = started_by_drafts(record.plan.models, chart)
    if not started.models:
        return AssessedRecord()
    record.plan = record.plan.only(started.models)
    if started.perhaps:
        # A model that gets as far as reading these, and so has its diagnosis, is then unread.
        unknown = (name for model in started.perhaps for name in model.definition.started_by)
        chart.expect(_DRAFTS_PART, frozenset(unknown))
        chart.fail(_DRAFTS_PART, _UNREADABLE)
    results = fetch_and_assess(record, assess, prepare)
    _say_what_was_counted(results, started.perhaps)
    return results


def _read_drugs(record: Record) -> None:
    """A Medication may name its ingredients by reference too, so this can take several rounds."""
    tried: set[str] = set()
    while wanted := sorted(set(unread_drugs(record.chart)) - tried)[: MOST_DRUGS_READ - len(tried)]:
        tried.update(wanted)
        record.start(wanted)
        while awaited := list(filter(record.is_fetching, wanted)):
            record.wait(awaited)


def _say_what_was_counted(results: AssessedRecord, in_doubt: Collection[Model]) -> None:
    for model, found in list(results.assessments.items()):
        if not is_shown(found):
            continue
        if model in in_doubt:
            del results.assessments[model]
            results.unread[model] = [_UNREADABLE]
        else:
            results.assessments[model] = replace(found, notes=[*found.notes, COUNTS_DRAFTS])

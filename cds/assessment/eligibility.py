"""The first questions, which rule out nearly every patient: diagnosis, anchor, death and period."""

from collections.abc import Callable, Iterable, Sequence

from cds.assessment.findings import find
from cds.assessment.result import Diagnosis, NotApplicable
from cds.chart.chart import Unread
from cds.chart.items import Event, Item
from cds.chart.timeline import Timeline
from cds.chart.times import parse_when
from cds.models.anchors import find_anchor
from cds.models.anchors.dating import Anchor, Dating
from cds.models.anchors.transplant import recorded_transplants
from cds.models.definition import DiagnosisAnchor, TransplantAnchor
from cds.models.model import Model, anchor_concepts


def check_all(checks: Iterable[Callable[[], object]]) -> None:
    """Whatever rules the patient out counts, even while what other checks need is unread."""
    unread: set[str] = set()
    for check in checks:
        try:
            check()
        except Unread as more:
            unread |= more.parts
    if unread:
        raise Unread(unread)


def qualifying(model: Model, from_today: Timeline) -> list[Item]:
    """The diagnoses. Raises NotApplicable without one, or without the transplant that it needs."""
    findings, spec = model.definition.population.diagnoses, model.definition.anchor
    diagnoses: list[Item] = []

    def find_diagnoses() -> None:
        diagnoses.extend(
            f for finding in findings for f in find(from_today, finding, every=True).facts
        )
        if not diagnoses:
            absent = [finding.concept for finding in findings]
            raise NotApplicable("No qualifying diagnosis is recorded.", absent)

    checks: list[Callable[[], object]] = [find_diagnoses]
    if isinstance(spec, TransplantAnchor):
        checks.append(
            lambda: recorded_transplants(spec, Dating(from_today, 0, 0, looking_back=False))
        )
    check_all(checks)
    return diagnoses


def main_diagnosis(model: Model, diagnoses: Sequence[Item]) -> Diagnosis:
    """A Condition before a result, and one that is still current before one that is over."""

    def rank(fact: Item) -> tuple[bool, bool, str]:
        is_event = isinstance(fact, Event)
        return not is_event, isinstance(fact, Event) and fact.is_over, fact.source

    fact = min(diagnoses, key=rank)
    named = [finding.concept for finding in model.definition.population.diagnoses]
    concepts = fact.concepts if isinstance(fact, Event) else ()
    titles = (model.concept(name).entry.title for name in named if name in concepts)
    return Diagnosis(fact.source, next(titles, None))


def check_period(model: Model, day: int, grace: int = 0) -> None:
    spec, last_day = model.definition.anchor, model.definition.population.last_day
    if day > last_day + grace:
        reason = f"It is day {day}, and the model ends at day {last_day:.0f}."
        # Any anchor but a first diagnosis could be followed by a later one.
        later = [] if isinstance(spec, DiagnosisAnchor) else anchor_concepts(spec)
        raise NotApplicable(reason, later, ended=True)


def anchor_of(model: Model, dating: Dating, diagnoses: Sequence[Item]) -> Anchor:
    """Raises NotApplicable for a patient outside the model's period."""
    spec, chart = model.definition.anchor, dating.chart
    anchor = find_anchor(spec, dating, diagnoses)
    start = anchor.day or anchor.since
    day = anchor.calendar.today - start if start else 0
    if not dating.looking_back:
        # An event in the period's last days has its card for as long as any other.
        check_period(model, day, model.definition.after_outcome.shown_for if model.outcomes else 0)
        anchor.is_past = day > model.definition.population.last_day
    patient = chart.patient
    died = parse_when(patient.deceased_date_time)
    if dating.looking_back:
        is_dead = bool(died and start and anchor.calendar.days(died)[1] < start)
    else:
        is_dated = patient.deceased_date_time and anchor.calendar.has_come(died)
        is_dead = bool(patient.deceased_boolean or is_dated)
    if is_dead:
        raise NotApplicable("The patient has died.", ended=True)
    return anchor

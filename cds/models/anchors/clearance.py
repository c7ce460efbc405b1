"""The tests that show an infection, and the pair of negative ones that ends it or rules it out."""

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta

from cds.assessment.findings import find
from cds.assessment.result import NotApplicable
from cds.chart.items import Event, Item
from cds.chart.times import Calendar, When
from cds.models.anchors.dating import Dating
from cds.models.definition import Clearance, Finding

_A_DAY = timedelta(days=1, microseconds=-1)


def positive_tests(spec: Clearance, dating: Dating) -> list[Item]:
    """A Ct of ">40" is how some laboratories write "not detected", so it is none."""
    _, highest = dating.timeline.concept(spec.amount).entry.plausible or (0, None)
    findings = Finding(concept=spec.test, answer="yes"), Finding(concept=spec.amount, below=highest)
    return [fact for f in findings for fact in find(dating.timeline, f, every=True).facts]


def _moments(when: When, calendar: Calendar) -> tuple[datetime, datetime]:
    """The first and last moment that a date can mean."""
    if isinstance(when, datetime):
        return when, when
    first, last = map(datetime.fromordinal, when)
    zone = calendar.zone or UTC
    return datetime.combine(first, time.min, zone), datetime.combine(last, time.max, zone)


def check_not_cleared(
    spec: Clearance,
    dating: Dating,
    calendar: Calendar,
    diagnoses: Sequence[Item],
    since: tuple[int, int],
) -> None:
    """Raises NotApplicable after two negative tests. `since` has the earliest day for each.

    A test with no time of day counts only where every hour of that day would do. An onset has no
    exact hour, so its day counts from the start.
    """
    said_no = find(dating.timeline, Finding(concept=spec.test, answer="no"), every=True).facts
    negatives = [
        (fact, *_moments(fact.when, calendar))
        for fact in said_no
        if fact.when and calendar.days(fact.when)[0] >= since[0]
    ]
    if len(negatives) < 2:
        return
    positives = positive_tests(spec, dating)
    if not all(fact.when for fact in positives):
        return
    positive_until = [_moments(fact.when, calendar)[1] for fact in positives if fact.when]
    onsets = [
        _moments(fact.when, calendar)[1]
        - (timedelta(0) if isinstance(fact.when, datetime) else _A_DAY)
        for fact in diagnoses
        if isinstance(fact, Event) and fact.when and fact.dated_by == "onset"
    ]
    last_positive = max(positive_until, default=None)
    clear = [test for test in negatives if last_positive is None or test[1] > last_positive]
    if not clear:
        return
    first, _, first_by = min(clear, key=lambda test: (test[2], test[0].source))
    second, second_at, _ = max(clear, key=lambda test: (test[1], test[0].source))
    assert second.when
    if (
        second_at - first_by >= timedelta(hours=spec.hours_apart)
        and all(second_at - onset >= timedelta(hours=spec.hours_after_onset) for onset in onsets)
        and calendar.days(second.when)[0] >= since[1]
    ):
        effect = "ended the illness" if positives else "ruled the diagnosis out"
        reason = f"Two negative tests have {effect}. ({first.source}, {second.source})"
        raise NotApplicable(reason, [spec.test, spec.amount], ended=bool(positives))

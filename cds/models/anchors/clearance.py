"""The tests that show an infection, and the pair of negative ones that ends it or rules it out."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from cds.chart.dates import Calendar, When
from cds.chart.items import Event, Item
from cds.chart.timeline import Timeline
from cds.core.markdown import escape
from cds.core.toml_files import Strict
from cds.models.anchors.anchor import NotApplicable
from cds.models.anchors.history import History
from cds.models.findings import find, finding_of
from cds.terminology.index import Terminology

_START_TO_END_OF_DAY = timedelta(days=1, microseconds=-1)


class _Test(NamedTuple):
    """A test, with the earliest and latest moment that its date can mean."""

    earliest: datetime
    latest: datetime
    first_day: int
    source: str


class Clearance(Strict):
    """The `[anchor.clearance]` table of an admission anchor."""

    test: str
    amount: str
    """A number, such as a cycle threshold, whose every valid result is a positive test too."""
    hours_apart: int
    hours_after_onset: int
    readmission_lead: str
    readmission_note: str

    def mistakes(self, terminology: Terminology) -> Iterator[str]:
        if terminology.concepts[self.test].entry.kind != "yes-no":
            yield f"anchor.clearance.test: '{self.test}' is not a concept of kind yes-no"
        if not terminology.concepts[self.amount].entry.plausible:
            yield f"anchor.clearance.amount: '{self.amount}' is not a number"

    def positive_tests(self, timeline: Timeline) -> list[Item]:
        # Some laboratories write "not detected" as a cycle threshold of ">40", so an amount that
        # reaches the top of the plausible range is not a positive test.
        _, highest = timeline.concept(self.amount).entry.plausible or (0, None)
        detected = finding_of(self.test, answer="yes")
        measured = finding_of(self.amount, below=highest)
        return [item for f in (detected, measured) for item in find(timeline, f, every=True).items]

    def check_not_cleared(
        self, history: History, calendar: Calendar, illness_starts: int, tests_count_from: int
    ) -> None:
        """Raises `NotApplicable` if two negative tests have come since the last positive one.

        Both must be from the day `tests_count_from` on, and the second from `illness_starts` on.
        A test with no time of day counts only if every hour of its day would do.
        """
        negative = finding_of(self.test, answer="no")
        negatives = _tests(find(history.timeline, negative, every=True).items, calendar)
        negatives = [test for test in negatives if test.first_day >= tests_count_from]
        if len(negatives) < 2:
            return
        positives = self.positive_tests(history.timeline)
        since_positive = _after_all(negatives, positives, calendar)
        if not since_positive:
            return
        first = min(since_positive, key=lambda test: (test.latest, test.source))
        second = max(since_positive, key=lambda test: (test.earliest, test.source))
        if (
            second.earliest - first.latest >= timedelta(hours=self.hours_apart)
            and second.first_day >= illness_starts
            and self._is_long_after_onset(second, history.diagnoses, calendar)
        ):
            effect = "ended the illness" if positives else "ruled the diagnosis out"
            raise NotApplicable(
                f"Two negative tests have {effect}.",
                [self.test, self.amount],
                ended=bool(positives),
                sources=[first.source, second.source],
            )

    def _is_long_after_onset(
        self, test: _Test, diagnoses: Sequence[Item], calendar: Calendar
    ) -> bool:
        """A test can be negative in the first days of the illness."""
        onsets = [
            _onset(item.when, calendar)
            for item in diagnoses
            if isinstance(item, Event) and item.when and item.dated_by == "onset"
        ]
        wait = timedelta(hours=self.hours_after_onset)
        return all(test.earliest - onset >= wait for onset in onsets)

    def page_paragraph(self, terminology: Terminology) -> str:
        test = escape(terminology.concepts[self.test].entry.title)
        amount = escape(terminology.concepts[self.amount].entry.title)
        return (
            f"Two negative results of {test} at least {self.hours_apart} hours apart, with no "
            f"positive one or valid {amount} from the first on, end the illness or rule it out. "
            f"The second must be {self.hours_after_onset} hours after any recorded onset. A "
            "positive test in the present stay qualifies a patient who was diagnosed before, even "
            f'after a discharge: "{escape(self.readmission_note)}"'
        )


def _after_all(tests: list[_Test], positives: Sequence[Item], calendar: Calendar) -> list[_Test]:
    """The tests that surely came after every positive one. An undated one could be the latest."""
    if not all(item.when for item in positives):
        return []
    last = max((test.latest for test in _tests(positives, calendar)), default=None)
    return [test for test in tests if last is None or test.earliest > last]


def _tests(items: Sequence[Item], calendar: Calendar) -> list[_Test]:
    return [
        _Test(*_moments(item.when, calendar), calendar.days(item.when)[0], item.source)
        for item in items
        if item.when
    ]


def _onset(when: When, calendar: Calendar) -> datetime:
    """An onset seldom has an hour. It then counts from the start of the last day it can mean."""
    if isinstance(when, datetime):
        return when
    _, latest = _moments(when, calendar)
    return latest - _START_TO_END_OF_DAY


def _moments(when: When, calendar: Calendar) -> tuple[datetime, datetime]:
    """The first and last moment that a date can mean."""
    if isinstance(when, datetime):
        return when, when
    first, last = map(datetime.fromordinal, when)
    zone = calendar.zone or UTC
    return datetime.combine(first, time.min, zone), datetime.combine(last, time.max, zone)

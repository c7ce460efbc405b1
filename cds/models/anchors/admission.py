"""The `admission` anchor: day 0 is the start of the inpatient stay that the diagnosis belongs to.

The model stops applying at discharge. With a `[anchor.clearance]` table it also stops after two
negative tests, and starts afresh with a positive test after a discharge.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from msgspec.structs import replace

from cds.chart.dates import Calendar, When
from cds.chart.items import Event, Item
from cds.chart.timeline import Timeline
from cds.models.anchors.anchor import Anchor, DayZero, NotApplicable, day_zero_at, day_zero_unknown
from cds.models.anchors.clearance import Clearance
from cds.models.anchors.history import Dated, Distances, History, dates_of
from cds.models.anchors.stays import Stay, Stays, is_discharged_since, recorded_dates
from cds.terminology.index import ANY_ENCOUNTER, Terminology

if TYPE_CHECKING:
    from cds.models.definition import Definition
    from cds.models.model import Model

_COUNTED_FROM_DIAGNOSIS = "Days are counted from the diagnosis, which came well after admission."


class _Admissions(NamedTuple):
    past: list[Stay]
    current: Stay | None
    calendar: Calendar
    """Counts days in the time offset of the current admission."""


class AdmissionAnchor(Anchor):
    kind: Literal["admission"]
    encounter: str
    """The class of Encounter that is an inpatient one."""
    diagnosis_date: str
    same_within: int
    """Encounters at most this many days apart are one stay."""
    unended_lasts: int
    """How many days an Encounter with no end is taken to last."""
    diagnosis_within: int
    """How many days before admission the diagnosis may be."""
    late_diagnosis_after: int
    """A diagnosis more than this many days after admission is day 0 itself."""
    clearance: Clearance | None = None

    concept_kinds: ClassVar[dict[str, str]] = {"diagnosis_date": "date", "encounter": "encounter"}
    reads_all_encounters: ClassVar[bool] = True

    def concepts(self) -> list[str]:
        return [self.encounter, self.diagnosis_date, self.date]

    def later_concepts(self) -> list[str]:
        return [self.clearance.test, self.clearance.amount] if self.clearance else []

    def date_concepts(self) -> list[str]:
        return [self.diagnosis_date, self.date]

    def mistakes(self, definition: "Definition", terminology: Terminology) -> Iterator[str]:
        yield from super().mistakes(definition, terminology)
        if self.clearance:
            yield from self.clearance.mistakes(terminology)

    def stand_in_events(self) -> list[str]:
        return [self.encounter]

    def page_paragraphs(self, model: "Model") -> list[str]:
        return [self.clearance.page_paragraph(model.terminology)] if self.clearance else []

    def distances(self) -> Distances:
        of_diagnosis = [self.late_diagnosis_after, self.diagnosis_within]
        of_unended = [self.unended_lasts, self.unended_lasts + self.same_within]
        return Distances(
            between_records=[0, self.same_within, *of_diagnosis, *of_unended],
            before_today=[self.unended_lasts, self.diagnosis_within],
        )

    def compared_dates(self, from_today: Timeline, diagnoses: Sequence[Item]) -> list[When]:
        encounters = from_today.happened(ANY_ENCOUNTER)
        items = [*diagnoses, *encounters, *self._positive_tests(from_today)]
        is_classed = bool(from_today.happened(self.encounter))
        return dates_of(items) + ([] if is_classed else recorded_dates(diagnoses))

    def day_zero(self, history: History) -> DayZero:
        admissions = self._admissions(history)
        diagnosis = self._diagnosis(history, admissions.calendar)
        clearance = None if history.looking_back else self.clearance
        if clearance:
            self._check_not_cleared(clearance, history, admissions, diagnosis)
        if diagnosis is None:
            return self._without_a_dated_diagnosis(history)
        try:
            return self._for_diagnosis(history, admissions, diagnosis)
        except NotApplicable as over:
            if clearance is None:
                raise
            return self._readmission(clearance, history, admissions, diagnosis, over)

    def _diagnosis(self, history: History, calendar: Calendar | None = None) -> Dated | None:
        stated = history.stated.get(self.diagnosis_date)
        return stated or history.earliest(history.diagnoses, calendar)

    def _positive_tests(self, from_today: Timeline) -> list[Item]:
        return self.clearance.positive_tests(from_today) if self.clearance else []

    def _admissions(self, history: History) -> _Admissions:
        joiner = Stays(history, self.same_within, self.unended_lasts)
        stays = joiner.of_class(self.encounter) or joiner.covering(
            [*history.diagnoses, *self._positive_tests(history.timeline)]
        )
        # In a study, the current stay is the first that the diagnosis can belong to, however old.
        diagnosis = self._diagnosis(history) if history.looking_back else None

        def is_current(stay: Stay) -> bool:
            today = history.calendar.at(stay.admission.when).today
            return stay.last_day >= (diagnosis.day if diagnosis else today)

        past, current = stays, None
        eligible = range(len(stays)) if diagnosis else range(len(stays))[-1:]
        for position in eligible:
            if is_current(stays[position]):
                past, current = stays[:position], stays[position]
                break
        stated = history.stated.get(self.date)
        if current is None and stated and not is_discharged_since(stated, past):
            current = next(filter(is_current, joiner.joined([stated])), None)
        calendar = history.calendar.at(current.admission.when if current else None)
        return _Admissions(past, current, calendar)

    def _check_not_cleared(
        self,
        clearance: Clearance,
        history: History,
        admissions: _Admissions,
        diagnosis: Dated | None,
    ) -> None:
        admission = admissions.current.admission if admissions.current else None
        illness_starts = min((start.day for start in (diagnosis, admission) if start), default=0)
        # Negative tests from an earlier scare say nothing of this illness.
        tests_count_from = illness_starts - self.diagnosis_within
        clearance.check_not_cleared(history, admissions.calendar, illness_starts, tests_count_from)

    def _without_a_dated_diagnosis(self, history: History) -> DayZero:
        if all(isinstance(item, Event) and item.is_over for item in history.diagnoses):
            raise NotApplicable("The diagnosis is undated and recorded as over.")
        return day_zero_unknown(history, history.diagnoses, asks=self.diagnosis_date)

    def _for_diagnosis(
        self, history: History, admissions: _Admissions, diagnosis: Dated
    ) -> DayZero:
        if is_discharged_since(diagnosis, admissions.past):
            reason = "The patient has been discharged since the diagnosis."
            raise NotApplicable(reason, [self.encounter], ended=True)
        if admissions.current is None:
            return self._without_a_stay(history, admissions.calendar, diagnosis)
        admission = admissions.current.admission
        if diagnosis.day < admission.day - self.diagnosis_within:
            reason = f"The diagnosis came more than {self.diagnosis_within} days before this stay."
            raise NotApplicable(reason, ended=True)
        if diagnosis.day > admission.day + self.late_diagnosis_after:
            return DayZero(
                diagnosis.day,
                admissions.calendar,
                [diagnosis.source, admission.source],
                label="diagnosis",
                notes=(_COUNTED_FROM_DIAGNOSIS,),
            )
        records = [*admissions.current.encounters, diagnosis]
        return day_zero_at(history, admission, (record.item for record in records))

    def _without_a_stay(self, history: History, calendar: Calendar, diagnosis: Dated) -> DayZero:
        """For a recent diagnosis, the card asks when the patient was admitted."""
        calendar, most_days = calendar.at(diagnosis.when), self.diagnosis_within
        if calendar.today - diagnosis.day > most_days and not history.looking_back:
            reason = f"No current inpatient stay, and the diagnosis is over {most_days} days old."
            raise NotApplicable(reason, [self.encounter], ended=True)
        sources = [diagnosis.source]
        return DayZero(None, calendar, sources, qualified_on=diagnosis.day, asks=self.date)

    def _readmission(
        self,
        clearance: Clearance,
        history: History,
        admissions: _Admissions,
        diagnosis: Dated,
        over: NotApplicable,
    ) -> DayZero:
        """The first illness is `over`, but a positive test since then starts it afresh."""
        past, current, calendar = admissions
        since = current.admission.day - 1 if current else calendar.today - self.diagnosis_within
        tests = history.in_order(clearance.positive_tests(history.timeline), calendar)
        new = [test for test in tests if test.day >= since and not is_discharged_since(test, past)]
        if not new:
            absent = over.absent | {clearance.test, clearance.amount}
            raise NotApplicable(over.reason, absent, ended=over.ended)
        found = self._for_diagnosis(history, admissions, new[0])
        return replace(
            found,
            after=past[-1].admission.source if past else diagnosis.source,
            lead=clearance.readmission_lead,
            notes=(*found.notes, clearance.readmission_note),
        )

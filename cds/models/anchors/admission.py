"""Day 0 is the start of the inpatient stay that belongs to the diagnosis."""

from collections.abc import Sequence

from cds.assessment.result import NotApplicable
from cds.chart.items import Event, Item
from cds.chart.times import Calendar
from cds.models.anchors.clearance import check_not_cleared, positive_tests
from cds.models.anchors.dating import Anchor, Dated, Dating
from cds.models.anchors.stays import Stay, Stays, discharged_since
from cds.models.definition import AdmissionAnchor


def admission(spec: AdmissionAnchor, dating: Dating, diagnoses: Sequence[Item]) -> Anchor:
    confirmed = dating.stated(spec.diagnosis_date)
    earlier, current = _stays(spec, dating, diagnoses, confirmed)
    calendar = dating.calendar.at(current.encounters[0].when if current else None)
    diagnosis = confirmed or next(iter(dating.in_order(diagnoses, calendar)), None)
    if spec.clearance and not dating.looking_back:
        began = [item.day for item in (diagnosis, current and current.encounters[0]) if item]
        # Tests from an earlier scare say nothing of this illness.
        start = min(began, default=0)
        since_days = start - spec.diagnosis_within, start
        check_not_cleared(spec.clearance, dating, calendar, diagnoses, since_days)
    if diagnosis is None:
        if all(isinstance(fact, Event) and fact.is_over for fact in diagnoses):
            raise NotApplicable("The diagnosis is undated and recorded as over.")
        return dating.unanchored(diagnoses, spec.diagnosis_date)
    try:
        return _anchor(spec, dating, calendar, diagnosis, earlier, current)
    except NotApplicable as over:
        if spec.clearance is None or dating.looking_back:
            raise
        # A positive test since the last discharge starts the illness afresh.
        tests = dating.in_order(positive_tests(spec.clearance, dating), calendar)
        since = current.encounters[0].day - 1 if current else calendar.today - spec.diagnosis_within
        again = [t for t in tests if t.day >= since and not discharged_since(t, earlier)]
        if not again:
            over.absent |= {spec.clearance.test, spec.clearance.amount}
            raise
        anchor = _anchor(spec, dating, calendar, again[0], earlier, current)
        anchor.after = earlier[-1].encounters[0].source if earlier else diagnosis.source
        anchor.lead = spec.clearance.readmission_lead
        anchor.notes.append(spec.clearance.readmission_note)
        return anchor


def _stays(
    spec: AdmissionAnchor, dating: Dating, diagnoses: Sequence[Item], confirmed: Dated | None
) -> tuple[list[Stay], Stay | None]:
    """The stays that are over, and the present one."""
    reader, stated = Stays(spec, dating), dating.stated(spec.date)
    stays = reader.inpatient()
    if not stays:
        tests = positive_tests(spec.clearance, dating) if spec.clearance else []
        stays = reader.covering([*diagnoses, *tests])
    first = None
    if dating.looking_back:
        first = confirmed or next(iter(dating.in_order(diagnoses)), None)

    def is_current(stay: Stay) -> bool:
        today = dating.calendar.at(stay.encounters[0].when).today
        return stay.last_day >= (first.day if first else today)

    if first:
        # Looking back, it is the first stay that the diagnosis can belong to, however long ago.
        stays = stays[: next((i + 1 for i, stay in enumerate(stays) if is_current(stay)), None)]
    current = stays.pop() if stays and is_current(stays[-1]) else None
    if current is None and stated and not discharged_since(stated, stays):
        current = next(filter(is_current, reader.joined([stated])), None)
    return stays, current


def _anchor(
    spec: AdmissionAnchor,
    dating: Dating,
    calendar: Calendar,
    diagnosis: Dated,
    earlier: list[Stay],
    current: Stay | None,
) -> Anchor:
    if discharged_since(diagnosis, earlier):
        reason = "The patient has been discharged since the diagnosis."
        raise NotApplicable(reason, [spec.encounter], ended=True)
    within = spec.diagnosis_within
    if current is None:
        if calendar.at(diagnosis.when).today - diagnosis.day > within and not dating.looking_back:
            reason = f"No current inpatient stay, and the diagnosis is over {within} days old."
            raise NotApplicable(reason, [spec.encounter], ended=True)
        return Anchor(
            None, calendar.at(diagnosis.when), [diagnosis.source], diagnosis.day, spec.date
        )
    start = current.encounters[0]
    if diagnosis.day < start.day - within:
        raise NotApplicable(
            f"The diagnosis came more than {within} days before this stay.", ended=True
        )
    if diagnosis.day > start.day + spec.late_diagnosis_after:
        note = "Days are counted from the diagnosis, which came well after admission."
        sources = [diagnosis.source, start.source]
        return Anchor(diagnosis.day, calendar, sources, label="diagnosis", notes=[note])
    return dating.anchor_at(start, [*current.encounters, diagnosis])

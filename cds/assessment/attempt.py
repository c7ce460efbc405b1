"""One assessment of one model, from one reading of when day 0 was."""

from cds.assessment.actions import add_actions
from cds.assessment.case import Case
from cds.assessment.eligibility import check_period
from cds.assessment.notices import add_notices, add_unscored_results
from cds.assessment.outcome import find_outcome
from cds.assessment.population import check_not_over, check_population
from cds.assessment.reporting import report_donor
from cds.assessment.result import AnchorDate, Assessment
from cds.assessment.scoring import score
from cds.chart.specimens import unread_specimens
from cds.chart.times import iso


def attempt(case: Case) -> Assessment:
    anchor, report, timeline = case.anchor, case.report, case.timeline
    report.as_of = iso(timeline.calendar.today)
    report.anchor = AnchorDate(
        timeline.today if anchor.day or anchor.since else None,
        iso(anchor.day) if anchor.day and not anchor.slack else None,
        anchor.sources,
        anchor.planned,
        anchor.label,
        anchor.after,
    )
    report.lead = anchor.lead
    report.notes += anchor.notes
    check_population(case)
    outcome = find_outcome(case)
    last_day = case.model.definition.population.last_day
    if anchor.is_past and not (outcome and timeline.today - outcome[1].days_ago <= last_day):
        check_period(case.model, timeline.today)
    if outcome:
        report.status, report.ended = "not-applicable", True
        report.reason, report.outcome = outcome
        report.lead, report.notes = None, []
        if report.outcome.is_recent:
            case.suggested.update(case.model.definition.after_outcome.suggests)
    else:
        check_not_over(case)
        _answer(case)
    add_actions(case)
    return report


def _answer(case: Case) -> None:
    anchor, report, definition = case.anchor, case.report, case.model.definition
    if anchor.day is None:
        asked = (*definition.anchor.also_ask, anchor.asks)
        report.missing = report.deciding = [doubt for doubt in case.doubts if doubt in asked]
    else:
        score(case)
        report_donor(case)
        add_unscored_results(case)
    add_notices(case)
    if report.tier and case.timeline.today + anchor.slack > definition.firm_until:
        case.firm = False
        report.notes.append(
            f"This figure applied at day 0, the {definition.anchor.label}. It is not today's risk, "
            "which the time since then has changed."
        )
    report.firm = case.firm and report.tier == case.model.top_tier and not report.borderline
    report.gaps += case.timeline.gaps
    if definition.specimens:
        report.gaps += unread_specimens(case.timeline.chart)

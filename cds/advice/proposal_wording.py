"""Proposals in plain sentences. As in `wording.py`, nothing here is escaped."""

from datetime import date, timedelta

from cds.assessment.assessment import Assessment, Proposal
from cds.chart.dates import readable
from cds.models.model import Model
from cds.models.phrases import inline

_RECENT = 300  # Within this many days, a date needs no year.
_WITHOUT_A_TIER = {
    "incomplete": "still no tier",
    "not-applicable": "the model does not apply",
}


def consequence(model: Model, if_confirmed: str) -> str:
    """For example, `high risk`."""
    if if_confirmed in model.definition.tiers:
        return f"{if_confirmed} risk"
    return _WITHOUT_A_TIER[if_confirmed]


def proposal_text(model: Model, assessment: Assessment, proposal: Proposal) -> str:
    """For example, `The pathology report of 30 Nov says Ki-67 45%. If confirmed: high risk.`"""
    day = readable(proposal.date)
    recent = date.fromisoformat(assessment.as_of) - timedelta(_RECENT)
    if len(proposal.date) == len("YYYY-MM-DD") and proposal.date > recent.isoformat():
        day = day.rpartition(" ")[0]
    is_number = not proposal.text[:1].isalpha()
    label = inline(model.label(proposal.input))
    value = f"{label} {proposal.text}" if is_number else f"{label}: {inline(proposal.text)}"
    says = f"The {proposal.document} of {day} says {value}."
    if proposal.if_confirmed == "incomplete" and assessment.if_all_confirmed:
        return says
    still = "still " if proposal.if_confirmed == assessment.tier else ""
    return f"{says} If confirmed: {still}{consequence(model, proposal.if_confirmed)}."


def together_text(model: Model, assessment: Assessment) -> str:
    """What confirming all of the proposals would give, if that is more than each gives alone."""
    tier = assessment.if_all_confirmed
    if tier is None or all(each.if_confirmed == tier for each in assessment.proposed):
        return ""
    return f"If all are confirmed: {consequence(model, tier)}."

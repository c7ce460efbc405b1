"""Proposals in plain sentences. As in `wording.py`, nothing here is escaped."""

from cds.advice.plain_words import named, short_date
from cds.advice.questions import Answers, name_of
from cds.assessment.assessment import Assessment, Proposal
from cds.models.model import Model
from cds.models.phrases import inline

_WITHOUT_A_TIER = {
    "incomplete": "still no tier",
    "not-applicable": "the model does not apply",
}


def consequence(model: Model, if_confirmed: str) -> str:
    """For example, `high risk`."""
    if if_confirmed in model.definition.tiers:
        return f"{if_confirmed} risk"
    return _WITHOUT_A_TIER[if_confirmed]


def proposal_text(answers: Answers, assessment: Assessment, proposal: Proposal) -> str:
    """For example, `The pathology report of 30 Nov says Ki-67 45%. If confirmed: high risk.`

    `answers` are those of the card, whose models may each have this proposal.
    """
    model = next(model for model, found in answers.items() if found is assessment)
    label, day = named(model, proposal.input), short_date(proposal.date, assessment.as_of)
    is_number = not proposal.text[:1].isalpha()
    value = f"{label} {proposal.text}" if is_number else f"{label}: {inline(proposal.text)}"
    effects = [
        _effect(each, found, same) + f" by {name_of(each)}" * (len(answers) > 1)
        for each, found in answers.items()
        for same in found.proposed
        if (same.input, same.text) == (proposal.input, proposal.text)
    ]
    return f"The {proposal.document} of {day} says {value}. If confirmed: {', '.join(effects)}."


def _effect(model: Model, assessment: Assessment, proposal: Proposal) -> str:
    still = "still " if proposal.if_confirmed == assessment.tier else ""
    return still + consequence(model, proposal.if_confirmed)


def together_text(model: Model, assessment: Assessment) -> str:
    """What confirming all of the proposals would give, if that is more than each gives alone."""
    tier = assessment.if_all_confirmed
    if tier is None or all(each.if_confirmed == tier for each in assessment.proposed):
        return ""
    return f"If all are confirmed: {consequence(model, tier)}."

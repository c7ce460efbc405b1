"""Assesses a model's worked examples as it would a patient, and says which it gets wrong."""

from typing import NamedTuple

from cds.assessment.assess import assess
from cds.assessment.assessment import Assessment
from cds.assessment.stated import StatedCharts
from cds.chart.stated_values import Stated
from cds.models.examples import Example, answer_text
from cds.models.model import Model


class Mismatch(NamedTuple):
    example: str
    expected: str
    got: str


def mismatches(model: Model) -> list[Mismatch]:
    """The examples check the model's file, so they are assessed without the site's settings."""
    model = model.as_written
    charts = StatedCharts(model)
    found = []
    for example in model.definition.examples:
        values = {
            name: Stated(given.value, upper_limit=given.upper_limit)
            for name, given in example.inputs.items()
        }
        assessment = assess(model, charts.chart("example", values), charts.as_of)
        if not _agrees(example, assessment):
            expected = answer_text(example.tier or example.status, example.stage, example.scores)
            found.append(Mismatch(example.name, expected, _described(assessment)))
    return found


def _scores(assessment: Assessment) -> tuple[float, ...]:
    return (assessment.score,) if assessment.score is not None else assessment.score_range or ()


def _agrees(example: Example, assessment: Assessment) -> bool:
    """A stage or score is compared only if the example gives one. No value may be rejected."""
    if assessment.rejected or assessment.tier != example.tier:
        return False
    if example.status and assessment.status != example.status:
        return False
    if example.stage and assessment.stage != example.stage:
        return False
    if not example.scores:
        return True
    scores = _scores(assessment)
    return len(scores) == len(example.scores) and all(
        got == expected or abs(got - expected) <= example.tolerance
        for got, expected in zip(scores, example.scores, strict=True)
    )


def _described(assessment: Assessment) -> str:
    """The answer, and whatever may explain why it is not the one expected."""
    text = answer_text(assessment.tier or assessment.status, assessment.stage, _scores(assessment))
    remarks = [f"{r.input} was not used, because {r.reason}" for r in assessment.rejected]
    if assessment.missing:
        remarks.append(f"missing: {', '.join(assessment.missing)}")
    if assessment.reason:
        remarks.append(assessment.reason.rstrip("."))
    return f"{text} ({'; '.join(remarks)})" if remarks else text

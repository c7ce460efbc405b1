"""What an assessment says when the EHR does not provide a resource type that its model reads."""

from collections.abc import Iterable

from cds.assessment.result import Assessment
from cds.chart.chart import Chart
from cds.models.model import Model


def _absent(model: Model, chart: Chart, concepts: Iterable[str]) -> list[str]:
    known = model.terminology.concepts
    read = {kind for name in concepts if name in known for kind in known[name].resource_types}
    return sorted(read & chart.absent_types)


def _not_provided(types: list[str]) -> str:
    return f"The EHR does not provide {' or '.join(types)} records."


def note_absent_types(model: Model, chart: Chart, report: Assessment) -> None:
    """For a covered patient. The tier is not firm if such a record could undo it."""
    if not (chart.absent_types and (types := _absent(model, chart, model.all_concepts))):
        return
    report.absent_types = types
    if report.outcome is None and _absent(model, chart, model.tier_concepts):
        report.firm = False
        meaning = "What they would hold could change this answer, so check the chart."
    elif report.actions:
        meaning = "This answer does not rest on them, but check what has been done before ordering."
    else:
        meaning = "This answer does not rest on them."
    report.notes.append(f"{_not_provided(types)} {meaning}")


def note_unseen_reason(
    model: Model, chart: Chart, report: Assessment, lacking: Iterable[str]
) -> None:
    """For a patient who is ruled out because the record lacks these concepts."""
    if chart.absent_types and (types := _absent(model, chart, lacking)):
        report.absent_types = types
        report.notes.append(f"{_not_provided(types)} One of those could make the model apply.")

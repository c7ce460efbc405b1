"""What an assessment says when the EHR does not provide a resource type that its model reads."""

from collections.abc import Iterable

from msgspec.structs import replace

from cds.assessment.assessment import Assessment
from cds.chart.chart import Chart
from cds.chart.resource_types import types_holding
from cds.models.model import Model


def with_absent_types(model: Model, chart: Chart, answer: Assessment) -> Assessment:
    """For a covered patient. The tier is not firm if a record of such a type could undo it."""
    types = _absent(model, chart, model.all_concepts)
    if not types:
        return answer
    could_change = answer.outcome is None and bool(_absent(model, chart, model.tier_concepts))
    if could_change:
        meaning = "What they would hold could change this answer, so check the chart."
    elif answer.actions:
        meaning = "This answer does not rest on them, but check what has been done before ordering."
    else:
        meaning = "This answer does not rest on them."
    return replace(_noted(answer, types, meaning), firm=answer.firm and not could_change)


def with_unseen_reason(
    model: Model, chart: Chart, answer: Assessment, lacking: Iterable[str]
) -> Assessment:
    """For a patient who is ruled out because the record is `lacking` these concepts."""
    types = _absent(model, chart, lacking)
    return _noted(answer, types, "One of those could make the model apply.") if types else answer


def _absent(model: Model, chart: Chart, concepts: Iterable[str]) -> list[str]:
    if not chart.absent_types:
        return []
    known = model.terminology.concepts
    read = {kind for name in concepts if name in known for kind in types_holding(known[name])}
    return sorted(read & chart.absent_types)


def _noted(answer: Assessment, types: list[str], meaning: str) -> Assessment:
    note = f"The EHR does not provide {' or '.join(types)} records. {meaning}"
    return replace(answer, absent_types=types, notes=[*answer.notes, note])

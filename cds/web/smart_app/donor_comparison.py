"""A planned transplant's candidate donors, side by side.

Each column is the assessment that the cards would give if that relative were entered as the donor.
The columns go in order of name, since no model was tested for choosing between them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cds.advice import wording
from cds.advice.plain_words import without_addresses
from cds.assessment.assessment import Assessment
from cds.assessment.explanation import Explanation
from cds.fhir.fetch import AssessedRecord
from cds.models.model import Model
from cds.models.phrases import inline
from cds.models.scores.bands import score_figure
from cds.web.smart_app import pictures

_NOT_ASSESSED = "Not assessed"


def has_donors_to_compare(found: Assessment) -> bool:
    return found.provisional and len(found.candidates) > 1


class Prospect(NamedTuple):
    """What one model says with one relative as the donor."""

    answer: str
    figure: str = ""
    gauge: pictures.Gauge | None = None
    remarks: Sequence[str] = ()


class Difference(NamedTuple):
    """One of the donor's inputs, with each candidate's value."""

    label: str
    values: list[str]

    @property
    def differs(self) -> bool:
        return len(set(self.values) - {_NOT_ASSESSED}) > 1


@dataclass(frozen=True)
class DonorComparison:
    models: Sequence[Model]
    names: Mapping[str, str]
    """By address, each candidate's name and relation."""
    results: Mapping[str, AssessedRecord]
    """By address, the assessments with that candidate as the donor."""

    @property
    def people(self) -> list[str]:
        return sorted(self.names, key=lambda person: (self.names[person].casefold(), person))

    def prospects(self, model: Model) -> list[Prospect]:
        return [_prospect(model, self.results[person]) for person in self.people]

    def inputs(self) -> list[Difference]:
        """Those that differ come first."""
        rows = [Difference(label, values) for label, values in self._donors_inputs()]
        return sorted(rows, key=lambda row: not row.differs)

    def _donors_inputs(self) -> Iterator[tuple[str, list[str]]]:
        labels = {
            name: model.label(name)
            for model in self.models
            for name in model.inputs
            if name in model.donor_concepts and name not in model.definition.anchor.not_yet_known()
        }
        for name, label in labels.items():
            yield label, [_value(name, self.results[person]) for person in self.people]

    def lacking(self) -> list[str]:
        """The patient's own inputs that are missing, and so widen every candidate's range."""
        labels = (
            inline(model.label(name))
            for results in self.results.values()
            for model, found in results.assessments.items()
            for name in found.missing
            if name in found.not_yet_known or name not in model.donor_concepts
        )
        return list(dict.fromkeys(labels))

    def assumptions(self) -> list[str]:
        """Those that the plan makes, whoever donates."""
        possible = (model.definition.anchor.assumed_while_planned() for model in self.models)
        made = {
            note for r in self.results.values() for a in r.assessments.values() for note in a.notes
        }
        return [note for notes in possible for note in notes.values() if note in made]


def _value(name: str, results: AssessedRecord) -> str:
    applying = [a for a in results.assessments.values() if name in (*a.inputs, *a.missing)]
    for found in applying:
        if value := found.inputs.get(name) or found.narrowed.get(name):
            return value.text
    return "Not known" if applying else _NOT_ASSESSED


def _prospect(model: Model, results: AssessedRecord) -> Prospect:
    found = results.assessments.get(model)
    if found is None or model in results.unread:
        return Prospect("Not assessed", remarks=["The record could not be read in full."])
    if found.status == "not-applicable":
        return Prospect("Does not apply", remarks=[without_addresses(found.reason or "")])
    explanation = Explanation(model, found)
    scores = explanation.scores
    remarks = [without_addresses(wording.gap_text(found.gaps))] if found.gaps else []
    doubts = [name for name in found.deciding if name not in model.scored]
    if doubts:
        labels = " and ".join(inline(model.label(name)) for name in doubts)
        remarks.insert(0, f"Only if the model applies, which needs: {labels}.")
    if found.borderline:
        remarks.append("Borderline.")
    answer = " or ".join(explanation.tiers).capitalize() or "Not settled"
    if not scores:
        return Prospect(answer, remarks=remarks)
    figure = score_figure(scores, 2, model.definition.score.score_bands(found.stage))
    return Prospect(answer, figure, pictures.gauge(model, scores, found.stage), remarks)

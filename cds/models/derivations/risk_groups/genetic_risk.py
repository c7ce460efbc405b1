"""A risk group from the karyotype, fusions and mutations at diagnosis, by a table of rules.

The first rule that is met gives the group. A rule that may be met, because a gene is untested or
a clone unreadable, adds its group to those that remain possible.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from cds.chart.genetics.genetic_terms import GENE, VARIANT
from cds.core.toml_files import Strict
from cds.models.derivations.derivation import Clues, Derivation, Derived
from cds.models.derivations.risk_groups.diagnosis_window import DiagnosisWindow
from cds.models.derivations.risk_groups.lesions import ChromosomeLesion, GeneLesion, Presence
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.model import Model

Lesions = Mapping[str, Presence]


class RiskRule(Strict):
    any: list[str] = Field(min_length=1)
    without: list[str] = []
    group: str | None = None
    """With none, the table does not classify such a patient."""
    ties_with: list[str] = []
    """Rules that the table does not rank against this one. If both are met, both groups remain."""

    def is_met(self, lesions: Lesions) -> bool | None:
        """None if it may be."""
        wanted = {lesions[name] for name in self.any}
        unwanted = {lesions[name] for name in self.without}
        if wanted == {Presence.ABSENT} or Presence.PRESENT in unwanted:
            return False
        return True if Presence.PRESENT in wanted and unwanted <= {Presence.ABSENT} else None

    def is_reported(self, lesions: Lesions, least: Presence = Presence.UNREADABLE) -> bool:
        """Whether some result points to it. A test that was never done does not."""
        return (
            self.is_met(lesions) is not False and max(map(lesions.__getitem__, self.any)) >= least
        )


class GeneticRisk(Derivation):
    kind: Literal["genetic-risk"]
    classification: str
    """The table's name and edition, for the card."""
    karyotype: str
    diagnosis: DiagnosisWindow
    chromosomes: dict[str, ChromosomeLesion]
    genes: dict[str, GeneLesion]
    rules: dict[str, RiskRule]
    otherwise: str

    def concepts(self) -> list[str]:
        return [*self._kinds(), *self.diagnosis.treatment, VARIANT]

    def _kinds(self) -> dict[str, str]:
        """The kind that each concept must have."""
        genes = self.genes.values()
        plain = [each.result for each in self.chromosomes.values()]
        plain += [name for each in genes for name in (each.result, each.biallelic)]
        return (
            {self.karyotype: "text"}
            | dict.fromkeys((self.diagnosis.relapse, self.diagnosis.remission), "condition")
            | {name: "yes-no" for name in plain if name}
            | {each.ratio: "quantity" for each in genes if each.ratio}
        )

    def mistakes(self, name: str, terminology: Terminology) -> Iterator[str]:
        place, rules = f"inputs.{name}.derived", self.rules.values()
        for concept, kind in self._kinds().items():
            if terminology.concepts[concept].entry.kind != kind:
                yield f"{place}: '{concept}' must be a concept of kind {kind}"
        for concept in self.diagnosis.treatment:
            if not terminology.concepts[concept].is_result:
                yield f"{place}: '{concept}' must be the concept of a result"
        genes = terminology.concepts[terminology.built_in(GENE)].answers
        groups = [self.otherwise, *(rule.group for rule in rules if rule.group)]
        for what, used, known in (
            ("group", groups, terminology.concepts[name].answers.keys()),
            ("gene", [each.gene for each in self.genes.values()], genes.keys()),
            ("rule", [tie for rule in rules for tie in rule.ties_with], self.rules.keys()),
            (
                "lesion",
                [n for r in rules for n in r.any + r.without],
                {*self.chromosomes, *self.genes},
            ),
        ):
            yield from (f"{place}: there is no {what} '{n}'" for n in used if n not in known)
        for both in sorted(self.chromosomes.keys() & self.genes.keys()):
            yield f"{place}: '{both}' names two lesions"

    def derive(self, clues: Clues) -> Derived:
        # Only a covered patient pays for loading the parsers.
        from cds.models.derivations.risk_groups.genetic_groups import derive_group

        return derive_group(self, clues)

    def page_text(self, model: "Model") -> str:
        steps = []
        for rule in self.rules.values():
            without = f" without {listed(rule.without, 'or')}" if rule.without else ""
            steps.append(f"{listed(rule.any, 'or')}{without}: {rule.group or 'no group'}")
        window = self.diagnosis
        return (
            f"the karyotype, fusions and mutations from {window.days_before} days before diagnosis "
            f"to {window.days_after} after it ({window.normal_days_after} for a normal result), by "
            f"{self.classification}. The first of these counts. {'. '.join(steps)}. Otherwise: "
            f"{self.otherwise}. An untested gene, an unreadable clone or findings that the table "
            "does not rank leave every group that is still possible"
        )


def listed(names: Sequence[str], joint: str) -> str:
    return f" {joint} ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else names[0]

"""The `relative-sex` derivation: the donor's sex, from their gender or a role such as "son"."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from cds.core.values import union
from cds.models.derivations.derivation import Clues, Derivation, Derived
from cds.models.derivations.donors.kinship import kinship_of, stated_kinship
from cds.terminology.index import SEX, Terminology

if TYPE_CHECKING:
    from cds.models.model import Model


class DonorSex(Derivation):
    kind: Literal["relative-sex"]
    relation: str
    """The concept that states the donor's relation."""

    def concepts(self) -> list[str]:
        return [self.relation]

    def mistakes(self, name: str, terminology: Terminology) -> Iterator[str]:
        concept = terminology.concepts[name]
        is_sex = concept.answers.keys() == terminology.concepts[SEX].answers.keys()
        if not (is_sex and concept.entry.about_donor):
            yield f"inputs.{name}.derived: `relative-sex` gives a sex that is `about_donor`"

    def derive(self, clues: Clues) -> Derived:
        recorded = kinship_of(clues.timeline, self.relation)
        telling = [each for each in (recorded, stated_kinship(clues, self.relation)) if each.sex]
        if not telling:
            return Derived()
        values = union(each.sex for each in telling)
        working = "from the relative's details" if recorded.sex else "implied by the relation"
        if len(values) > 1:
            working = "the donor's gender and relation do not agree"
        return Derived(values, [s for each in telling for s in each.sources], working=working)

    def page_text(self, model: "Model") -> str:
        return 'the gender in the donor\'s RelatedPerson or Patient, or a relation such as "son"'

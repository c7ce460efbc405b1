"""The `relation` derivation: how the donor is related to the patient, from their RelatedPerson."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from cds.models.derivations.derivation import Clues, Derivation, Derived
from cds.models.derivations.donors.kinship import kinship_of
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.model import Model


class DonorRelation(Derivation):
    kind: Literal["relation"]

    def concepts(self) -> list[str]:
        return []

    def mistakes(self, name: str, terminology: Terminology) -> Iterator[str]:
        entry = terminology.concepts[name].entry
        if entry.kind != "choice" or not entry.about_donor:
            yield f"inputs.{name}.derived: `relation` gives a choice that is `about_donor`"

    def derive(self, clues: Clues) -> Derived:
        kinship = kinship_of(clues.timeline, clues.input)
        if kinship.sources and kinship.is_by_blood is None:
            return Derived(working="the relative's relationship is missing, or is not recognised")
        if not kinship.relation:
            return Derived()
        return Derived(kinship.relation, kinship.sources, working="from the relative's details")

    def page_text(self, model: "Model") -> str:
        return "the relationship in the donor's RelatedPerson"

"""The `hla` derivation: how many of the A, B and DR loci differ between patient and donor."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from cds.models.derivations.derivation import Clues, Derivation, Derived
from cds.models.derivations.donors.hla_comparison import mismatch_counts
from cds.models.derivations.donors.hla_notation import LOCI
from cds.models.derivations.donors.hla_results import TYPINGS, hla_match
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.model import Model


class MismatchCount(Derivation):
    kind: Literal["hla"]

    def concepts(self) -> list[str]:
        return TYPINGS

    def mistakes(self, name: str, terminology: Terminology) -> Iterator[str]:
        entry = terminology.concepts[name].entry
        if entry.kind != "count" or not entry.about_donor:
            yield f"inputs.{name}.derived: `hla` gives a count that is `about_donor`"

    def derive(self, clues: Clues) -> Derived:
        match = hla_match(clues)
        if not match.loci:
            return Derived(unusable=match.unusable)
        counts = mismatch_counts(match.loci)
        return Derived(
            tuple(map(float, sorted(counts))) if len(counts) <= len(LOCI) else (),
            match.sources,
            match.when,
            f"{match.summary()}: {match.alleles()}",
            match.unusable,
        )

    def page_text(self, model: "Model") -> str:
        return (
            "the HLA typings of the donor, and of the patient before any transplant, as every "
            "count that either direction and either resolution allows"
        )

"""The `hla-relatedness` derivation: whether the donor is haploidentical, matched or unrelated.

A parent or child shares a haplotype with the patient by descent. Any other blood relative may share
two, one or none, which only the typings can tell.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

from cds.core.markdown import escape, listed
from cds.models.derivations.derivation import Clues, Derivation, Derived
from cds.models.derivations.hla_results import TYPINGS, HlaMatch, hla_match
from cds.models.derivations.kinship import Kinship, kinship_of, stated_kinship
from cds.models.mistakes import unknown
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.model import Model

_HALF, _FULL, _UNRELATED = "haploidentical", "matched-related", "unrelated"


class _Conclusion(NamedTuple):
    types: tuple[str, ...]
    why: str


class DonorType(Derivation):
    kind: Literal["hla-relatedness"]
    relation: str
    """The concept that states the donor's relation."""
    parent_or_child: list[str]
    """Those of its answers that always share a haplotype."""

    def concepts(self) -> list[str]:
        return [self.relation, *TYPINGS]

    def mistakes(self, name: str, terminology: Terminology) -> Iterator[str]:
        concept, place = terminology.concepts[name], f"inputs.{name}.derived"
        if not (concept.entry.about_donor and {_HALF, _FULL, _UNRELATED} <= concept.answers.keys()):
            yield f"{place}: `hla-relatedness` gives {_HALF}, {_FULL} or {_UNRELATED}, of a donor"
        answers = terminology.concepts[self.relation].answers
        yield from unknown(place, "answer", self.parent_or_child, answers)

    def derive(self, clues: Clues) -> Derived:
        timeline = clues.timeline
        recorded, stated = kinship_of(timeline, self.relation), stated_kinship(clues, self.relation)
        for kinship, is_named in ((stated, True), (recorded, clues.is_donor_named)):
            if kinship.is_by_blood is False or kinship.is_identical_twin:
                return _never_half_matched(kinship, is_named=is_named)
        kinship = stated if stated.relation else recorded
        if not kinship.is_by_blood:
            return Derived()
        relation = kinship.relation
        titles = timeline.concept(self.relation).answers
        who = " or ".join(titles[str(answer)].lower() for answer in relation) or "blood relative"
        match = hla_match(timeline)
        is_parent_or_child = bool(relation) and set(relation) <= set(self.parent_or_child)
        # A statement of the relation is not enough by itself: the relative or a typing must agree.
        is_borne_out = bool(recorded.relation or match.loci)
        types, why = _by_typing(match, is_parent_or_child=is_parent_or_child and is_borne_out)
        working = f"the donor is the patient's {who}{why}"
        return Derived(types, [*kinship.sources, *match.sources], match.when, working)

    def page_text(self, model: "Model") -> str:
        titles = model.concept(self.relation).answers
        closest = listed([titles[answer].lower() for answer in self.parent_or_child], "or")
        return (
            f"the donor's relation and both HLA typings: a {escape(closest)} is haploidentical, "
            "and so is another blood relative who differs but shares an allele at A, B and DR"
        )


def _never_half_matched(kinship: Kinship, *, is_named: bool) -> Derived:
    """This rules a patient out, so having a result on record is not enough to be the donor."""
    who = "an identical twin" if kinship.is_identical_twin else "not related by blood"
    if not is_named:
        why = f"the one relative with results is {who}, but nothing says that they were the donor"
        return Derived(working=why)
    answer = _FULL if kinship.is_identical_twin else _UNRELATED
    return Derived((answer,), kinship.sources, working=f"the donor is {who}")


def _contradiction(match: HlaMatch) -> str | None:
    """Why the typings rule out even a half match, or cannot be trusted."""
    if disputed := [each.locus for each in match.loci if each.is_disputed]:
        return f", but the typings of HLA-{listed(disputed)} contradict each other"
    if apart := [each.locus for each in match.loci if each.shares is False]:
        return f", but shares no allele at HLA-{listed(apart)}"
    return None


def _by_typing(match: HlaMatch, *, is_parent_or_child: bool) -> _Conclusion:
    if why := _contradiction(match):
        return _Conclusion((), why)
    shares = bool(match.loci) and all(each.shares for each in match.loci)
    if shares and all(each.is_matched for each in match.loci):
        # A parent or child can match by chance, and is then a full match as well as a half.
        types = (_HALF, _FULL) if is_parent_or_child else (_FULL,)
        return _Conclusion(types, ", and matches at HLA-A, B and DR")
    if is_parent_or_child:
        return _Conclusion((_HALF,), "")
    if not any(each.differs for each in match.loci):
        return _Conclusion((_HALF, _FULL), ", and no typing tells a half match from a full one")
    if shares:
        return _Conclusion((_HALF,), f", and shares an allele at each locus: {match.summary()}")
    return _Conclusion((), ", and differs, but is not typed well enough to show a shared half")

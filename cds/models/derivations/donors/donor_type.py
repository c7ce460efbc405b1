"""The `hla-relatedness` derivation: whether the donor is haploidentical, matched or unrelated.

A parent or child shares a haplotype with the patient by descent. Any other blood relative may share
two, one or none, which only the typings can tell.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from cds.chart.resources import Treatment
from cds.chart.values.match_grades import read_grade
from cds.core.markdown import escape, listed
from cds.core.values import Values, extent
from cds.models.derivations.derivation import Clues, Derivation, Derived
from cds.models.derivations.donors.hla_notation import LOCI
from cds.models.derivations.donors.hla_results import TYPINGS, HlaMatch, hla_match
from cds.models.derivations.donors.kinship import DONOR_SEX, Kinship, kinship_of, stated_kinship
from cds.models.mistakes import unknown
from cds.terminology.index import Terminology

if TYPE_CHECKING:
    from cds.models.model import Model

_HALF, _FULL, _UNRELATED = "haploidentical", "matched-related", "unrelated"
_MISMATCHES = "hla-mismatches"


class _Conclusion(NamedTuple):
    types: tuple[str, ...]
    why: str


class _StatedCount(NamedTuple):
    """What a stated count of mismatches, or a match grade, says of the donor's type."""

    has_mismatch: bool
    """Whether it allows one, at any locus."""
    is_half_match: bool
    """Whether it has one at A, B or DR, and few enough for a shared haplotype."""
    is_grade: bool
    sources: Sequence[str]


class DonorType(Derivation):
    kind: Literal["hla-relatedness"]
    relation: str
    """The concept that states the donor's relation."""
    parent_or_child: list[str]
    """Those of its answers that always share a haplotype."""

    def concepts(self) -> list[str]:
        return [self.relation, DONOR_SEX, _MISMATCHES, *TYPINGS]

    def mistakes(self, name: str, terminology: Terminology) -> Iterator[str]:
        concept, place = terminology.concepts[name], f"inputs.{name}.derived"
        if not (concept.entry.about_donor and {_HALF, _FULL, _UNRELATED} <= concept.answers.keys()):
            yield f"{place}: `hla-relatedness` gives {_HALF}, {_FULL} or {_UNRELATED}, of a donor"
        answers = terminology.concepts[self.relation].answers
        yield from unknown(place, "answer", self.parent_or_child, answers)

    def derive(self, clues: Clues) -> Derived:
        timeline = clues.timeline
        recorded, stated = kinship_of(timeline, self.relation), stated_kinship(clues, self.relation)
        kinship = stated if stated.relation else recorded
        derived = _never_half_matched(stated) or _never_half_matched(recorded)
        derived = derived or self._of_blood_relative(clues, kinship, recorded)
        if derived.values in ((_FULL,), (_UNRELATED,)):
            # These rule a patient out, so any statement against them leaves it to a clinician.
            against = _statement_against(clues, derived.values, recorded, stated)
            if against:
                return Derived(working=f"{derived.working}, but {against}")
        return derived

    def _of_blood_relative(self, clues: Clues, kinship: Kinship, recorded: Kinship) -> Derived:
        if not kinship.is_by_blood:
            return Derived()
        timeline, relation = clues.timeline, kinship.relation
        titles = timeline.concept(self.relation).answers
        who = " or ".join(titles[str(answer)].lower() for answer in relation) or "blood relative"
        match = hla_match(clues)
        sources = [*kinship.sources, *match.sources]
        is_parent_or_child = bool(relation) and set(relation) <= set(self.parent_or_child)
        # A statement of the relation is not enough by itself: the relative or a typing must agree.
        is_borne_out = bool(recorded.relation or match.loci)
        types, why = _by_typing(match, is_parent_or_child=is_parent_or_child and is_borne_out)
        if len(types) > 1 and not match.is_matched:
            count = _stated_count(clues)
            if count.is_half_match and (is_borne_out or recorded.is_by_blood or count.is_grade):
                types, why = (_HALF,), ", and the stated HLA match is a half match"
                sources += count.sources
        return Derived(types, sources, match.when, f"the donor is the patient's {who}{why}")

    def page_text(self, model: "Model") -> str:
        titles = model.concept(self.relation).answers
        closest = listed([titles[answer].lower() for answer in self.parent_or_child], "or")
        return (
            f"the donor's relation and both HLA typings: a {escape(closest)} is haploidentical, "
            "and so is another blood relative who differs but shares an allele at A, B and DR"
        )


def _never_half_matched(kinship: Kinship) -> Derived | None:
    if kinship.is_by_blood is False:
        return Derived((_UNRELATED,), kinship.sources, working="the donor is no blood relative")
    if kinship.is_identical_twin:
        return Derived((_FULL,), kinship.sources, working="the donor is an identical twin")
    return None


def _stated_count(clues: Clues) -> _StatedCount:
    stated = clues.stated(_MISMATCHES)
    results = (r for r in clues.timeline.all_of(_MISMATCHES) if r.source in stated.sources)
    under_code = clues.timeline.concept(_MISMATCHES).under_code
    read = (read_grade(p, under_code(p.code.coding).grade_units) for r in results for p in r.parts)
    grades = list(filter(None, read))
    fewest, most = extent(stated.values) if stated.values else (0, 0)
    return _StatedCount(
        has_mismatch=most > 0 or any(grade.mismatches for grade in grades),
        is_half_match=0 < fewest <= most <= len(LOCI) and all(g.allows_haplotype for g in grades),
        is_grade=bool(grades),
        sources=stated.sources,
    )


def _statement_against(
    clues: Clues, types: Values, recorded: Kinship, stated: Kinship
) -> str | None:
    """What the record states that does not fit a donor who is matched or unrelated."""
    if types == (_FULL,) and _stated_count(clues).has_mismatch:
        return "an HLA mismatch is stated"
    if {recorded.is_by_blood, stated.is_by_blood} == {True, False} or _are_apart(
        recorded.relation, stated.relation
    ):
        return "the stated relation is not this relative's"
    if _are_apart(recorded.sex, clues.stated(DONOR_SEX).values or stated.sex):
        return "the donor's stated sex is not this relative's"
    procedures = (event.resource for event in clues.timeline.anchor_events)
    names = (text for p in procedures if isinstance(p, Treatment) for text in p.code.wording())
    if any("haplo" in name.lower() for name in names):
        return "the transplant is described as haploidentical"
    return None


def _are_apart(one: Values, other: Values) -> bool:
    return bool(one and other) and set(one).isdisjoint(other)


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
    if match.is_matched and match.other_differences and not is_parent_or_child:
        apart = listed(match.other_differences)
        return _Conclusion((), f", and matches at HLA-A, B and DR, but differs at HLA-{apart}")
    if match.is_matched and not match.other_differences:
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

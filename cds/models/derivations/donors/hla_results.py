"""Finds the patient's and the donor's HLA typings in the chart, and compares them.

A patient's blood takes on the donor's type, so only their typings up to the day of their first
allogeneic transplant count.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from cds.chart.dates import When
from cds.chart.items import Result
from cds.chart.resources import Valued
from cds.chart.timeline import Timeline, Window
from cds.chart.values.measurements import as_recorded, stated_answers
from cds.core.markdown import listed
from cds.models.derivations.derivation import Clues
from cds.models.derivations.donors.hla_comparison import LocusMatch, compare, other_differences
from cds.models.derivations.donors.hla_notation import (
    LOCI,
    LONGEST_TYPING,
    Genotype,
    NotATyping,
    OtherAlleles,
    Typing,
    other_alleles,
    parse_typing,
)
from cds.models.findings import UnusableResult, latest

_ANY_GENE = "hla-genotype"
"""Its code is used for the genotype of any gene, and a component names the gene."""
_GENES = "hla-gene"
_LOCUS_OF = {
    "hla-a": "A", "hla-b": "B", "hla-dr": "DR", "hla-c": "C", "hla-dq": "DQB1", "hla-dp": "DPB1",
    "hla-typing": None, _ANY_GENE: None,
}  # fmt: skip
_NAMES_HLA = re.compile(r"hla|^(?:c|d[pq][ab]1)\*", re.IGNORECASE)
_OF_DONOR = "donor-"
_DONOR_TYPINGS = [_OF_DONOR + name for name in _LOCUS_OF]
TYPINGS = [*_LOCUS_OF, *_DONOR_TYPINGS]
_GRAFTS = ("allogeneic-transplant", "untyped-transplant")
_MOST_RESULTS = 60


class HlaMatch(Struct, frozen=True):
    loci: Sequence[LocusMatch] = ()
    """A, B and DR. There are none unless some locus was typed for both people."""
    sources: Sequence[str] = ()
    when: When | None = None
    unusable: Sequence[UnusableResult] = ()
    other_differences: Sequence[str] = ()
    """The loci, such as C, that are not counted but show that the two are no full match."""

    @property
    def is_matched(self) -> bool:
        """At A, B and DR."""
        return bool(self.loci) and all(each.shares and each.is_matched for each in self.loci)

    def summary(self) -> str:
        """Such as `A and DR mismatched, B matched`."""
        by_state: dict[str, list[str]] = defaultdict(list)
        for locus in sorted(self.loci, key=lambda each: not each.is_mismatched):
            by_state[_state(locus)].append(locus.locus)
        return ", ".join(f"{listed(loci)} {state}" for state, loci in by_state.items())

    def alleles(self) -> str:
        own = "; ".join(filter(None, (locus.patient for locus in self.loci)))
        theirs = "; ".join(filter(None, (locus.donor for locus in self.loci)))
        return f"the patient has {own or 'no usable typing'}, and the donor {theirs or 'none'}"


def _state(match: LocusMatch) -> str:
    if match.is_mismatched or match.is_matched:
        return "mismatched" if match.is_mismatched else "matched"
    if match.is_disputed:
        return "with typings that contradict each other"
    if not (match.patient and match.donor):
        return "not typed in both"
    if all(len(way) == 1 for way in match.ways):
        by_antigen = any(True in way for way in match.ways[:2])
        return "mismatched in one direction" if by_antigen else "mismatched by allele only"
    return "different, but not fully typed" if match.differs else "not typed fully enough to tell"


class _Typed(NamedTuple):
    result: Result
    typing: Typing
    part: Valued
    others: OtherAlleles


class _Filed(NamedTuple):
    result: Result
    name: str
    """The patient's concept for this kind of result, whoever it is about."""


def hla_match(clues: Clues) -> HlaMatch:
    """Compares the patient with `timeline.donor`, and with typings that are coded as a donor's."""
    return clues.once(HlaMatch, partial(_match, clues.timeline))


def _match(timeline: Timeline) -> HlaMatch:
    own, theirs = _results(timeline)
    if not theirs:
        return HlaMatch()
    own_typed, own_unusable = _read(timeline, own, (-math.inf, _first_graft(timeline)))
    their_typed, their_unusable = _read(timeline, theirs, (timeline.episode_starts, math.inf))
    unusable = own_unusable + their_unusable
    reports = {locus: (_reports(own_typed, locus), _reports(their_typed, locus)) for locus in LOCI}
    if not any(map(all, reports.values())):
        return HlaMatch(unusable=unusable)
    used = [typed.result for typed in (*own_typed, *their_typed)]
    return HlaMatch(
        [compare(locus, *both) for locus, both in reports.items()],
        list(dict.fromkeys(result.source for result in used)),
        latest(timeline, used).when,
        unusable,
        other_differences(_others(own_typed), _others(their_typed)),
    )


def _others(typed: Sequence[_Typed]) -> OtherAlleles:
    return {allele for each in typed for allele in each.others}


def _first_graft(timeline: Timeline) -> int:
    """The day of the first transplant that may have been from a donor."""
    if timeline.episode_starts == -math.inf:
        return 0
    names = map(timeline.chart.terminology.built_in, _GRAFTS)
    dates = (event.when for name in names for event in timeline.happened(name))
    return min([0, *(timeline.days(when)[0] for when in dates if when)])


def is_typed(timeline: Timeline) -> bool:
    """Whether `timeline.donor` has a usable typing that is known to be theirs."""
    theirs = [filed for filed in _results(timeline)[1] if filed.result.person]
    return bool(_read(timeline, theirs, (timeline.episode_starts, math.inf))[0])


def is_typed_as_donor(timeline: Timeline) -> bool:
    """Whether `timeline.donor` has a usable typing that is theirs, under a donor's own code."""
    theirs = [filed for filed in _results(timeline)[1] if filed.result.person]
    as_donor = [filed for filed in theirs if _has_donors_code(timeline, filed.result)]
    return bool(_read(timeline, as_donor, (timeline.episode_starts, math.inf))[0])


def _has_donors_code(timeline: Timeline, result: Result) -> bool:
    terminology = timeline.chart.terminology
    coded_as = terminology.tables["result"].find(result.resource.code.coding)
    return any(terminology.built_in(name) in coded_as for name in _DONOR_TYPINGS)


def _results(timeline: Timeline) -> tuple[list[_Filed], list[_Filed]]:
    """The patient's and the donor's, or none at all if the donor has none to compare.

    A donor's panel is theirs, however its parts are coded.
    """
    terminology = timeline.chart.terminology
    own, theirs = [], []
    for name, of_donor in zip(_LOCUS_OF, _DONOR_TYPINGS, strict=True):
        theirs += [_Filed(r, name) for r in timeline.all_of(terminology.built_in(of_donor))]
    if not theirs:
        return [], []
    for name in _LOCUS_OF:
        for result in timeline.all_of(terminology.built_in(name)):
            if not _has_donors_code(timeline, result):
                own.append(_Filed(result, name))
            elif result.part is not result.resource:
                theirs.append(_Filed(result, name))
    return own, theirs


def _read(
    timeline: Timeline, results: Sequence[_Filed], window: Window
) -> tuple[list[_Typed], list[UnusableResult]]:
    typed, unusable = [], []
    parts = [(r, *each) for r, name in results for each in _parts(timeline, r, name)]
    is_too_much = (
        len(parts) > _MOST_RESULTS or sum(len(_text(p)) for _, p, _ in parts) > LONGEST_TYPING
    )
    for result, part, locus in sorted(parts, key=lambda each: each[0].source):
        is_inside = timeline.falls_in(result, window)
        if is_inside is False:
            continue
        try:
            if is_too_much:
                raise NotATyping("there is too much typing on record to compare")
            if is_inside is None:
                raise NotATyping("its date does not show that it is from the right time")
            if len(result.parts) > 1:
                raise NotATyping("its versions disagree")
            typing, others = parse_typing(_text(part), locus), other_alleles(_text(part), locus)
            if typing or others:
                typed.append(_Typed(result, typing, part, others))
        except NotATyping as why:
            unusable.append(UnusableResult(result, str(why)))
    return typed, unusable


def _parts(timeline: Timeline, result: Result, name: str) -> Iterator[tuple[Valued, str | None]]:
    """Each part in which a result gives alleles, and the locus that its code or gene names."""
    terminology = timeline.chart.terminology
    components = result.resource.component if result.part is result.resource else ()
    locus, text = _LOCUS_OF[name], _text(result.part)
    if name == _ANY_GENE:
        genes = timeline.concept(terminology.built_in(_GENES))
        named = {gene for part in components for gene in stated_answers(genes, part)}
        locus = named.pop().upper() if len(named) == 1 else None
        if locus is None and not _NAMES_HLA.search(text):
            return
    if text:
        yield result.part, locus
        return
    for part in components:
        is_filed = terminology.donor_table.find(part.code.coding)
        if not is_filed and "*" in _text(part):
            yield part, locus


def _text(part: Valued) -> str:
    """A coded allele or GL string is in the code itself, which says more than its display."""
    codings = part.value_codeable_concept.coding if part.value_codeable_concept else ()
    return next((c.code for c in codings if c.code and "*" in c.code), None) or as_recorded(part)


def _reports(typed: Sequence[_Typed], locus: str) -> list[list[Genotype]]:
    """Two results from one moment, with the same lone allele, are the locus's two copies."""
    reports: list[list[Genotype]] = []
    lone: dict[tuple[When | None, Genotype], set[int]] = defaultdict(set)
    for result, typing, part, _ in typed:
        genotypes = typing.get(locus, [])
        if len(genotypes) == 1 and not genotypes[0][1]:
            lone[result.when, genotypes[0]].add(id(part))  # A result may have two of the codes.
        elif genotypes:
            reports.append(genotypes)
    for (_, (copy, unreported)), alike in lone.items():
        reports.append([(copy, copy if len(alike) == 2 else unreported)])
    return reports

"""Compares a patient's HLA typings with a donor's, one locus at a time.

There are four *ways* to count a mismatch: in either direction, and by antigen or by allele. In the
graft-versus-host direction, the patient has something that the donor lacks; host-versus-graft is
the reverse. Each way gives every answer that the typings allow, so a vague typing gives both.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, product
from typing import NamedTuple, TypeAlias

from cds.models.derivations.donors.hla_notation import (
    FAMILIES,
    MOST_GENOTYPES,
    Allele,
    Copy,
    Genotype,
    OtherAlleles,
)


class _Protein(NamedTuple):
    """One definite allele. A negative `number` stands for one that no typing names."""

    family: int
    number: int
    is_null: bool = False


_Options: TypeAlias = frozenset[_Protein]
_Pair: TypeAlias = tuple[_Options, _Options]
Reports: TypeAlias = Sequence[Sequence[Genotype]]
"""One person's typings of a locus. Each is the list of the genotypes that it allows."""


class LocusMatch(NamedTuple):
    locus: str
    ways: tuple[frozenset[bool], ...]
    """Whether it may be mismatched: by antigen in each direction, and then by allele in each."""
    shares: bool | None
    """Whether the two have an allele in common, as far as they were typed. None if unknown."""
    patient: str
    """The patient's alleles, such as `A*02:01, 24:02`. It is empty if they are unknown."""
    donor: str
    is_disputed: bool
    """Whether one person's typings contradict each other, so that none of them was used."""

    @property
    def differs(self) -> bool:
        """Whether the two certainly have different genotypes."""
        return frozenset([True]) in self.ways

    @property
    def is_matched(self) -> bool:
        return not any(True in way for way in self.ways)

    @property
    def is_mismatched(self) -> bool:
        return not any(False in way for way in self.ways)


def mismatch_counts(matches: Sequence[LocusMatch]) -> set[int]:
    """Every number of mismatched loci that any one way of counting allows."""
    by_way = zip(*(match.ways for match in matches), strict=True)
    return {sum(answers) for loci in by_way for answers in product(*loci)}


def other_differences(patient: OtherAlleles, donor: OtherAlleles) -> list[str]:
    """The loci, typed in both, at which one person has an allele that the other's typing lacks.

    This only ever withholds a full match, so a vague typing may count as a difference.
    """

    def lacked(holder: OtherAlleles, other: OtherAlleles) -> set[str]:
        families = {(locus, allele.family) for locus, allele in other}
        return {
            locus
            for locus, allele in holder
            if (locus, allele.family) not in families
            or (allele.protein and other.isdisjoint(_names_for(locus, allele)))
        }

    in_both = {locus for locus, _ in patient} & {locus for locus, _ in donor}
    return sorted(in_both & (lacked(patient, donor) | lacked(donor, patient)))


def _names_for(locus: str, allele: Allele) -> OtherAlleles:
    return {(locus, allele), (locus, Allele(allele.family))}


def compare(locus: str, patient: Reports, donor: Reports) -> LocusMatch:
    copies = chain.from_iterable(chain(*patient, *donor))
    pool = _Pool(locus, set().union(*copies))
    own, theirs = pool.agreed(patient), pool.agreed(donor)
    unknown = [(pool.everything, pool.everything)]
    pairs = list(product(own or unknown, theirs or unknown))
    by_antigen = [(_as_antigens(one), _as_antigens(other)) for one, other in pairs]
    ways = tuple(
        frozenset(answer for both in level for answer in _lacks(*both[::direction]))
        for level in (by_antigen, pairs)
        for direction in (1, -1)
    )
    return LocusMatch(
        locus,
        ways,
        _shares(pairs, pool.everything),
        pool.text(own) if patient else "",
        pool.text(theirs) if donor else "",
        is_disputed=not (own and theirs),
    )


class _Pool:
    """The definite alleles that are enough to tell apart all that these typings could mean.

    They are those that any typing names, and two more for each antigen, to be alike or to differ.
    """

    def __init__(self, locus: str, alleles: set[Allele]) -> None:
        self._locus = locus
        self._named: dict[int, set[int]] = {family: set() for family in FAMILIES[locus]}
        self._splits: dict[int, set[int]] = {family: {0} for family in FAMILIES[locus]}
        self._outside_groups: dict[int, set[int]] = {family: set() for family in FAMILIES[locus]}
        for allele in alleles:
            self._splits[allele.family].add(allele.split or 0)
            if allele.protein is not None:
                self._named[allele.family].add(allele.protein)
                if not allele.is_group:
                    self._outside_groups[allele.family].add(allele.protein)
        self._meanings = {allele: self._meaning(allele) for allele in alleles}
        whole_families = (self._meaning(Allele(family)) for family in FAMILIES[locus])
        self.everything = _any_of([*whole_families, *self._meanings.values()])

    def _meaning(self, allele: Allele) -> _Options:
        family = allele.family
        if allele.protein is None:
            splits = [allele.split] if allele.split else self._splits[family]
            numbers = self._named[family] | {-2 * split - n for split in splits for n in (1, 2)}
        elif allele.is_group:
            # Without the table of groups, any other protein of the family may be in this one.
            numbers = {allele.protein} | self._outside_groups[family]
        else:
            numbers = {allele.protein}
        return frozenset(_Protein(family, number, allele.is_null) for number in numbers)

    def _options(self, copy: Copy) -> _Options:
        return _any_of(self._meanings[allele] for allele in copy) if copy else self.everything

    def agreed(self, reports: Reports) -> list[_Pair]:
        """The genotypes that fit all of a person's typings. There are none if those conflict.

        So a later typing sharpens an earlier one, and two lone alleles that differ make a pair.
        """
        agreed = [(self.everything, self.everything)]
        for report in reports:
            reported = [(self._options(first), self._options(second)) for first, second in report]
            common = (
                (first & one, second & other)
                for (first, second), pair in product(agreed, reported)
                for one, other in (pair, pair[::-1])
            )
            agreed = list({frozenset(pair): pair for pair in common if all(pair)}.values())
            if len(agreed) > MOST_GENOTYPES:
                firsts, seconds = zip(*agreed, strict=True)
                agreed = [(_any_of(firsts), _any_of(seconds))]
        return agreed

    def text(self, pairs: Sequence[_Pair]) -> str:
        if not pairs:
            return ""
        gene = "DRB1" if self._locus == "DR" else self._locus
        written = {
            ", ".join(sorted("?" if each == self.everything else _name(each) for each in pair))
            for pair in pairs
        }
        return f"{gene}*{' or '.join(sorted(written))}"


def _any_of(options: Iterable[_Options]) -> _Options:
    return frozenset().union(*options)


def _name(options: _Options) -> str:
    """Such as `02:01`, or only `02` if the protein is open."""
    if len(options) == 1 and (only := min(options)).number >= 0:
        return f"{only.family:02}:{only.number:02}{'N' if only.is_null else ''}"
    return "/".join(sorted({f"{option.family:02}" for option in options}))


def _as_antigens(pair: _Pair) -> _Pair:
    first, second = (frozenset(p._replace(number=0) for p in options) for options in pair)
    return first, second


def _lacks(holder: _Pair, other: _Pair) -> set[bool]:
    """Whether `holder` has an expressed allele that `other` lacks: each answer that can be true."""
    answers = set()
    certain = _any_of(options for options in other if len(options) == 1)
    if any(not protein.is_null for options in holder for protein in options - certain):
        answers.add(True)
    first, second = holder
    is_silent = [any(protein.is_null for protein in options) for options in holder]
    for one, another in (other, other[::-1]):
        each_has_its_own = (is_silent[0] or first & one) and (is_silent[1] or second & another)
        if each_has_its_own or first & second & one:
            answers.add(False)
    return answers


def _shares(pairs: Sequence[tuple[_Pair, _Pair]], unreported: _Options) -> bool | None:
    answers: set[bool | None] = set()
    for own, theirs in pairs:
        if any(a & b for a, b in product(own, theirs) if unreported not in (a, b)):
            answers.add(True)
        else:
            answers.add(None if unreported in (*own, *theirs) else False)
    return answers.pop() if len(answers) == 1 else None

"""Parses an HLA typing as laboratories write it: alleles, serology or a GL string.

A person has two *copies* of each locus, and a *genotype* is that pair. A typing may leave a copy
open between several alleles, and a locus open between several genotypes. For example,
`A*02:01/02:05+A*24:02` is one genotype, whose first copy is either of two alleles.

Only A, B and DRB1 have genotypes here. Of other loci, only the alleles' names are kept. A text with
any word that does not belong in a typing is refused whole, since "B27 negative" and "antibodies to
A2" name antigens that the person does not have.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

LOCI = ("A", "B", "DR")
LONGEST_TYPING = 20_000
MOST_GENOTYPES = 8
_MOST_ALLELES_IN_A_COPY = 32


class Allele(NamedTuple):
    family: int
    """The first field of its name: 2 for A*02:01, and for the antigen A2."""
    protein: int | None = None
    """The second field, if it was typed that far."""
    split: int | None = None
    """The antigen, where a family has several: B60 and B61 are both B*40."""
    is_null: bool = False
    """Whether it is not expressed, and so cannot be a mismatch."""
    is_group: bool = False
    """Whether it names a G or P group, which has other proteins in it too."""


Copy: TypeAlias = frozenset[Allele]
"""The alleles that one copy may be. It is empty if the copy was not reported."""
Genotype: TypeAlias = tuple[Copy, Copy]
Typing: TypeAlias = dict[str, list[Genotype]]
"""For each locus that was typed, the genotypes that it may have."""

OtherAlleles: TypeAlias = set[tuple[str, Allele]]
"""The alleles of loci other than A, B and DR, each with its locus."""

UNREPORTED: Copy = frozenset()


class NotATyping(Exception):
    """The message says why, without any of the text."""


FAMILIES = {
    "A": {1, 2, 3, 11, 23, 24, 25, 26, 29, 30, 31, 32, 33, 34, 36, 43, 66, 68, 69, 74, 80},
    "B": {7, 8, 13, 14, 15, 18, 27, 35, *range(37, 43), *range(44, 60), 67, 73, 78, 81, 82, 83},
    "DR": {1, 3, 4, *range(7, 17)},
}
# The families that each broad antigen covers.
_BROAD: dict[str, dict[int, tuple[int, ...]]] = {
    "A": {9: (23, 24), 10: (25, 26, 34, 66), 19: (29, 30, 31, 32, 33, 74), 28: (68, 69)},
    "B": {
        5: (51, 52), 12: (44, 45), 16: (38, 39), 17: (57, 58), 21: (49, 50), 22: (54, 55, 56),
        70: (15,),
    },
    "DR": {2: (15, 16), 5: (11, 12), 6: (13, 14)},
}  # fmt: skip
# The family of each antigen that is numbered differently from its alleles.
_SPLITS: dict[str, dict[int, int]] = {
    "A": {},
    "B": {60: 40, 61: 40, 64: 14, 65: 14} | dict.fromkeys((62, 63, 71, 72, 75, 76, 77), 15),
    "DR": {17: 3, 18: 3},
}
# Names without colons had room for 99 proteins, so A*02:101 was A*9201.
_OVERFLOW = {("A", 92): 2, ("B", 95): 15}
_LOCUS_NAMES = {"A": "A", "AW": "A", "B": "B", "BW": "B", "DR": "DR", "DRW": "DR", "DRB1": "DR"}
# These look like antigens of a counted locus, but are epitopes or the products of DRB3, 4 and 5.
_NOT_COUNTED = {("BW", "4"), ("BW", "6")} | {
    (name, number) for name in ("DR", "DRW") for number in ("51", "52", "53")
}
_OTHER_LOCUS = "other"
_GENE_OF = {"CW": "C", "DQ": "DQB1", "DQW": "DQB1", "DP": "DPB1", "DPW": "DPB1"}
_FILLER = frozenset(
    """HLA AND LOCUS ALLELE ALLELES ANTIGEN ANTIGENS TYPE TYPING TYPED GENOTYPE PHENOTYPE RESULT
    CLASS I II HIGH LOW INTERMEDIATE RES RESOLUTION BY SEROLOGY SEROLOGIC SEROLOGICAL MOLECULAR DNA
    PCR NGS SBT SSO SSOP SSP HETEROZYGOUS BLANK X XX""".split()  # noqa: SIM905
)
_TOKEN = re.compile(
    r"""
    (?P<heading> (?:CLASS|ALLELE|ANTIGEN)\ ?[12](?!\d) | [12][:=](?=\s) )
    | (?P<twice> HOMOZYGOUS | [X\u00d7]\ ?2(?!\d) )
    | (?P<locus> (?: DRB[1-9] | D[PQ][AB]1 | (?:A|B|C|DR|DQ|DP)W? ) (?![A-Z]) )
    | (?P<number> (?P<star>\*\ ?)? (?P<digits>\d+) (?P<fields>(?::\d+){0,3})
                  (?P<letters>:[A-Z]{2,6}(?![A-Z*\d])|[A-Z]*) (?P<broken>:|\.\d)? )
    | (?P<word> [^\W\d_]+ )
    | (?P<mark> [^\s\x00,;:.+~&=*\u2013\u2014-] )
    """,
    re.VERBOSE,
)
_UNREADABLE = "it is not written as an HLA typing"


def parse_typing(text: str, locus: str | None = None) -> Typing:
    """`locus` is the one that the test was for, which a bare `02:01` is then taken to be of."""
    if len(text) > LONGEST_TYPING:
        raise NotATyping(f"it is longer than {LONGEST_TYPING:,} characters")
    text = text.upper()
    if text.startswith("HLA#"):  # A GL string code starts with a version: `hla#3.53.0#`.
        text = text.rpartition("#")[2]
    typing: Typing = {}
    for block in text.split("^"):
        for name, genotypes in _alternatives(block, locus).items():
            if name in typing:
                raise NotATyping("it gives a locus twice")
            typing[name] = genotypes
    return typing


def other_alleles(text: str, locus: str | None = None) -> OtherAlleles:
    """For a text that `parse_typing` accepts."""
    found = set()
    for token in _TOKEN.finditer(text.upper().rpartition("#")[2]):
        if label := token["locus"]:
            locus = _LOCUS_NAMES.get(label) or _GENE_OF.get(label, label)
        elif token["number"] and locus and locus not in LOCI:
            digits, fields = token["digits"][:8], token["fields"].split(":")[1:]
            if not fields and len(digits) >= 4:
                digits, fields = digits[:2], [digits[2:4]]
            found.add((locus, Allele(int(digits), int(fields[0][:4]) if fields else None)))
    return found


def _alternatives(block: str, locus: str | None) -> Typing:
    """The genotypes between `|` signs."""
    found: dict[str, list[Genotype]] = defaultdict(list)
    for alternative in block.split("|"):
        reader = _CopyReader(locus, is_serology="*" not in alternative and ":" not in alternative)
        for token in _TOKEN.finditer(alternative):
            reader.take(token)
        for name, genotype in reader.genotypes():
            found[name].append(genotype)
        locus = reader.locus
    return {name: _shortened(list(dict.fromkeys(found[name]))) for name in found}


def _shortened(genotypes: list[Genotype]) -> list[Genotype]:
    """Long lists give way to something vaguer that includes them, which keeps comparing quick."""

    def either(copies: Sequence[Copy]) -> Copy:
        alleles = UNREPORTED.union(*copies) if all(copies) else UNREPORTED
        if len(alleles) <= _MOST_ALLELES_IN_A_COPY:
            return alleles
        return frozenset(Allele(allele.family, is_null=allele.is_null) for allele in alleles)

    if len(genotypes) <= MOST_GENOTYPES:
        return [(either([first]), either([second])) for first, second in genotypes]
    firsts, seconds = zip(*genotypes, strict=True)
    return [(either(firsts), either(seconds))]


class _CopyReader:
    """Gathers each locus's copies from a run of tokens. A locus holds until another is named."""

    def __init__(self, locus: str | None, *, is_serology: bool) -> None:
        self.locus = locus
        self._is_serology = is_serology
        self._label = locus or ""
        """The locus as it was last written, such as `BW`."""
        self._copies: dict[str, list[set[Allele]]] = defaultdict(list)
        self._joiner = ""
        """The `/` or `OR` that makes the next allele an alternative to the last."""
        self._is_bare = True
        """Whether the next number has no locus written before it."""
        self._aside_from: tuple[str | None, str] | None = None
        """Inside brackets that follow an allele, the locus and label to go back to."""
        self._last: Allele | None = None

    def genotypes(self) -> Iterator[tuple[str, Genotype]]:
        for locus, copies in self._copies.items():
            if len(copies) > 2:
                raise NotATyping("it gives more than two alleles for a locus")
            first, second, *_ = (*map(frozenset, copies), UNREPORTED)
            yield locus, (first, second)

    def take(self, token: re.Match[str]) -> None:
        if label := token["locus"]:
            self.locus, self._label = _LOCUS_NAMES.get(label, _OTHER_LOCUS), label
            self._is_bare = False
        elif token["number"]:
            self._take_number(token)
            self._joiner, self._is_bare = "", True
        elif token["twice"]:
            if len(copies := self._copies.get(self.locus or "", [])) == 1:
                copies.append(set(copies[0]))
        elif not token["heading"]:
            self._take_sign(token[0])

    def _take_sign(self, sign: str) -> None:
        if sign in ("/", "OR"):
            self._joiner = sign
        elif sign in ("(", "["):
            # Brackets after an allele give it another name, as in `A24(9)` and `B*15:01 (B62)`.
            self._aside_from = (self.locus, self._label) if self._is_bare and self._last else None
        elif sign in (")", "]"):
            self.locus, self._label = self._aside_from or (self.locus, self._label)
            self._aside_from = None
        elif sign not in _FILLER:
            raise NotATyping(_UNREADABLE)

    def _take_number(self, token: re.Match[str]) -> None:
        locus = self.locus
        if locus is None:
            raise NotATyping("it does not say which locus it is of")
        is_counted = locus in LOCI and (self._label, token["number"]) not in _NOT_COUNTED
        if self._aside_from or not is_counted:
            return
        copies = self._copies[locus]
        is_joined = bool(self._joiner and copies)
        last = self._last if is_joined and self._is_bare else None
        is_molecular = bool(token["star"] or token["fields"])
        alleles = _alleles(locus, token, last, is_antigen=not (is_molecular or self._is_bare))
        if is_joined and not self._parts_copies(locus, alleles[0]):
            copies[-1].update(alleles)
        else:
            copies.append(set(alleles))
        self._last = alleles[0]

    def _parts_copies(self, locus: str, allele: Allele) -> bool:
        """`A2/A24` is two antigens, but `A23/24` may be one of a broad antigen's two splits."""
        assert self._last
        if self._joiner != "/" or not self._is_serology or allele.protein is not None:
            return False
        families = {self._last.family, allele.family}
        return len(families) == 2 and not any(map(families.issubset, _BROAD[locus].values()))


def _alleles(
    locus: str, token: re.Match[str], last: Allele | None, *, is_antigen: bool
) -> list[Allele]:
    """`last` is the allele that this is an alternative to, if it may be written short."""
    digits, fields = token["digits"], token["fields"].split(":")[1:]
    if token["broken"] or len(digits) > 8 or any(len(field) > 4 for field in fields):
        raise NotATyping(_UNREADABLE)
    if fields:
        named = [Allele(int(digits), int(fields[0]))]
    else:
        named = _one_field(locus, digits, None if token["star"] else last, is_antigen=is_antigen)
    if any(allele.family not in FAMILIES[locus] for allele in named):
        raise NotATyping(f"it names an antigen that HLA-{locus} does not have")
    return [variant for allele in named for variant in _with_suffix(allele, token["letters"])]


def _one_field(locus: str, digits: str, last: Allele | None, *, is_antigen: bool) -> list[Allele]:
    if last and last.protein is not None and len(digits) <= 3:
        return [Allele(last.family, int(digits))]  # `A*02:01/05` ends with A*02:05.
    if len(digits) <= 2:
        return _antigen(locus, int(digits))
    if len(digits) == 3 or is_antigen:
        return [Allele(int(digits[:-2]))]  # A variant of an antigen, such as DR103 or A2403.
    return [_without_colons(locus, int(digits[:2]), int(digits[2:4]))]


def _antigen(locus: str, number: int) -> list[Allele]:
    if family := _SPLITS[locus].get(number):
        return [Allele(family, split=number)]
    return [Allele(family) for family in _BROAD[locus].get(number, (number,))]


def _without_colons(locus: str, family: int, protein: int) -> Allele:
    if full := _OVERFLOW.get((locus, family)):
        return Allele(full, 100 + protein)
    return Allele(family, protein)


def _with_suffix(allele: Allele, letters: str) -> list[Allele]:
    if letters == "N":
        return [allele._replace(is_null=True)]
    if letters in ("L", "S", "C", "A", "Q"):  # Its expression is low, abnormal or in doubt.
        return [allele, allele._replace(is_null=True)]
    if letters in ("G", "P"):
        return [allele._replace(is_group=True)]
    # `02:XX` and a multiple allele code, such as `02:ABCD`, say no more than the family here.
    if letters and (allele.protein is not None or not 2 <= len(letters.lstrip(":")) <= 6):
        raise NotATyping(_UNREADABLE)
    return [allele]

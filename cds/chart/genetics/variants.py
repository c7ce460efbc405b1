"""What a molecular result says: whether something was found, and which variants it names.

The result may be a plain one, whose code names the gene and whose value is an answer or a text
such as "p.R320* (46%)". Or it may be a variant Observation, which has all that in its components.
"""

import math
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

from cds.chart.genetics.genetic_terms import GENE, VARIANT
from cds.chart.items import Result
from cds.chart.resources import Valued
from cds.chart.values.measurements import amount_in, as_recorded, flagged, stated_answers
from cds.terminology.index import Terminology, plain_words

_DESCRIPTION, _FRACTION = "variant-description", "variant-fraction"
_SIGNIFICANCE, _ALLELES = "variant-significance", "variant-alleles"
_POLYMORPHISM = "variant-polymorphism"
LONGEST_RESULT = 10_000

Answer: TypeAlias = Literal["yes", "no", "harmless", "unclear"]
"""`harmless` is a variant that is benign, or of uncertain significance."""

_AMINO_ACID = r"(?:[ACDEFGHIKLMNPQRSTVWYX]|[A-Z][a-z]{2})"
_PROTEIN = re.compile(
    rf"\bp\.\(?[A-Za-z*]{{1,3}}\d[\w*]{{0,80}}"
    rf"|(?<![\w.>-]){_AMINO_ACID}\d{{1,4}}(?:_\w|\*|fs|del|dup|ins|{_AMINO_ACID}(?:\b|fs))[\w*]{{0,80}}"
)
_DNA = re.compile(r"\bc\.[*-]?\d[\w>+-]{0,200}")
_CHANGE = re.compile(f"{_DNA.pattern}|{_PROTEIN.pattern}")
_POSITIONS = re.compile(r"(\d{1,6})(?:[+-]\d+)?(?:_[A-Za-z]{0,3}(\d{1,6}))?")
# Laboratories place one insertion or deletion at different points of a repeated sequence.
_CODONS_OF_DOUBT = 5
# The words and codes that a report puts beside one change, and that cannot name another.
_BESIDE_A_CHANGE = re.compile(
    r"(?:rs|la)?\d+|n[mp]|hgnc|[cp]|positive|detected|identified|present|found|variant|mutation"
    r"|gene|exon|missense|germline|h(?:etero|omo)zygous|[vm]?af|allele|frequency|fraction|for|in"
)
_NEXT_VARIANT = re.compile(r"\||(?<=\))[,;\n] ?(?=[A-Z][A-Z0-9]{2,7} |[cp]\.)")
_HARMLESS = re.compile(
    r"(?i)\b(?:vo?us|(?:uncertain|unknown|unclear|undetermined) (?:clinical )?significance|benign"
    r"|polymorphism|tier (?:iii|iv|3|4)|(?:not|non)[ -]?pathogenic|synonymous)\b"
)
_HARMFUL = re.compile(
    r"(?i)(?<!no )(?<!not )(?<!non-)\b(?:pathogenic|oncogenic|tier (?:ii?|1|2))\b"
)
_UNSURE = re.compile(
    r"(?i)\b(?:pending|equivocal|indeterminate|inconclusive|possibl[ey]|suspected|cannot|fail\w*"
    r"|insufficient|invalid|cancel\w*|previous\w*|prior|history|not (?:done|tested|performed))\b"
)
_NOT_FOUND = re.compile(
    r"(?i)\b(?:not (?:detected|identified|found|present|seen|mutated)|negative|absent|undetect\w+"
    r"|wild[ -]?type(?! ratio| allele)|unmutated|^wt$|(?:no|none|without)\b[^.;,]{0,60}?"
    r"(?:mutations?|variants?|vus|detected|identified|evidence|found|fusion|rearrangement))\b"
)
_FOUND = re.compile(r"(?i)\b(?:positive|detected|identified|present|mutated|mutant|found)\b")
_NOTHING_MORE = re.compile(r"(?i)\bno (?:other|additional|further)\b[^.;]{0,200}")
_KIND_OF_CHANGE = re.compile(
    r"(?i)\b(?:type [abd]|frameshift|nonsense|missense|splic\w+|insertion|deletion|[vm]af)\b"
)
_TWO_ALLELES = re.compile(
    r"(?i)(?<!not )(?<!non-)\b(?:bi|bi-?allelic|double|homozygous|compound heterozygous"
    r"|(?:two|(?<!exon )2) (?:\w{1,12} )?(?:mutations|variants))\b"
)
_ONE_ALLELE = re.compile(
    r"(?i)\b(?:mono|mono-?allelic|single|(?:not |non-)bi-?allelic"
    r"|one (?:\w{1,12} )?(?:mutation|variant))\b"
)
_CLAUSE_END = re.compile(r"[;,(\n]|\. |\b(?:but|and)\b")
_FUSION = re.compile(
    r"(?i:fusion|rearrange|translocation)|::|\b[A-Z][A-Z0-9]{2,7}[-/](?!ITD|TKD|PTD)[A-Z][A-Z0-9]{2,7}\b"
)
_DUPLICATION = re.compile(r"(?i:\b[ip]td\b|tandem|duplication)|\d(?:dup|ins)")
_POINT_CHANGE = re.compile(r"(?i)\btkd\b|kinase domain")
_NUMBER = r"(\d{0,3}[.,]?\d{1,12})(?![\d.,]?\d| ?[-~/:] ?\d)"
_RATIO = re.compile(rf"(?i)\b(?:ratio|ar)\b(?: of| is|[ :=]){{0,4}}{_NUMBER}(?! ?%)")
_PERCENT = re.compile(
    rf"(?i)(?:\b(?:[vm]af|af|fraction|frequency)\b(?: of|[ :=]){{0,4}}|[;(] ?){_NUMBER} ?%"
)


class Variant(NamedTuple):
    answer: Answer
    text: str = ""
    """All that the result says of it in words."""
    alleles: int | None = None
    """1 or 2, if the result says that it is on one allele or on both."""
    ratio: float | None = None
    """Mutant over wild type, as the result states it or as its allele fraction implies."""

    @property
    def changes(self) -> frozenset[str]:
        """The changes that it names, such as `p.R320*`. One that is spelt both ways counts once."""
        spellings = (frozenset(form.findall(self.text)) for form in (_PROTEIN, _DNA))
        return max(spellings, key=len)

    @property
    def codons(self) -> list[tuple[int, int]]:
        """The first and last codon of each change, in each spelling. `c.68dup` is in codon 23."""
        return list(map(_codons, _CHANGE.findall(self.text)))

    @property
    def is_fusion(self) -> bool:
        return bool(_FUSION.search(self.text)) and not self.changes

    @property
    def is_duplication(self) -> bool | None:
        """Whether it is a tandem duplication. None if the result does not say what it is."""
        is_other = bool(_POINT_CHANGE.search(self.text))
        if _DUPLICATION.search(self.text):
            return None if is_other and self.answer != "no" else True
        return False if is_other or self.changes else None


def _codons(change: str) -> tuple[int, int]:
    match = _POSITIONS.search(change)
    assert match  # Every spelling of a change has a position.
    size = 3 if change.startswith("c.") else 1
    first, last = sorted(math.ceil(int(n) / size) for n in (match[1], match[2] or match[1]))
    return first, last


def are_apart(codons: Sequence[tuple[int, int]]) -> bool:
    """Whether two of the changes are too far apart to be one that is written in two ways."""
    return bool(codons) and (
        max(first for first, _ in codons) - min(last for _, last in codons) > _CODONS_OF_DOUBT
    )


def without_polymorphisms(terminology: Terminology, symbol: str, variant: Variant) -> Variant:
    """The variant without its gene's benign polymorphisms. If that leaves nothing, it is harmless.

    It is unclear if the rest of the text may be about another change, or may dispute the list.
    """
    concept = terminology.concepts[terminology.built_in(_POLYMORPHISM)]

    def is_listed(change: str) -> bool:
        genes = concept.answer_words.get(plain_words(change.removeprefix("p.")), ())
        return any(concept.answers[gene].upper() == symbol for gene in genes)

    benign = list(filter(is_listed, _CHANGE.findall(variant.text)))
    if variant.answer != "yes" or not benign:
        return variant
    rest = Variant("yes", _CHANGE.sub(lambda m: "" if m[0] in benign else m[0], variant.text))
    if rest.changes:
        # A zygosity or a fraction may be the polymorphism's, so neither is kept.
        places = set(map(_codons, benign))
        is_another = any(all(are_apart([each, p]) for p in places) for each in rest.codons)
        return rest if is_another else Variant("unclear")
    words = set(plain_words(rest.text).split()) - {symbol.lower()}
    is_alone = all(map(_BESIDE_A_CHANGE.fullmatch, words))
    return Variant("harmless", variant.text) if is_alone else Variant("unclear")


def plain_variants(terminology: Terminology, name: str, part: Valued) -> list[Variant]:
    """What a result of the yes-no concept `name` says. Empty if it has no value."""
    concept = terminology.concepts[name]
    text = _text_of(part)
    if len(answers := stated_answers(concept, part)) == 1:
        answer: Answer = "yes" if answers == ("yes",) else "no"
        return [_described(answer, text)]
    if len(text) > LONGEST_RESULT:
        return [Variant("unclear")]
    texts = _NEXT_VARIANT.split(_without_point_changes(_NOTHING_MORE.sub("", text) or text))
    found = [_described(_answer_in(each), each) for each in texts if each]
    flags = flagged(concept, part)
    if len(found) == 1 and len(flags) == 1 and not _UNSURE.search(text):
        flag: Answer = "yes" if flags == ("yes",) else "no"
        if found[0].answer == "unclear":
            return [_described(flag, text)]
    return found


def _without_point_changes(text: str) -> str:
    """One result may report two tests, as in "ITD detected; TKD not detected"."""
    clauses = re.split(r"[;\n]|[.,] ", text)
    kept = [each for each in clauses if _DUPLICATION.search(each) or not _POINT_CHANGE.search(each)]
    if len(kept) == len(clauses) or not any(map(_DUPLICATION.search, kept)):
        return text
    # What follows the other test's name, such as a fraction, is that test's.
    start = next(at for at, each in enumerate(clauses) if _DUPLICATION.search(each))
    return "; ".join(takewhile(set(kept).__contains__, clauses[start:])) or text


def _text_of(part: Valued) -> str:
    coded = part.value_codeable_concept
    return (
        "; ".join(dict.fromkeys(coded.wording()))
        if coded and coded.wording()
        else as_recorded(part)
    )


def _answer_in(text: str) -> Answer:
    """A text that says two things, such as a mutation beside a harmless variant, is unclear."""
    if _UNSURE.search(text):
        return "unclear"
    asserted = "; ".join(each for each in _CLAUSE_END.split(text) if not _NOT_FOUND.search(each))
    variant = Variant("unclear", text)
    if _HARMLESS.search(asserted):
        has_another = len(variant.changes) > 1 or "also" in asserted.lower()
        return "unclear" if has_another or _HARMFUL.search(asserted) else "harmless"
    if _NOT_FOUND.search(text):
        return "unclear" if _FOUND.search(asserted) or variant.changes else "no"
    signs = (_FOUND, _HARMFUL, _KIND_OF_CHANGE, _TWO_ALLELES, _ONE_ALLELE, _RATIO)
    is_named = variant.changes or variant.is_fusion
    return "yes" if is_named or any(words.search(text) for words in signs) else "unclear"


def _described(answer: Answer, text: str) -> Variant:
    text = text[:LONGEST_RESULT]
    two, one = _TWO_ALLELES.search(text), _ONE_ALLELE.search(text)
    alleles = None if answer != "yes" or bool(two) == bool(one) else 2 if two else 1
    ratios = [float(n.replace(",", ".")) for n in _RATIO.findall(text)]
    if not ratios:
        ratios = [_as_ratio(float(n.replace(",", ".")) / 100) for n in _PERCENT.findall(text)]
    return Variant(answer, text, alleles, ratios[0] if len(ratios) == 1 else None)


def _as_ratio(fraction: float) -> float:
    """A third of the alleles is one mutant for every two wild type, a ratio of 0.5."""
    return fraction / (1 - fraction) if fraction < 1 else float("inf")


def components(terminology: Terminology, result: Result, name: str) -> list[Valued]:
    """The components of a result's Observation that are of the built-in concept `name`."""
    find, wanted = terminology.tables["result"].find, terminology.built_in(name)
    return [part for part in result.resource.component if wanted in find(part.code.coding)]


def genes_of(terminology: Terminology, result: Result) -> list[str]:
    """The symbols of the genes that a variant Observation is about, in upper case."""
    concept = terminology.concepts[terminology.built_in(GENE)]
    return [
        symbol.upper()
        for part in components(terminology, result, GENE)
        for symbol in [concept.answers[a] for a in stated_answers(concept, part)]
        or re.findall(r"^\w+", as_recorded(part))
    ]


def observed_variant(terminology: Terminology, result: Result, part: Valued) -> Variant:
    """What a variant Observation says. One that has no value is present if it names a change."""

    def answers(name: str) -> set[str]:
        concept = terminology.concepts[terminology.built_in(name)]
        found = components(terminology, result, name)
        return {answer for each in found for answer in stated_answers(concept, each)}

    told = [
        _text_of(each)
        for name in (GENE, _DESCRIPTION, _SIGNIFICANCE, _ALLELES)
        for each in components(terminology, result, name)
    ]
    stated = plain_variants(terminology, terminology.built_in(VARIANT), part)
    text = "; ".join([*(each.text for each in stated), *told])[:LONGEST_RESULT]
    answer = _observed_answer(stated, text, is_harmless="harmless" in answers(_SIGNIFICANCE))
    variant = _described(answer, text)
    ratio = _ratio_of(components(terminology, result, _FRACTION))
    return variant._replace(
        alleles=2 if "both" in answers(_ALLELES) else variant.alleles,
        ratio=ratio if variant.ratio is None else variant.ratio,
    )


def _observed_answer(stated: Sequence[Variant], text: str, *, is_harmless: bool) -> Answer:
    said = {each.answer for each in stated} or {_answer_in(text)}
    if said != {"yes"}:
        return said.pop() if len(said) == 1 else "unclear"
    if is_harmless:
        return "harmless"
    return _answer_in(text) if _HARMLESS.search(text) else "yes"


def _ratio_of(fractions: Sequence[Valued]) -> float | None:
    """With no unit, a number up to 1 is a fraction, and a larger one a percentage."""
    amount = amount_in(fractions[0]) if len(fractions) == 1 else None
    if not amount or amount.comparator or len(amount.numbers) != 1:
        return None
    quantity, (number,) = fractions[0].value_quantity, amount.numbers
    unit = f"{amount.unit} {quantity.unit} {quantity.code}" if quantity else amount.unit
    is_percent = "%" in unit or "percent" in unit.lower() or number > 1
    fraction = number / 100 if is_percent else number
    return _as_ratio(fraction) if 0 < fraction <= 1 else None

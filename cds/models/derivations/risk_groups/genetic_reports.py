"""Sorts a chart's genetic results by the lesion that each is about, and weighs them together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cds.chart.genetics.genetic_terms import GENE, VARIANT
from cds.chart.genetics.karyotypes import Karyotype, read_karyotype
from cds.chart.genetics.variants import (
    Answer,
    Variant,
    are_apart,
    genes_of,
    observed_variant,
    plain_variants,
    without_polymorphisms,
)
from cds.chart.items import Result
from cds.chart.resources import Valued
from cds.chart.timeline import Timeline
from cds.chart.values.measurements import Rejected, as_recorded, read_value, stated_answers
from cds.core.values import extent
from cds.models.derivations.risk_groups.lesion_matches import presence_in
from cds.models.derivations.risk_groups.lesions import ChromosomeLesion, GeneLesion, Presence

KARYOTYPE = "karyotype"
# With this much of a variant, the other allele may have been lost or replaced by a copy of it.
_RATIO_OF_TWO_ALLELES = 3


class GeneticReport(NamedTuple):
    """One thing that a result says. A result can give several."""

    about: str
    """A lesion's name, or `KARYOTYPE`."""
    result: Result
    variant: Variant
    """For a karyotype, only its answer is set: whether it is abnormal."""
    karyotype: Karyotype | None = None
    stated_ratio: tuple[float, float] | None = None
    """The lowest and highest ratio that a result of the ratio itself allows."""

    @property
    def answer(self) -> Answer:
        return self.variant.answer

    @property
    def is_normal(self) -> bool:
        return self.answer in ("no", "harmless")


def karyotype_reports(timeline: Timeline, name: str) -> Iterator[GeneticReport]:
    variant = timeline.concept(timeline.chart.terminology.built_in(VARIANT))
    for result in timeline.chart.results(name):
        found = [read_karyotype(_as_iscn(part)) for part in result.parts]
        karyotype = found[0] if len(set(found)) == 1 else Karyotype("unreadable")
        is_component = result.part is not result.resource
        # A variant Observation can name an abnormality in order to say that it is absent.
        if (
            is_component
            and karyotype.clones
            and stated_answers(variant, result.resource) == ("no",)
        ):
            continue
        is_abnormal = any(not each.is_doubtful for each in karyotype.abnormalities)
        is_normal = karyotype.reach != "unreadable" and not karyotype.clones
        answer: Answer = "yes" if is_abnormal else "no" if is_normal else "unclear"
        yield GeneticReport(KARYOTYPE, result, Variant(answer), karyotype)


def _as_iscn(part: Valued) -> str:
    """A coded karyotype has its ISCN as the code, and may have a mere summary as its text."""
    coded = part.value_codeable_concept
    codes = [c.code for c in coded.coding if "iscn" in (c.system or "").lower()] if coded else []
    return next(filter(None, codes), as_recorded(part))


def _plain(timeline: Timeline, name: str | None) -> Iterator[tuple[Result, Variant]]:
    """Where a result's versions disagree, it is unclear."""
    terminology = timeline.chart.terminology
    for result in timeline.chart.results(name) if name else ():
        first, *others = (plain_variants(terminology, name or "", part) for part in result.parts)
        for variant in first if all(each == first for each in others) else [Variant("unclear")]:
            yield result, variant


class Observed(NamedTuple):
    """A variant Observation."""

    result: Result
    genes: list[str]
    variant: Variant

    @property
    def wording(self) -> str:
        return " ".join([*self.genes, self.variant.text])


def observed_variants(timeline: Timeline) -> list[Observed]:
    terminology = timeline.chart.terminology
    found = []
    for result in timeline.chart.results(terminology.built_in(VARIANT)):
        versions = {observed_variant(terminology, result, part) for part in result.parts}
        variant = versions.pop() if len(versions) == 1 else Variant("unclear")
        found.append(Observed(result, genes_of(terminology, result), variant))
    return found


def fusion_reports(
    timeline: Timeline, lesions: Mapping[str, ChromosomeLesion], observed: Sequence[Observed]
) -> Iterator[GeneticReport]:
    """A positive test for any partner of a gene may name the partner, and so a narrower lesion."""
    for name, lesion in lesions.items():
        for result, variant in _plain(timeline, lesion.result):
            if variant.is_duplication:
                continue
            yield GeneticReport(name, result, variant)
            if variant.answer == "yes" and len(lesion.fusion) == 1:
                named = (n for n in lesions if n != name and lesions[n].is_named_in(variant.text))
                yield from (GeneticReport(other, result, variant) for other in named)
        for each in observed:
            if _is_fusion(each, lesions) and lesion.is_named_in(each.wording):
                is_one_partner = len(lesion.fusion) == 1 and each.variant.answer == "no"
                if not is_one_partner:
                    yield GeneticReport(name, each.result, each.variant)


def _is_fusion(observed: Observed, lesions: Mapping[str, ChromosomeLesion]) -> bool:
    """Several genes that are absent may instead be a panel in which nothing was found."""
    genes = " ".join(observed.genes)
    is_pair = len(observed.genes) == 2 and observed.variant.answer != "no"
    is_listed = any(len(each.fusion) == 2 and each.is_named_in(genes) for each in lesions.values())
    return observed.variant.is_fusion or is_pair or (is_listed and len(observed.genes) <= 2)


def gene_reports(
    timeline: Timeline,
    lesions: Mapping[str, GeneLesion],
    observed: Sequence[Observed],
    fusions: Mapping[str, ChromosomeLesion],
) -> Iterator[GeneticReport]:
    terminology = timeline.chart.terminology
    symbols = timeline.concept(terminology.built_in(GENE)).answers
    mutations = [each for each in observed if not _is_fusion(each, fusions)]
    for name, lesion in lesions.items():
        symbol = symbols[lesion.gene].upper()
        for result, variant in _plain(timeline, lesion.result):
            if not (lesion.ratio and variant.is_duplication is False):
                own = _unless_another(variant, symbol, symbols)
                yield GeneticReport(name, result, without_polymorphisms(terminology, symbol, own))
        for result, genes, variant in mutations:
            if symbol in genes and (said := _of_gene(lesion, variant)):
                yield GeneticReport(name, result, without_polymorphisms(terminology, symbol, said))
        yield from _further_reports(timeline, name, lesion)


def _unless_another(variant: Variant, symbol: str, symbols: Mapping[str, str]) -> Variant:
    """A panel's text may be filed under each of its genes, so a mutation may be another's."""
    others = {each.upper() for each in symbols.values()} - {symbol}
    is_mixed = any(other in variant.text.upper() for other in others) or variant.is_fusion
    return Variant("unclear") if is_mixed and variant.answer == "yes" else variant


def _of_gene(lesion: GeneLesion, variant: Variant) -> Variant | None:
    """None if it has no bearing: the absence of one named change does not clear a whole gene."""
    if variant.answer == "no" and variant.changes:
        return None
    if not lesion.ratio or variant.is_duplication:
        return variant
    if variant.is_duplication is False or variant.answer == "harmless":
        return None
    return variant if variant.answer == "no" else Variant("unclear")


def _further_reports(timeline: Timeline, name: str, lesion: GeneLesion) -> Iterator[GeneticReport]:
    """The results that give a ratio, or say whether both alleles are mutated."""
    for result, variant in _plain(timeline, lesion.biallelic):
        alleles = variant.alleles or {"yes": 2, "no": 1}.get(variant.answer)
        yield GeneticReport(name, result, variant._replace(alleles=alleles))
    for result in timeline.chart.results(lesion.ratio) if lesion.ratio else ():
        concept = timeline.concept(lesion.ratio or "")
        try:
            values = tuple(value for part in result.parts for value in read_value(concept, part))
        except Rejected:
            yield GeneticReport(name, result, Variant("unclear"))
            continue
        if values:
            low, high = extent(values)
            answer: Answer = "yes" if low > 0 else "unclear" if high > 0 else "no"
            yield GeneticReport(name, result, Variant(answer), stated_ratio=(low, high))


def presence_by_test(reports: Sequence[GeneticReport]) -> Presence:
    """A harmless variant shows that the gene was read, and does not dispute a mutation in it."""
    answers = {report.answer for report in reports}
    if "yes" in answers:
        return Presence.SUSPECTED if "no" in answers else Presence.PRESENT
    if "unclear" in answers:
        return Presence.UNREADABLE
    return Presence.ABSENT if answers else Presence.UNTESTED


def chromosome_presence(
    lesion: ChromosomeLesion, karyotypes: Sequence[Karyotype], fusions: Sequence[GeneticReport]
) -> Presence:
    """A fusion can be hidden in a normal karyotype. A negative test disputes one that was seen."""
    seen = max((presence_in(lesion, each) for each in karyotypes), default=Presence.UNTESTED)
    tested = presence_by_test(fusions)
    if tested is Presence.ABSENT:
        return Presence.SUSPECTED if seen is Presence.PRESENT else Presence.ABSENT
    return max(seen, tested)


def gene_presence(lesion: GeneLesion, reports: Sequence[GeneticReport]) -> Presence:
    found = presence_by_test(reports)
    if found in (Presence.UNTESTED, Presence.ABSENT):
        return found
    if lesion.biallelic:
        return min(found, _on_both_alleles(reports))
    if not lesion.ratio:
        return found
    low, high = ratio_in(reports)
    if high < lesion.ratio_from:
        return Presence.ABSENT
    return found if low >= lesion.ratio_from else min(found, Presence.SUSPECTED)


def ratio_in(reports: Sequence[GeneticReport]) -> tuple[float, float]:
    """The lowest and highest ratio. A result of the ratio itself beats an allele fraction."""
    is_found = any(report.answer == "yes" for report in reports)
    stated = [r.stated_ratio for r in reports if r.stated_ratio]
    if stated := [(low, high) for low, high in stated if high or not is_found]:
        return min(low for low, _ in stated), max(high for _, high in stated)
    return _total_ratio([report.variant for report in reports if not report.is_normal])


def _total_ratio(found: Sequence[Variant]) -> tuple[float, float]:
    """Several duplications add up, unless they are one that was measured twice."""
    ratios = [variant.ratio for variant in found if variant.ratio]
    if not ratios:
        return 0, math.inf
    is_any_unmeasured = any(v.changes and not v.ratio for v in found)
    is_repeat = len({v.changes for v in found if v.ratio}) == 1
    return min(ratios) if is_repeat else max(ratios), math.inf if is_any_unmeasured else sum(ratios)


def _on_both_alleles(reports: Sequence[GeneticReport]) -> Presence:
    """The laboratory's word decides. Failing that, two different variants in a sample are both."""
    stated = {report.variant.alleles for report in reports if report.variant.alleles}
    if len(stated) > 1:
        return Presence.SUSPECTED
    if stated:
        return Presence.PRESENT if stated == {2} else Presence.ABSENT
    found = [report for report in reports if report.answer == "yes"]
    if _has_two_in_a_sample(found):
        return Presence.PRESENT
    is_one = _is_on_one_allele(found) and all(r.answer != "unclear" for r in reports)
    return Presence.ABSENT if is_one else Presence.SUSPECTED


def _has_two_in_a_sample(found: Sequence[GeneticReport]) -> bool:
    samples: dict[object, list[tuple[int, int]]] = {}
    for report in found:
        sample = report.result.when, repr(report.result.resource.specimen)
        samples.setdefault(sample, []).extend(report.variant.codons)
    return any(map(are_apart, samples.values()))


def _is_on_one_allele(found: Sequence[GeneticReport]) -> bool:
    may_be_two = are_apart([each for report in found for each in report.variant.codons])
    is_abundant = any((report.variant.ratio or 0) >= _RATIO_OF_TWO_ALLELES for report in found)
    return _most_in_a_sample(found) == 1 and not (may_be_two or is_abundant)


def _most_in_a_sample(found: Sequence[GeneticReport]) -> int:
    """How many variants a sample may have, if each spelling is a different one."""
    samples: dict[object, set[str]] = {}
    for report in found:
        resource = report.result.resource
        # A variant Observation is one variant, even if it does not say which.
        unnamed = {report.result.source} if resource.component else set()
        # Two forms of result may spell one change in two ways, so each form is counted apart.
        key = report.result.when, bool(resource.component), repr(resource.specimen)
        samples.setdefault(key, set()).update(report.variant.changes or unnamed)
    return max(map(len, samples.values()), default=0)

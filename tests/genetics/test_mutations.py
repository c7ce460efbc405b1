"""Mutations and fusions against ELN 2017's Table 5, as plain results and variant Observations."""

import itertools
import random

import pytest

from cds.fhir.stories import LOINC, coded
from tests.genetics.records import (
    ABSENT,
    DIAGNOSIS,
    FUSIONS,
    GENES,
    RATIO,
    A,
    F,
    I,
    component,
    derived,
    fraction,
    groups,
    patient,
    plain,
    variant,
)
from tests.support import answer
from tests.support.hooks import assessments
from tests.support.stories import AML, says

YES = "Positive"


@pytest.mark.parametrize(
    ("results", "expected"),
    [
        ({"npm1": YES}, {F}),
        ({"npm1": "c.860_863dupTCTG (p.Trp288Cysfs*12)"}, {F}),
        ({"npm1": "Type A mutation"}, {F}),
        ({"npm1": "No NPM1 mutation was detected."}, {I}),
        ({"npm1": "Mutated", "runx1": "WT", "tp53": "Wild type"}, {F}),
        ({"npm1": "Wild-type", "runx1": "WT", "asxl1": "No pathogenic variants detected"}, {I}),
        ({"npm1": "Pending"}, {F, I}),
        ({"npm1": "RUNX1 p.R320* detected"}, {F, I}),
        ({"npm1": YES, "runx1": YES, "asxl1": YES}, {F}),
        ({"npm1": YES, "runx1": None, "asxl1": None, "cebpa": None}, {F}),
        ({"npm1": YES, "tp53": YES}, {F, A}),
        ({"npm1": YES, "tp53": None}, {F, A}),
        ({"npm1": YES, "karyotype": "45,XX,-7[20]"}, {F, A}),
        ({"tp53": YES, "karyotype": "46,XX,inv(16)(p13q22)[20]"}, {F, A}),
        ({"npm1": YES, "flt3": None}, {F, I}),
        ({"npm1": YES, "flt3": YES}, {F, I}),
        ({"npm1": YES, "flt3": YES, "ratio": 0.49}, {F}),
        ({"npm1": YES, "flt3": YES, "ratio": 0.5}, {I}),
        ({"npm1": YES, "flt3": YES, "ratio": 0}, {F, I}),
        ({"npm1": YES, "flt3": "Negative", "ratio": 0.9}, {F, I}),
        ({"flt3": None, "ratio": 0.5}, {A}),
        ({"flt3": "Detected, allelic ratio 0.72"}, {A}),
        ({"flt3": "Detected, allelic ratio 0,3"}, {I}),
        ({"flt3": "Detected, ratio 0.3-0.7"}, {I, A}),
        ({"flt3": "Positive (VAF 34%)"}, {A}),
        ({"flt3": "Positive (VAF 33%)"}, {I}),
        ({"flt3": "TKD detected: p.D835Y"}, {I, A}),
        ({"flt3": "ITD detected, ratio 0.8; TKD not detected"}, {A}),
        ({"flt3": "ITD: negative. TKD: positive, VAF 45%"}, {I}),
        ({"flt3": "ITD detected; TKD detected, VAF 45%"}, {I, A}),
        ({"cebpa": "Two mutations detected"}, {F}),
        ({"cebpa": "Detected, not biallelic"}, {I}),
        ({"cebpa": "Negative for biallelic mutation"}, {I}),
        ({"runx1": "p.R320*. No other variants of uncertain significance."}, {A}),
        ({"runx1": "Mutation detected. A benign polymorphism is also present."}, {I, A}),
        ({"runx1": "No pathogenic mutation; VUS p.L56S"}, {I}),
        ({"runx1": "RUNX1 (splice site; MAF 22%)"}, {A}),
        ({"cebpa": "Biallelic"}, {F}),
        ({"cebpa": "CEBPA (p.P23fs; 44%)|CEBPA (p.K313dup; 46%)"}, {F}),
        ({"cebpa": "c.68dup (p.His24Alafs*84)"}, {I}),
        ({"cebpa": "p.K313dup (VAF 92%)"}, {F, I}),
        ({"cebpa": "Monoallelic"}, {I}),
        ({"cebpa": "p.H24fs (p.His24AlafsTer84)"}, {F, I}),
        ({"cebpa": "c.68dup; p.K313dup"}, {F}),
        ({"cebpa": "p.P23fs, p.His195_Pro196dup"}, {I}),
        ({"tp53": "c.215C>G (p.Pro72Arg)"}, {I}),
        ({"tp53": "Detected: TP53 NM_000546.6:c.215C>G p.(Pro72Arg), homozygous, VAF 99.8%"}, {I}),
        ({"tp53": "P72R; P47S"}, {I}),
        ({"tp53": "p.P72R, p.R248Q"}, {A}),
        ({"tp53": "TP53 (p.P72R; 99%)|TP53 (p.R248Q; 40%)"}, {A}),
        ({"tp53": "p.P72Rfs*51"}, {A}),
        ({"tp53": "p.P72R and a deletion of exon 5"}, {I, A}),
        ({"tp53": "p.P72R, pathogenic"}, {I, A}),
        ({"runx1": "p.P72R"}, {A}),
        ({"cebpa": YES}, {F, I}),
        ({"runx1": "RUNX1 (p.R320*; 46.2%)"}, {A}),
        ({"runx1": "RUNX1 (Y414*; MAF 16%)"}, {A}),
        ({"runx1": "p.L56S, variant of uncertain significance"}, {I}),
        ({"runx1": "Detected: p.L56S (VUS)"}, {I}),
        ({"runx1": "RUNX1 (p.L56S; VUS)|RUNX1 (p.R320*; 40%)"}, {A}),
        ({"runx1": "p.L56S VUS and p.R320* pathogenic"}, {I, A}),
        ({"runx1": None}, {I, A}),
        ({"asxl1": YES, "runx1": None}, {A}),
        ({"tp53": YES, "npm1": None, "cebpa": None}, {A}),
        ({"tp53": YES, "karyotype": "46,XX,t(9;11)(p21;q23)[20]"}, {I}),
        ({"karyotype": "45,XX,-7[20]", **dict.fromkeys(GENES)}, {A}),
        ({"karyotype": "46,XX,inv(16)(p13q22)[20]", **dict.fromkeys(GENES)}, {F}),
        (dict.fromkeys(GENES), {F, I, A}),
        ({"npm1": YES, "karyotype": None}, {F, I, A}),
    ],
    ids=lambda value: str(sorted(value) if isinstance(value, set) else value),
)
def test_plain_results(results, expected):
    assert groups(plain(patient(), **results)) == expected


def by_the_table(npm1, itd_high, cebpa, runx1):
    if (npm1 and not itd_high) or cebpa:
        return F
    return A if runx1 or (itd_high and not npm1) else I


def test_untested_genes_leave_exactly_the_groups_that_their_results_could_give():
    for known in itertools.product([True, False, None], repeat=4):
        texts = (YES, "Detected, ratio 2", "Biallelic", YES)
        results = [{True: t, False: "Negative"}.get(k) for k, t in zip(known, texts, strict=True)]
        story = plain(patient(), **dict(zip(GENES, results, strict=False)))
        worlds = itertools.product(*([True, False] if k is None else [k] for k in known))
        assert groups(story) == {by_the_table(*world) for world in worlds}, known


UNCERTAIN = component("53037-8", valueCodeableConcept=coded((LOINC, "LA26333-7")))
HOMOZYGOUS = component("53034-5", valueCodeableConcept=coded((LOINC, "LA6705-3")))
ITD = "p.Asp586_Glu596dup"


@pytest.mark.parametrize(
    ("gene", "variants", "expected"),
    [
        ("runx1", [{}], {A}),
        ("runx1", [{"genes": "RUNX1"}], {A}),
        ("runx1", [{"value": ABSENT}], {I}),
        ("runx1", [{"value": ABSENT, "change": "p.R320*"}], {I, A}),
        ("runx1", [{"more": [UNCERTAIN]}], {I}),
        ("runx1", [{"more": [UNCERTAIN]}, {"change": "p.R320*"}], {A}),
        ("runx1", [{}, {"value": ABSENT}], {I, A}),
        ("runx1", [{"genes": "runx1 RUNX1T1"}], {F}),
        ("runx1", [{"change": "RUNX1::RUNX1T1"}], {F}),
        ("runx1", [{"change": "RUNX1-CBFA2T3"}], {I, A}),
        ("runx1", [{"genes": "runx1 RUNX1T1", "value": ABSENT}], {I, A}),
        ("runx1", [{"genes": "KMT2A MLLT3"}], {I}),
        ("runx1", [{"genes": "KMT2A", "change": "rearrangement"}], {A}),
        ("runx1", [{"genes": "KMT2A", "change": "partial tandem duplication"}], {I, A}),
        ("cebpa", [{"change": "p.P23fs"}], {I}),
        ("cebpa", [{"change": "p.P23fs"}, {"change": "p.P23fs"}], {I}),
        ("cebpa", [{"change": "p.P23fs"}, {"change": "p.K313dup"}], {F}),
        ("cebpa", [{"change": "p.P23fs"}, {"change": "p.H195dup", "more": [UNCERTAIN]}], {I}),
        ("cebpa", [{"more": [HOMOZYGOUS]}], {F}),
        ("cebpa", [{"change": "c.68dup"}, {"change": "p.His24AlafsTer84"}], {F, I}),
        ("cebpa", [{"change": "p.K313dup"}, {"change": "p.Lys313_Val314insLys"}], {F, I}),
        ("cebpa", [{"change": "c.68dup"}, {"change": "c.68_69insC"}], {F, I}),
        ("cebpa", [{"change": "c.68dup"}, {}], {F, I}),
        ("cebpa", [{}, {}], {F, I}),
        ("cebpa", [{"change": "c.68dup"}, {"change": "p.K313dup"}], {F}),
        ("cebpa", [{"change": "c.68dup"}, {"change": "c.584_589dup"}], {I}),
        ("cebpa", [{"change": "c.584_589dup", "more": [HOMOZYGOUS]}], {I}),
        ("tp53", [{"change": "p.Pro72Arg"}], {I}),
        ("tp53", [{"change": "p.Pro72Arg"}, {"change": "p.R248Q"}], {A}),
        ("flt3", [{"value": ABSENT}], {I}),
        ("flt3", [{"genes": "FLT3-ITD", "more": [fraction(0.4)]}], {A}),
        ("runx1", [{"genes": "RUNX1-RUNX1T1"}], {F}),
        ("flt3", [{"change": ITD}], {I, A}),
        ("flt3", [{"change": ITD, "more": [fraction(0.4)]}], {A}),
        ("flt3", [{"change": ITD, "more": [fraction(40, "%")]}], {A}),
        ("flt3", [{"change": ITD, "more": [fraction(0.9, "%")]}], {I}),
        ("flt3", [{"change": "p.D835Y", "more": [fraction(45, "%")]}], {I, A}),
        ("flt3", [{"change": "p.D835Y"}, {"change": "ITD", "value": ABSENT}], {I}),
        ("flt3", [{"more": [fraction(45, "%")]}], {I, A}),
        (
            "flt3",
            [{"change": c, "more": [fraction(0.25)]} for c in (ITD, "p.Y597_E598dup")],
            {I, A},
        ),
    ],
)
def test_variant_observations(gene, variants, expected):
    story = plain(patient(), **{gene: None})
    for each in variants:
        variant(story, **{"genes": gene} | each)
    assert groups(story) == expected


@pytest.mark.parametrize(
    ("karyotype", "fusion", "is_found", "expected"),
    [
        (None, "CBFB-MYH11", True, {F}),
        ("46,XX[20]", "RUNX1-RUNX1T1", True, {F}),
        ("46,XX[20]", "BCR-ABL1", True, {A}),
        ("46,XX[20]", "PML-RARA", True, {F, I, A}),
        ("46,XX,t(8;21)(q22;q22)[20]", "RUNX1-RUNX1T1", False, {F, I}),
        ("46,XX,?inv(16)(p13q22)[20]", "CBFB-MYH11", False, {I}),
    ],
)
def test_fusions(karyotype, fusion, is_found, expected):
    story = plain(patient(), karyotype)
    story.result((LOINC, FUSIONS[fusion]), DIAGNOSIS, is_found)
    assert groups(story) == expected


@pytest.mark.parametrize(
    ("quantity", "expected"),
    [
        ({"value": 0.7, "unit": "Ratio"}, {A}),
        ({"value": 0.7, "code": "1"}, {A}),
        ({"value": 0.7, "code": "{ratio}", "unit": "1"}, {A}),
        ({"value": 0.5, "comparator": "<"}, {I}),
        ({"value": 0.2, "comparator": ">"}, {I, A}),
        ({"value": 40, "unit": "%"}, {I, A}),
    ],
)
def test_a_ratio_as_laboratories_send_it(quantity, expected):
    story = plain(patient(), flt3=YES)
    story.result(RATIO, DIAGNOSIS, None, valueQuantity=quantity)
    assert groups(story) == expected


def test_the_working_names_the_edition_the_findings_and_the_test_that_is_needed():
    story = plain(patient(), npm1=YES, flt3=YES)
    found = derived(story)
    for phrase in ("ELN 2017", "NPM1 mutation", "normal karyotype", "the FLT3 allelic ratio"):
        assert phrase in found["derived"]
    assert set(found["sources"]) == {f"Observation/{r['id']}" for r in story.resources[-7:]}


def test_a_stated_group_beats_the_derived_one_and_the_card_says_that_they_differ():
    found = answer(plain(patient(eln_risk=A), npm1=YES), AML, 10)
    assert found["inputs"]["eln-risk"]["value"] == A
    assert says(found, "ELN 2017")


def test_a_hook_fetches_the_genetics(connected, ehr):
    story = plain(patient(), runx1=None)
    variant(story, "runx1", change="p.R320*")
    ehr.resources = story.resources
    found = assessments(connected.cards(story.id, AML, fhirServer=ehr.url))[AML]
    assert found["inputs"]["eln-risk"]["value"] == A


def test_no_text_of_a_gene_result_hides_what_the_karyotype_shows():
    rng = random.Random(4)
    pieces = [*"|();%., 0", "p.R320*", "c.1A>G", "ratio ", "VAF ", "100", "no ", "VUS", "ITD", "bi"]
    for _ in range(60):
        texts = {gene: "".join(rng.choices(pieces, k=rng.randint(1, 9))) for gene in GENES}
        assert F in groups(plain(patient(), "46,XX,inv(16)(p13q22)[20]", **texts)), texts

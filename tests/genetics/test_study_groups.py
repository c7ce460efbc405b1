"""The derived group against the one that Beat AML's authors gave. Run with `-s` for the figures."""

import csv

import pytest

from cds.fhir.stories import LOINC
from tests.genetics.records import (
    ABSENT,
    DIAGNOSIS,
    FUSIONS,
    GENES,
    A,
    F,
    I,
    component,
    fraction,
    groups,
    patient,
    plain,
    variant,
)
from tests.support import shared


def as_plain_results(row):
    story = plain(
        patient(),
        row["karyotype"],
        ratio=row["flt3_itd_allelic_ratio"] or None,
        npm1=row["npm1"] or "Negative",
        flt3=row["flt3_itd"] or "Negative",
        cebpa={"bi": "Biallelic", "mono": "Monoallelic"}.get(row["cebpa_biallelic"], "Negative"),
        **{gene: row[gene] or "Negative" for gene in ("runx1", "asxl1", "tp53")},
    )
    for name, code in FUSIONS.items():
        story.result((LOINC, code), DIAGNOSIS, row["fusion"] == name)
    return story


def as_variants(row):
    story, ratio = patient(), float(row["flt3_itd_allelic_ratio"] or 0)
    if row["karyotype"]:
        iscn = {"coding": [{"system": "https://iscn.karger.com", "code": row["karyotype"]}]}
        variant(story, "", more=[component("81291-7", valueCodeableConcept=iscn)])
    changes = {gene: row[gene].split("|") for gene in ("runx1", "asxl1", "tp53") if row[gene]}
    changes["npm1"] = [None] * (row["npm1"] == "Positive")
    changes["flt3"] = ["ITD"] * (row["flt3_itd"] == "Positive")
    # The study says only that CEBPA is biallelic, and does not name the two variants.
    changes["cebpa"] = {"bi": ["biallelic"], "mono": [None]}.get(row["cebpa_biallelic"], [])
    for gene in GENES:
        more = [fraction(100 * ratio / (1 + ratio), "%")] if gene == "flt3" and ratio else []
        for change in changes.get(gene, ()):
            variant(story, gene, change=change, more=more)
        if not changes.get(gene):
            variant(story, gene, ABSENT)
    if row["fusion"]:
        genes = row["fusion"].removesuffix("_re").replace("-", " ")
        variant(story, genes, change="rearrangement")
    return story


def study_rows():
    with shared("data", "karyotypes", "beat-aml.csv").open() as file:
        return list(csv.DictReader(file))


def measure(rows, build):
    """How many patients have one group from the study, how many are settled, and how many agree."""
    rows = [r for r in rows if r["eln2017"].lower() in (F, I, A) and r["fusion"] != "PML-RARA"]
    found = [(groups(build(row)), row["eln2017"].lower()) for row in rows]
    settled = [(ours, theirs) for ours, theirs in found if len(ours) == 1]
    return len(rows), len(settled), sum(theirs in ours for ours, theirs in settled)


@pytest.mark.parametrize("build", [as_plain_results, as_variants])
def test_most_patients_are_settled_and_agree_with_the_study(build):
    patients, settled, agreed = measure(study_rows(), build)
    print(f"\n{build.__name__}: {patients} patients, {settled} settled, {agreed} agree")
    assert settled >= 0.90 * patients
    assert agreed >= 0.96 * settled


@pytest.mark.parametrize("build", [as_plain_results, as_variants])
def test_no_group_is_given_for_promyelocytic_disease_or_where_the_study_left_two(build):
    for row in study_rows():
        if row["fusion"] == "PML-RARA" or "Or" in row["eln2017"]:
            assert len(groups(build(row))) > 1, row["patient"]

"""The mapping files against the reference list of codes, and its list of look-alikes."""

import csv
import re
import tomllib

import pytest

from cds.fhir.stories import LOINC, SNOMED
from tests.support import ROOT, default_site, shared
from tests.terminology.reading import meanings

CPT = "http://www.ama-assn.org/go/cpt"

# A reference concept, and everything that each of its codes must mean: `concept` or
# `concept=answer`.
MEANINGS = {
    "marrow_report": "marrow-report",
    "hla_a": "hla-a", "hla_b": "hla-b", "hla_drb1": "hla-dr", "hla_genotype": "hla-genotype",
    "hla_a_donor": "donor-hla-a", "hla_b_donor": "donor-hla-b", "hla_drb1_donor": "donor-hla-dr",
    **{name: name for name in (
        "albumin", "ldh", "wbc", "platelets", "hemoglobin", "alt", "ast", "bun", "urea", "crp",
        "potassium", "ecog", "aml", "mcl", "ebola", "aids", "hiv", "ptld", "tbi", "brachytherapy",
        "chemotherapy", "ansuvimab",
    )},
    "lymphocytes_abs": "lymphocytes",
    "lymphocytes_pct": "lymphocytes-percent",
    "creatine_kinase": "creatine-kinase",
    "ki67_pct": "ki67",
    "ebv_dna_copies": "ebv-dna ebv-dna-copies ebv-dna-iu",
    "ebv_dna_iu": "ebv-dna ebv-dna-copies ebv-dna-iu",
    "ebv_dna_qualitative": "ebv-dna",
    "ebv_vca_igg": "recipient-ebv",
    "ebv_ebna_igg": "recipient-ebv",
    "ebv_serology_donor": "donor-ebv",
    "ebola_rna": "ebola-rna",
    "abo_group": "recipient-abo",
    "abo_rh": "recipient-abo",
    "abo_donor": "donor-abo",
    **{
        f"abo_{group.upper()}": f"recipient-abo={group} donor-abo={group}"
        for group in ("a", "b", "o", "ab")
    },
    "donor_relation": "donor-relation",
    "cd34_dose": "cd34-dose",
    "mnc_dose": "mnc-dose",
    "marrow_involvement_lymphoma": "marrow-involvement lymphoma-in-marrow",
    "sex_at_birth": "sex",
    "sex_male": "sex=male donor-sex=male",
    "sex_female": "sex=female donor-sex=female",
    "positive": "ebola-rna=yes recipient-ebv=yes mrd-flow=yes b-symptoms=yes",
    "negative": "ebola-rna=no recipient-ebv=no mrd-flow=no b-symptoms=no",
    "aml_remission": "aml",
    "aml_relapse": "aml aml-relapse",
    "acute_lymphoblastic": "all",
    "acute_lymphoblastic_remission": "all",
    "acute_lymphoblastic_relapse": "all all-relapse",
    "cervical_cancer": "cervical-cancer",
    "small_cell_exclusion": "small-cell",
    "hysterectomy": "hysterectomy",
    "hsct_allogeneic": "allogeneic-transplant",
    "hsct_unrelated_donor": "allogeneic-transplant unrelated-transplant",
    "hsct_haploidentical": "allogeneic-transplant haploidentical-transplant",
    "hsct_unspecified": "untyped-transplant",
    "hsct_autologous": "autologous-transplant",
    "rt_course": "rt-course rt-order",
    "rt_phase": "rt-course rt-order",
    "rt_plan": "rt-order",
    "rt_unspecified": "rt-neutral-purposes",
    **dict.fromkeys(("ebrt", "imrt", "vmat", "crt_3d"), "external-beam rt-course rt-order"),
    "induction_chemotherapy": "chemotherapy",
    "chemoradiation": "chemoradiation chemotherapy",
    "atg_rabbit": "atg-drug",
    "atg_any": "atg-drug",
    "cyclophosphamide": "cyclophosphamide lymphoma-drug",
    "cisplatin": "platinum",
    "carboplatin": "platinum",
    "rituximab": "lymphoma-drug",
    "regn_eb3": "regn-eb3",
    "order_ebv_pcr": "ebv-pcr-order",
    "order_cbc_diff": "blood-count-order",
    "order_bmp": "chemistry-panel",
    "order_cmp": "chemistry-panel chemistry-order",
    "order_tp53": "tp53 tp53-order",
    "order_chimerism": "chimerism chimerism-order",
    "order_mrd_flow": "mrd-order",
    **{
        f"relation_{relation}": f"donor-relation={relation}"
        for relation in ("mother", "father", "sibling", "child", "collateral")
    },
    "relation_parent": "donor-relation=mother donor-relation=father",
}  # fmt: skip

# Codes whose meaning is not that of their whole reference concept.
BY_CODE = {
    "34530-6": "abo-panel",
    "48018-6": "gene-studied",
    "38240": "allogeneic-transplant",
    "38241": "autologous-transplant",
    "723505004": "disease-risk-index=low eln-risk=favorable",
    "C102402": "disease-risk-index=intermediate eln-risk=intermediate",
    "723509005": "disease-risk-index=high eln-risk=adverse",
    "103338009": "remission-status=cr1 remission-status=cr2 remission-status=cr3-plus",
    "103337004": "remission-status=not-in-remission",
    "263855007": "remission-status=not-in-remission",
    "11429006": "consultation",
    "306148009": "lymphoma-referral-order",
    "183529009": "lymphoma-referral-order",
}

# Why each of these reference concepts, or single codes, is mapped to nothing.
LEFT_OUT = {
    "No model reads it.": (
        "creatinine body_weight figo_stage figo_stage_answer lymphoma_stage dli marrow_biopsy"
    ),
    "Its answers are not known.": "hla_match_status",
    "A total is not a dose per kilogram.": "cd34_total mnc_total",
    "It is not specific to residual disease, so a site must opt in.": "mrd_flow_proxy",
    "Karnofsky 70 falls on either side of ECOG 2.": "karnofsky",
    "It is neither positive nor negative, so the result is rejected.": "indeterminate",
    "The code does not show that a B symptom's definition is met.": (
        "fever night_sweats weight_loss"
    ),
    "It names a structure, with no volume or dose.": "rt_volume_gtv rt_volume_ctv rt_volume_ptv",
    "No card suggests it.": "cotrimoxazole 3457005 306124000 306106002",
    "It is for writing a RiskAssessment, not for reading a record.": "qualitative_risk",
    "The study's disease risk index has no very high level.": "260360000",
}
UNMAPPED = {name for names in LEFT_OUT.values() for name in names.split()}

# Look-alikes also imitate inputs that have no code of their own.
IMITATED = MEANINGS | {
    "mrd_flow": "mrd-flow",
    "hct_ci": "hct-ci",
    "disease_risk_index": "disease-risk-index",
    "hsct_allogeneic": "allogeneic-transplant untyped-transplant",
    "ebola": "ebola ebola-rna=yes",
}
# Copies and IU share their codes on purpose: test_units.py shows that the unit decides.
EBV_IN_IU = "43730-1"
# A cord blood allograft is scored, with a warning that such grafts were not studied.
CORD_ALLOGRAFT = "427615008"


def rows(name):
    with shared("reference", name).open() as file:
        return list(csv.DictReader(file))


def expected_meanings(row):
    if row["concept"] == "ecog_answer":
        starts = ("Fully", "Restricted", "Ambulatory", "Capable", "Completely", "Dead")
        graded = re.match(r"ECOG Grade (\d)", row["display"])
        return {f"ecog={graded[1] if graded else starts.index(row['display'].split()[0])}"}
    return set((BY_CODE.get(row["code"]) or MEANINGS[row["concept"]]).split())


def is_left_out(row):
    if row["code"] in BY_CODE:
        return False
    return row["system"] == CPT or not UNMAPPED.isdisjoint((row["concept"], row["code"]))


@pytest.fixture(scope="module")
def codes():
    return [row for row in rows("codes.csv") if row["concept"] != "system_oid_alias"]


def test_every_reference_code_means_what_it_should_and_no_other_answer(codes):
    wrong = {}
    for row in (row for row in codes if not is_left_out(row)):
        expected, found = expected_meanings(row), meanings(row["system"], row["code"])
        questions = tuple(f"{name.split('=')[0]}=" for name in expected)
        if expected != {name for name in found if name in expected or name.startswith(questions)}:
            wrong[row["concept"], row["code"]] = found
    assert wrong == {}


def test_what_is_left_out_on_purpose_means_nothing(codes):
    assert {name for row in codes for name in (row["concept"], row["code"])} >= UNMAPPED
    left_out = filter(is_left_out, codes)
    assert [row["code"] for row in left_out if meanings(row["system"], row["code"])] == []


@pytest.mark.parametrize(
    ("reference", "narrower"),
    [
        ("aml_remission", "aml-relapse"),
        ("acute_lymphoblastic_relapse", "aml"),
        ("hsct_autologous", "allogeneic-transplant"),
        ("hsct_unspecified", "allogeneic-transplant"),
        ("hsct_allogeneic", "haploidentical-transplant"),
        ("brachytherapy", "rt-course"),
        ("rt_plan", "rt-course"),
        ("hiv", "aids"),
        ("ebv_serology_donor", "recipient-ebv"),
        ("abo_donor", "recipient-abo"),
    ],
)
def test_a_code_is_not_read_as_its_neighbour(codes, reference, narrower):
    read_as = [meanings(r["system"], r["code"]) for r in codes if r["concept"] == reference]
    assert read_as
    assert narrower not in set().union(*read_as)


def test_a_system_is_known_by_its_oid():
    aliases = {r["code"]: r["system"] for r in rows("codes.csv") if r["code"].startswith("urn:oid")}
    assert aliases
    assert {oid: default_site().terminology.systems.uri(oid) for oid in aliases} == aliases


def test_no_look_alike_means_what_it_imitates():
    confused = [
        row["code"]
        for row in rows("lookalikes.csv")
        if row["concept"] not in UNMAPPED
        and meanings(row["system"], row["code"]) & set(IMITATED[row["concept"]].split())
    ]
    assert confused == [EBV_IN_IU, CORD_ALLOGRAFT]


def luhn_holds(code):
    # A letter, as in an answer's LA or a part's LP, counts as its character code less 48, unsplit.
    digits = [ord(character) - 48 for character in reversed(code.replace("-", ""))]
    return sum(2 * d - 9 * (d // 5) if i % 2 else d for i, d in enumerate(digits)) % 10 == 0


def verhoeff_holds(code):
    """Verhoeff's scheme: a product in the dihedral group of order 10."""
    total = 0
    for position, digit in enumerate(map(int, reversed(code))):
        for _ in range(position % 8):
            digit = (1, 5, 7, 6, 2, 8, 3, 0, 9, 4)[digit]
        turned = total + digit if total < 5 else total - digit
        total = turned % 5 + 5 * ((total < 5) != (digit < 5))
    return total == 0


CHECKS = {LOINC: luhn_holds, SNOMED: verhoeff_holds}


def mapped_codes(system):
    terminology = default_site().terminology
    found = set()
    for entry in terminology.file.concepts.values():
        for listed in (entry.codes, *(answer.codes for answer in entry.answers.values())):
            found |= {code for uri, code in terminology.systems.flatten(listed) if uri == system}
        if entry.order_as and terminology.systems.uri(entry.order_as[0]) == system:
            found.add(entry.order_as[1])
    return found


@pytest.mark.parametrize("system", CHECKS)
def test_mapped_codes_pass_their_check_digit(system):
    codes = mapped_codes(system)
    assert len(codes) > 100
    assert sorted(code for code in codes if not CHECKS[system](code)) == []


@pytest.mark.parametrize("system", CHECKS)
def test_a_wrong_check_digit_is_caught(system):
    mistyped = [code[:-1] + str((int(code[-1]) + 1) % 10) for code in mapped_codes(system)]
    assert list(filter(CHECKS[system], mistyped)) == []


@pytest.mark.parametrize("system", [LOINC, SNOMED], ids=["loinc", "snomed"])
def test_the_demo_uses_valid_and_mapped_codes(system):
    demo = tomllib.loads((ROOT / "cds/demo/patients.toml").read_text())
    codes = set(demo["codes"][system].values())
    assert len(codes) > 5
    assert [code for code in codes if not CHECKS[system](code)] == []
    assert codes <= mapped_codes(system)

"""Each model's inputs: their values, codes, units and windows.

Nothing here reads a definition file or a mapping, so a mistake in one cannot agree with itself.
"""

from functools import cache, partial

from cds.fhir.stories import SNOMED
from cds.settings import Settings
from cds.site import Site
from tests.properties.charting import Case, choice, count, number
from tests.properties.formulas import (
    DOSIMETRY,
    REMISSIONS,
    STAGES,
    aml,
    ebola,
    ebv,
    emipi,
    lymphopenia,
)

POSITIVE, NEGATIVE = (SNOMED, "10828004"), (SNOMED, "260385009")
GROUPS = {"a": "112144000", "b": "112149005", "o": "58460004", "ab": "165743006"}
SEXES = ("male", "female")

# How many of each unit make one of the first.
CELLS = {"10*9/L": 1, "10*3/uL": 1, "/uL": 1000, "K/mm^3": 1}
ENZYME = {"U/L": 1, "IU/L": 1, "ukat/L": 1 / 60}
ALBUMIN = {"g/dL": 1, "g/L": 10, "umol/L": 1 / 0.00665}


def transplant(story, known):
    story.state("donor-type", -10, "haploidentical")
    story.state("atg", -10, True)
    story.procedure((SNOMED, "425843001"), 0)
    leukemia = "91857003" if known.get("leukemia-type") == "all" else "91861009"
    story.condition((SNOMED, leukemia), -170)


SEROLOGY = {"answers": {True: POSITIVE, False: NEGATIVE}, "outside": (1,)}
EBV = Case(
    "ebv-reactivation",
    40,
    {
        "age": count(1, 66),
        "sex": choice(*SEXES),
        "leukemia-type": choice("aml", "all"),
        "remission-status": choice(*REMISSIONS),
        "disease-risk-index": choice("low", "intermediate", "high", imitated="disease_risk_index"),
        "hct-ci": count(0, 29, imitated="hct_ci"),
        "hla-mismatches": choice(1, 2, 3),
        "recipient-ebv": choice(True, False, loinc="24114-1", imitated="ebv_vca_igg", **SEROLOGY),
        "donor-ebv": choice(True, False, loinc="93713-6", **SEROLOGY),
        "conditioning": choice("tbi", "chemotherapy"),
        "donor-relation": choice("mother", "father", "sibling", "child", "collateral"),
        "donor-sex": choice(*SEXES),
        "mnc-dose": number(
            4.15, 27.52, loinc="95837-1", units={"10*8/kg": 1, "10*6/kg": 100}, imitated="mnc_dose"
        ),
        "cd34-dose": number(
            0.67, 29.35, loinc="78002-3", units={"10*6/kg": 1, "/kg": 1e6}, imitated="cd34_dose"
        ),
    },
    transplant,
    ebv,
    always_known=("leukemia-type",),
)


ABO = {group: (SNOMED, code) for group, code in GROUPS.items()}
AML = Case(
    "aml-relapse",
    40,
    {
        "eln-risk": choice("favorable", "intermediate", "adverse"),
        "induction-courses": count(1, 6),
        "remission-status": choice(*REMISSIONS),
        "mrd-flow": number(
            0, 1.5, (0, 0.009, 0.01, 0.1, 1), units={"%": 1, "percent": 1}, outside=(-61, 1),
            imitated="mrd_flow",
        ),
        "recipient-abo": choice(
            *ABO, loinc="883-9", answers=ABO, outside=(1,), imitated="abo_group"
        ),
        "donor-abo": choice(*ABO, loinc="14579-7", answers=ABO),
    },
    transplant,
    aml,
)  # fmt: skip


def baseline(low, high, corners, loinc, units, imitated, **more):
    charting = {"loinc": loinc, "units": units, "imitated": imitated, "outside": (-61, 61)}
    return number(low, high, corners, **charting, **more)


MCL = Case(
    "mcl-emipi",
    90,
    {
        "albumin": baseline(3.2, 5.6, (3.4, 5.4, 3.39), "1751-7", ALBUMIN, "albumin"),
        "ki67": baseline(0, 60, (29.9, 30), "29593-1", {"%": 1}, "ki67_pct"),
        "ldh": baseline(100, 400, (249, 250), "14804-9", ENZYME, "ldh", upper_limit=250),
        "lymphocytes": baseline(0.5, 6, (1, 5, 5.01), "731-0", CELLS, "lymphocytes_abs"),
        "platelets": baseline(50, 550, (150, 450, 149), "777-3", CELLS, "platelets"),
        "marrow-involvement": choice(False, True, outside=(-61, 61)),
        "b-symptoms": choice(False, True, outside=(-61, 61)),
    },
    lambda story, known: story.condition((SNOMED, "443487006"), 0),
    emipi,
)


def radiotherapy(story, known):
    story.condition((SNOMED, "363354003"), -40)
    story.procedure((SNOMED, "33195004"), 0, status="in-progress")


@cache
def site_with_dosimetry():
    figures = {}
    for name, (mean, sd, _) in DOSIMETRY.items():
        figures |= {f"{name}-mean": mean, f"{name}-sd": sd}
    return Site(Settings(site={"rt-lymphopenia": figures}))


RT_INPUTS = {
    "ecog": choice(0, 1, 2, loinc="89247-1", outside=(-29, 1), imitated="ecog"),
    "lymphocytes": number(
        0.2, 5, (1.74, 0.2, 5), loinc="731-0", units=CELLS, outside=(-29, 1),
        imitated="lymphocytes_abs",
    ),
    "hemoglobin": number(
        50, 170, (118, 50, 170), loinc="718-7", units={"g/L": 1, "g/dL": 0.1, "mmol/L": 1 / 16.11},
        outside=(-29, 1), imitated="hemoglobin",
    ),
    "concurrent-chemotherapy": choice(True, False),
}  # fmt: skip
RT = Case("rt-lymphopenia", 9, RT_INPUTS, radiotherapy, lymphopenia)
RT_WITH_DOSIMETRY = Case(
    "rt-lymphopenia",
    9,
    RT_INPUTS
    | {
        "body-volume": number(17000, 33000, units={"cm3": 1, "L": 0.001}),
        "gtv-n-volume": number(2, 22, units={"cm3": 1, "mL": 1}),
        "ptv-5500-dmax": number(56, 62, units={"Gy": 1, "cGy": 100}),
    },
    radiotherapy,
    lymphopenia,
    site=site_with_dosimetry,
)
ANALYTES = {
    "ebola-ct": partial(number, 10, 45),
    "bun": partial(
        number, 1, 200, (2, 180), loinc="3094-0", units={"mg/dL": 1, "mmol/L": 1 / 2.801},
        imitated="bun",
    ),
    "alt": partial(number, 1, 2500, (5, 2000), loinc="1742-6", units=ENZYME, imitated="alt"),
    "ast": partial(number, 1, 2500, (5, 2000), loinc="1920-8", units=ENZYME, imitated="ast"),
    "creatine-kinase": partial(
        number, 1, 6000, (5, 5000), loinc="2157-6", units=ENZYME, imitated="creatine_kinase"
    ),
    "albumin": partial(
        number, 0.5, 7, (6.5, 1), loinc="1751-7", units=ALBUMIN, imitated="albumin"
    ),
    "potassium": partial(
        number, 1, 12, (4.35, 1.5, 8.5), loinc="2823-3", units={"mmol/L": 1, "mEq/L": 1},
        imitated="potassium",
    ),
    "crp": partial(
        number, 0, 250, (5, 200), loinc="1988-5", units={"mg/L": 1, "mg/dL": 0.1}, imitated="crp"
    ),
}  # fmt: skip


def admission(story, known):
    story.condition((SNOMED, "37109004"), 0)
    story.stay(0)


class EbolaCase(Case):
    """A patient with results up to one stage."""

    def __init__(self, last):
        inputs, self.slots = {"age": count(18, 90)}, {}
        for stage, (day, _, names) in STAGES.items():
            inputs |= {f"{n}@{stage}": ANALYTES[n](day=day, outside=(-2, 7)) for n in names}
            self.slots[stage] = list(inputs)
            if stage == last:
                break
        super().__init__("ebola-mortality", 8, inputs, admission, partial(ebola, last), ("age",))

    def reported(self, known):
        tiers = {}
        for stage, slots in self.slots.items():
            own = [n for n in STAGES[stage][2] if n != "ebola-ct" or stage == "admission"]
            if any(f"{name}@{stage}" in known for name in own):
                tiers[stage] = {ebola(stage, v)[1] for v in self.completions(known, slots)}
        settled = [stage for stage in tiers if len(tiers[stage]) == 1]
        stands = settled and tiers[settled[-1]] == {"high"}
        stage = settled[-1] if stands else ["admission", *tiers][-1]
        return stage, partial(ebola, stage), self.slots[stage]


CASES = {
    "ebv": EBV,
    "aml": AML,
    "mcl": MCL,
    "rt": RT,
    "rt-dosimetry": RT_WITH_DOSIMETRY,
    **{f"ebola-{stage}": EbolaCase(stage) for stage in STAGES},
}

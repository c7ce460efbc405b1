"""eMIPI against Table 2 of Zaccaria 2022, on every profile."""

from collections import Counter, namedtuple
from datetime import date
from itertools import product

import pytest

from cds.fhir.stories import LOINC, SNOMED, Story, quantity
from tests.support import assessment

# True is abnormal, high or present.
Profile = namedtuple("Profile", "albumin ki67 ldh lymphocytes platelets marrow symptoms")
PROFILES = [Profile(*flags) for flags in product((False, True), repeat=7)]

TABLE_2 = {
    1: lambda p: not (p.lymphocytes or p.symptoms or p.albumin or p.ki67 or p.ldh or p.platelets),
    2: lambda p: p.albumin,
    3: lambda p: not p.albumin and p.ki67 and not p.platelets,
    4: lambda p: not p.albumin and p.ki67 and p.marrow and p.symptoms,
    5: lambda p: not p.albumin and p.ki67 and p.marrow and not p.lymphocytes and p.platelets,
    6: lambda p: not p.albumin and not p.ki67 and p.marrow and p.symptoms and p.ldh,
    7: lambda p: (
        not p.albumin
        and not p.ki67
        and p.marrow
        and p.symptoms
        and not p.ldh
        and not p.lymphocytes
        and not p.platelets
    ),
}

# Each analyte's normal and abnormal value, on either side of a limit.
LOWER_LIMITS = {"albumin": (3.4, 3.39), "lymphocytes": (1, 0.99), "platelets": (150, 149)}
UPPER_LIMITS = {"albumin": (5.4, 5.41), "lymphocytes": (5, 5.01), "platelets": (450, 451)}


def tier_in_paper(profile):
    tiers = {"low" if n == 1 else "high" for n, formula in TABLE_2.items() if formula(profile)}
    assert len(tiers) <= 1
    return tiers.pop() if tiers else "intermediate"


def story_of(profile, limits):
    story = Story("p", date(2024, 3, 1), 60)
    story.condition((SNOMED, "443487006"), 0)
    story.result((LOINC, "1751-7"), 1, limits["albumin"][profile.albumin], "g/dL")
    story.result((LOINC, "731-0"), 1, limits["lymphocytes"][profile.lymphocytes], "10*9/L")
    story.result((LOINC, "777-3"), 1, limits["platelets"][profile.platelets], "10*9/L")
    story.result((LOINC, "29593-1"), 1, 30 if profile.ki67 else 29.9, "%")
    normal = [{"high": quantity(250, "U/L")}]
    story.result((LOINC, "14804-9"), 1, 250 if profile.ldh else 249, "U/L", referenceRange=normal)
    story.state("marrow-involvement", 1, profile.marrow)
    story.state("b-symptoms", 1, profile.symptoms)
    return story


@pytest.mark.parametrize("limits", [LOWER_LIMITS, UPPER_LIMITS], ids=["lower", "upper"])
def test_every_profile_gets_the_papers_tier(limits):
    answers = {p: assessment(story_of(p, limits), "mcl-emipi", 10) for p in PROFILES}
    assert {p: (a.status, a.tier) for p, a in answers.items()} == {
        p: ("scored", tier_in_paper(p)) for p in PROFILES
    }
    assert Counter(a.tier for a in answers.values()) == {"low": 2, "intermediate": 35, "high": 91}


def test_intermediate_says_so_exactly_when_one_normal_value_would_make_it_high():
    for profile in (p for p in PROFILES if tier_in_paper(p) == "intermediate"):
        flips = any(
            tier_in_paper(profile._replace(**{f: False})) == "high" for f in Profile._fields
        )
        notes = assessment(story_of(profile, LOWER_LIMITS), "mcl-emipi", 10).notes
        assert any("not monotonic" in note for note in notes) == flips, profile

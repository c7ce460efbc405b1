"""HLA typings and match grades, against hand-worked cases and a brute-force count."""

import random
from itertools import product

import pytest

from cds.chart.resources import Valued
from cds.chart.values.match_grades import mismatched_loci
from cds.models.derivations.donors.hla_comparison import compare, mismatch_counts
from cds.models.derivations.donors.hla_notation import LOCI, NotATyping, parse_typing


def compared(patient, donor):
    """Each person is one text, or a list of them."""
    people = [[*map(parse_typing, [p] if isinstance(p, str) else p)] for p in (patient, donor)]
    return [compare(x, *([t[x] for t in typed if x in t] for typed in people)) for x in LOCI]


def reads_as(text, locus=None):
    typing = parse_typing(text, locus)
    return "; ".join(compare(name, [typing[name]], []).patient for name in LOCI if name in typing)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A*02:01, A*24:02", "A*02:01, 24:02"),
        ("HLA-A*02:01:01G+HLA-A*24:02:01:02", "A*02:01, 24:02"),
        ("hla#3.53.0#HLA-A*02:01+HLA-A*03:01", "A*02:01, 03:01"),
        ("02:01 24:02", "A*02:01, 24:02"),
        ("*02:01;*24:09N", "A*02:01, 24:09N"),
        ("Allele 1: A*02:01\nAllele 2: A*24:02 (by NGS)", "A*02:01, 24:02"),
        ("A1: 02:01", "A*02:01, ?"),
        ("a*0201, a*240201", "A*02:01, 24:02"),
        ("A*9201", "A*02:101, ?"),
        ("A*02:XX, A*24:ABCD", "A*02, 24"),
        ("A*02AB, 24XX", "A*02, 24"),
        ("A*02:01/05/02:06, A*24:02", "A*02, 24:02"),
        ("A*02:01/A*24:02", "A*02/24, ?"),
        ("A*02:01 or A*02:05", "A*02, ?"),
        ("A2, A24(9)", "A*02, 24"),
        ("A2/A24", "A*02, 24"),
        ("A23/24", "A*23/24, ?"),
        ("A9, A203", "A*02, 23/24"),
        ("A24, -", "A*24, ?"),
        ("A24 x2", "A*24, 24"),
        ("A*02:01 (homozygous)", "A*02:01, 02:01"),
        ("B*15:01 (B62), B*44:02 (Bw4)", "B*15:01, 44:02"),
        ("A2,24 B60,64 Bw4 Bw6 Cw7 DR17,103 DR52 DQ2", "A*02, 24; B*14, 40; DRB1*01, 03"),
        ("HLA-A: 2, 24; HLA-DR: 15, 4", "A*02, 24; DRB1*04, 15"),
        ("DRB1*15:01, DRB5*01:01, DQB1*06:02, DPB1*04:01, C*07:02", "DRB1*15:01, ?"),
        ("A*01:01~B*08:01+A*02:01~B*07:02", "A*01:01, 02:01; B*07:02, 08:01"),
        ("HLA-B*07:02+HLA-B*08:01^HLA-DRB1*03:01", "B*07:02, 08:01; DRB1*03:01, ?"),
        ("A*01:01+A*02:01|A*01:02+A*02:05", "A*01:01, 02:01 or 01:02, 02:05"),
    ],
)  # fmt: skip
def test_notations(text, expected):
    assert reads_as(text, "A") == expected


@pytest.mark.parametrize(
    "text",
    [
        "A2 negative", "Antibodies to A2, A24", "See report", "A1, A2, A3", "A4", "A*02.01",
        "A*02: 01", "2026-07-01", "A2?", "Donor A*02:01, patient A*24:02", "A*02:01^A*24:02",
        "A2 " * 7000, "A" + "1" * 5000,
    ],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_what_is_not_a_typing_is_refused(text):
    with pytest.raises(NotATyping):
        parse_typing(text, "A")


REST = " B*07:02 B*44:02 DRB1*15:01 DRB1*04:01"


@pytest.mark.parametrize(
    ("patient", "donor", "expected"),
    [
        ("A*02:01 A*24:02", "A*24:02:01G A*0201", {0}),
        ("A*02:01 A*24:02", "A*02:01 A*11:01", {1}),
        ("A*02:01 A*24:02", "A*02:05 A*24:02", {0, 1}),  # by allele only
        ("A*02:01 A*02:01", "A*02:01 A*11:01", {0, 1}),  # host-versus-graft only
        ("A*02:01 A*24:02", "A*02:01", {0, 1}),
        ("A*02:01 A*24:09N", "A*02:01 A*02:01", {0}),
        ("A2 A24", "A2 A9", {0, 1}),
        ("A2 A24", "A2 A23", {1}),
        (["A2 A24", "A*02:01 A*24:02"], "A*02:01 A*24:02", {0}),
        (["A*02:01", "A*24:02"], "A*02:01 A*11:01", {1}),
        (["A*02:01 A*24:02", "A*01:01 A*03:01"], "A*02:01 A*11:01", {0, 1}),
    ],
)
def test_counts(patient, donor, expected):
    patient = [text + REST for text in ([patient] if isinstance(patient, str) else patient)]
    assert mismatch_counts(compared(patient, donor + REST)) == expected


def test_a_group_may_hold_another_protein():
    assert not compared("DRB1*14:01:01G DRB1*04:01", "DRB1*14:54 DRB1*04:01")[2].differs
    assert compared("DRB1*14:01 DRB1*04:01", "DRB1*14:54 DRB1*04:01")[2].differs


# For each locus, two splits of a broad antigen, and two other families. The last is never typed.
WORLD = {"A": (9, 23, 24, 2, 3), "B": (12, 44, 45, 7, 8), "DRB1": (2, 15, 16, 4, 7)}


def random_copy(rng, gene):
    """A copy as a laboratory might write it, and each (family, protein, is null) it allows."""
    broad, *families = WORLD[gene]
    family, protein = rng.choice(families[:3]), rng.choice([1, 1, 2])

    def any_of(*chosen):
        return [(each, number, False) for each in chosen for number in (1, 2, 3, 4)]

    exact = f"{gene}*{family:02}:{protein:02}", [(family, protein, False)]
    return rng.choice(
        [
            *[exact] * 6,
            (f"{gene}*{family:02}:09N", [(family, 9, True)]),
            (f"{gene}*{family:02}:01/02", [(family, 1, False), (family, 2, False)]),
            (f"{gene}*{family:02}:XX", any_of(family)),
            (f"{gene[:2]}{broad}", any_of(*families[:2])),
            ("", any_of(*families)),
        ]
    )


def brute_force(copies):
    """Tries every true genotype. Gives the answers for each direction and number of fields."""
    found = {(direction, fields): set() for direction in (0, 1) for fields in (1, 2)}
    for alleles in product(*copies):
        for (direction, fields), answers in found.items():
            people = [{a[:fields] for a in pair if not a[2]} for pair in (alleles[:2], alleles[2:])]
            answers.add(bool(people[direction] - people[1 - direction]))
    return found


def test_counts_agree_with_trying_every_genotype():
    rng, seen = random.Random(13), set()
    for _ in range(250):
        copies = [[random_copy(rng, gene) for _ in range(4)] for gene in WORLD]
        texts = [", ".join(c[0] for four in copies for c in four[at : at + 2]) for at in (0, 2)]
        loci = [brute_force([allowed for _, allowed in four]) for four in copies]
        expected = {sum(each) for way in loci[0] for each in product(*(x[way] for x in loci))}
        assert mismatch_counts(compared(*texts)) == expected, texts
        seen.add(frozenset(expected))
    assert len(seen) >= 6


def test_any_text_is_parsed_or_refused():
    pieces = "A B DRB1 DR Bw Cw HLA- * * : 02 24 01 15 7 0201 XX N G / | + ^ ~ , ( ) or # x2 . é"
    rng, parsed = random.Random(7), 0
    for _ in range(6000):
        text = "".join(rng.choices([*pieces.split(), " ", " "], k=rng.randint(1, 9)))
        try:
            typing = parse_typing(text, rng.choice([None, *LOCI]))
        except NotATyping:
            continue
        for locus, genotypes in typing.items():
            parsed += 1
            # A typing can always be a match for itself.
            assert all(False in way for way in compare(locus, [genotypes], [genotypes]).ways), text
    assert parsed > 200


def test_a_long_list_of_alternatives_still_includes_each():
    listed = "|".join(f"A*02:{n:02}/02:{n + 500}+A*24:{n:02}" for n in range(1, 400))
    assert compared(listed, "A*02:77 A*24:77")[0].shares
    assert compared(listed, "A*02:77 A*11:01")[0].is_mismatched


@pytest.mark.parametrize("loci", [3, 4, 5, 6])
def test_a_grade_gives_the_counts_of_every_donor_with_a_shared_haplotype(loci):
    for matched in range(loci, 2 * loci + 1):
        donors = (d for d in product([0, 1], repeat=loci) if 2 * loci - sum(d) == matched)
        found = mismatched_loci(Valued(value_string=f"{matched}/{2 * loci}"))
        assert set(found) == {sum(donor[:3]) for donor in donors}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5/10 match", {3}), ("HLA 3 / 6 matched", {3}), ("Haplo (5/10)", {3}), ("7 of 8", {0, 1}),
        ("1/6 mismatch", {1}), ("1/6", {1, 3}), ("11/10", set()), ("5/10/2026", set()),
        ("5-10", set()), ("2/3", set()), ("not 5/10", set()), (">5/10", set()),
    ],
)  # fmt: skip
def test_grades_as_written(text, expected):
    assert set(mismatched_loci(Valued(value_string=text))) == expected

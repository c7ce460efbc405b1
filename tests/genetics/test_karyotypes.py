"""Karyotypes against ELN 2017's Table 5 and ISCN's rules. Every gene is negative."""

import random

import pytest

from cds.chart.genetics.karyotypes import LONGEST_TEXT, read_karyotype
from tests.genetics.records import A, F, I, groups, patient, plain

OPEN = {F, I, A}
KARYOTYPES = {
    (F,): [
        "45,X,-Y,t(8;21)(q22;q22.1)[20]",
        "46,XY,t(8;12;21)(q22;p13;q22)[20]",
        "46,XX,ins(21;8)(q22;q13q22)[20]",
        "46,XX,t(16;16)(p13.1;q22)",
        "46,XX,Inv(16)(p13,1q22)(13)",
        "46,XX,inv(16)(p13;q22)[20]",
        "46,XX,t(8,21)(q22,q22)[20]",
        "46,XY,inv(16)[20]",
        "t(8;21)(q22;q22)",
        "49,XY,+8,inv(16)(p13q22),+21,+22[20]",
        "45,XY,t(8;21)(q22;q22),-18[20]",
        "46,XY,t(8;21)(q22;q22),inc[5]",
    ],
    (I,): [
        "46XY", "[46,XY]", "46, XX [20].", "Normal male karyotype", "Karyotype: 46,XY[20]",
        "46,XY[20] Normal male karyotype", "46,XY, normal male", "46,XY[20]. No evidence of -7.",
        "46,XX[20].nuc ish(RUNX1T1x2,RUNX1x2)[200],(KMT2Ax2)[200]",
        "46,XY[20]. FISH negative for inv(16) and BCR-ABL1",
        "47,XY,+8[4]/46,XY[16]",
        "45,X,-Y[20]",
        "92,XXYY[9]/46,XY[11]",
        "48,XY,+8,+13[20]",
        "46,XY,del(7)(q22)[20]",
        "46,XY,del(5)(p14)[20]",
        "46,XY,del(17)(q2?4)[20]",
        "46,XY,del(11)(q23)[20]",
        "46,XY,t(8;21)(q13;p12)[20]",
        "46,XY,inv(3)(p21q26)[20]",
        "49,XY,+6,+8,t(9;11)(p21.3;q23.3),+19[20]",
        # Too few cells to be a clone.
        "45,XY,-7[2]/46,XY[18]",
        "46,XY,del(5)(q13q33)[1]/46,XY[19]",
        "46,XY,t(8;21)(q22;q22)[1]/46,XY[19]",
        # Two abnormalities, once the inborn and the repeated are left out.
        "49,XY,+8,+13,+21c[20]",
        "48,XY,+8,inv(9)(p12q13),+13[20]",
        "49,XXYc,+8,+13[20]",
        "47,XY,der(4)t(4;12)(q12;p13),+8,der(12)t(4;12)[20]",
        "48,XY,+8,+13[5]/47,idem,-8[15]",
        "47,XY,+7[5]/46,sl,-7,del(9)(q22)[15]",
    ],
    (A,): [
        "45,XY,-7[3]/46,XY[17]",
        "45,XY,\u22127[20]",
        "45,XY,-7[2]/46,idem,+8[2]/46,XY[16]",
        "46,XY[10] 45,XY,-7[10]",
        "45,XX,-5", "45,XX,-17[cp4]",
        "46,XX,del(5)(q1 3q33)[2]/46,XX[18]",
        "46,XX,del(5)(q?)[20]",
        "46,XX,i(17)(q10)[20]",
        "46,XX,add(17)(p11.2)[20]",
        "45,XX,dic(17;20)(p11.2;q11.2)[20]",
        "45,XX,der(17;18)(q10;q10)[20]",
        "46,XY,t(6;9)(p23;q34)[20]",
        "46,XY,t(9;22)(q34.1;q11.2)[20]",
        "46,XY,Inv(3)(q21q26.2)[20]",
        "46,XY,t(3;3)(q21;q26)[20]",
        "46,XY,t(11;19)(q23;p13.1)[20].ish t(11;19)(5'KMT2A+;3'KMT2A+)",
        "46,XY,ins(10;11)(p12;q23q13)[20]",
        "49,XY,+8,+13,+21[20]",
        "47,XY,+8[5]/48,sl,+13[5]/49,sdl1,+21[5]",
        "49,XY,+8,+2mar[20]",
        "44,XY,-13,-18[20]",
        "45,XY,del(9)(q22),-18[20]",
        "47,XY,+mar.ish der(8)(D8Z2+)[12]/45,XY,-7[8]",
        "47,XY,+r[12].ishr(8)(D8Z2+)[3]/45,XY,-7[8]",
        "45,XY,-7,der(4)ins(4)(4;?)(p14;?),(dic(8;12)(p12;p11.2)x2[20])",
        "45,XY,-7[20] with a comment",
        "44,XY,-3,-5,del(12)9p11.2)[20]",
    ],
    (I, A): [
        "45,XY,?-7[20]",
        "46,XY,?del(5)(q13q33)[20]",
        "46,XY,add(5)(q13)[20]",
        "46,XY,t(6;11)[20]",
        "46,XY,del(17)(?)[20]",
        "46,XY,del(5)(q13) or del(4)(q21)[20]",
        "48~50,XY,+8,+1~3mar[cp20]",
        "46,XY,-7,+r(7)[20]",
        "45,XY,t(1;2)(p31;q21),-7[2]/46,XY[18]",
        "44,X,-Y,-18[20]",
        "47,XY,+8[20].nuc ish(KMT2Ax2)(5'KMT2A sep 3'KMT2Ax1)[150/200]",
        "46,XY[20]. FISH shows monosomy 7",
    ],
    (F, I): [
        "46,XY,inv(16)(p13.(1q22)[20]",
        "46,XY,?t(8;21)(q22;q22)[20]", "46,XY[20].ish inv(16)(p13.1)(q22)",
    ],
    (F, A): [
        "46,XY,t(8;21)[9]/46,XY,###[9]",
        "46,XY,t(9;22)(q34;q11.2),inv(16)(p13q22)[20]",
        "45,XY,-7,inv(16)(p13q22)[20]",
    ],
    (F, I, A): [
        "46,XY,t(15;17)(q24;q21)[20]",
        "49,XY,+8,+13,t(15;17)(q22;q12),+21[20]",
        "No growth", "Culture failed", "See report", "Abnormal male karyotype", "not normal",
        "46,XY[2]", "45,XY[20]", "46,XY,", "46", "46,XY,inc[20]", "47,idem,+8[20]",
        "46,XY,del(9)(q22", "46,XY, illegible", "46,XY[10]/4#,XY,-7[10]", "4#,XY,-7[10]/46,XY[10]",
        "46,XY,t(8;21)(q22;q22),+8[1#",
        "46,XY[10]/", "46,XY,+23[20]", "46,XY[3]//46,XX[17]", "//46,XX[20]",
        "46,XY[20] Abnormal result, see comment",
        "46,XY zzz", "45,XY,-7 zzz ]", "45,X zzz 12]", "46,XY,t(8;21)(qzzz;q22)[1]",
        "46,XY,inv(16)(p13.zzz", "45,XY,inv(16)(p13q22),-Y[1#,XY,+mar[3]",
        "46,XY[20].nuc ish(D7S486x1)[80/200]",
        "46,XY[20]" + " x" * LONGEST_TEXT,
    ],
}  # fmt: skip


def groups_of(karyotype):
    return groups(plain(patient(), karyotype))


@pytest.mark.parametrize("expected", KARYOTYPES, ids="-".join)
def test_a_karyotype_leaves_these_groups(expected):
    found = {text[:80]: groups_of(text) for text in KARYOTYPES[expected]}
    assert {text: left for text, left in found.items() if left != set(expected)} == {}


def test_a_failed_culture_is_told_from_what_cannot_be_read():
    texts = ("No analyzable metaphases", "46,XY,zzz[20]", "46,XY,inc[20]", "46,XY[20]")
    reaches = [read_karyotype(text).reach for text in texts]
    assert reaches == ["failed", "unreadable", "incomplete", "whole"]


ABNORMALITIES = [
    "+8", "+21", "-7", "-18", "-Y", "+mar", "del(5)(q13q33)", "del(9)(q22)", "t(8;21)(q22;q22)",
    "inv(16)(p13.1q22)", "t(9;11)(p22;q23)", "t(6;11)(q27;q23)", "i(17)(q10)", "add(12)(p13)",
    "der(7)t(3;7)(q11.2;q21)", "?del(20)(q11.2)", "+21c",
]  # fmt: skip


def random_clones(rng):
    def clone():
        listed = rng.sample(ABNORMALITIES, rng.choice([0, 1, 1, 2, 3]))
        count = 46 + sum({"+": 1, "-": -1}.get(each[0], 0) for each in listed)
        return ",".join([str(count), "XY", *listed]) + f"[{rng.choice([1, 2, 3, 12, 'cp5'])}]"

    return [clone() for _ in range(rng.randint(1, 3))]


def test_the_order_of_clones_and_spacing_do_not_matter():
    rng = random.Random(1)
    for _ in range(500):
        clones = random_clones(rng)
        first = read_karyotype("/".join(clones))
        rng.shuffle(clones)
        spaced = "".join(
            c + " " * (rng.random() < 0.3 and not c.isalnum()) for c in "/".join(clones)
        )
        second = read_karyotype(rng.choice([spaced, spaced.upper()]))
        assert first.reach != "unreadable"
        assert (first.reach, set(first.clones)) == (second.reach, set(second.clones)), spaced


def test_damaging_a_clone_can_only_widen_the_answer():
    rng = random.Random(2)
    for _ in range(200):
        text = "/".join(random_clones(rng))
        at = rng.randrange(len(text))
        junk = rng.choice(["#", "\ufffd", "@@", "zzz", " zzz ", "%"])
        damaged = text[:at] + junk + text[at + rng.randint(0, 6) :]
        assert groups_of(text) <= groups_of(damaged), (text, damaged)


def test_no_text_makes_it_fail():
    rng = random.Random(3)
    pieces = [*ABNORMALITIES, *"()[]<>;,/?~-+.x 0", "46,XY", "idem", "sdl9", "or", "ish", "der(?)"]
    texts = ["".join(rng.choices(pieces, k=rng.randint(0, 12))) for _ in range(3000)]
    texts += ["46,XY," + piece * (9000 // len(piece)) for piece in pieces]
    reaches = {read_karyotype(rng.choice(["", "46,XY,"]) + text).reach for text in texts}
    assert reaches == {"whole", "incomplete", "unreadable", "failed"}

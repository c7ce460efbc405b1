"""Eclipse's DVH exports, as its versions and their users save them."""

import gzip

import pytest

from cds.dosimetry.treatment_plan import PlanError, PlanPatient
from tests.dosimetry.plans import (
    PELVIS,
    comparison,
    dose,
    export,
    export_header,
    export_plan,
    export_structures,
    figures,
    plans_in,
)

EXPECTED = {"Body": (24310.5, 57.912), "GTVn": (12.4, 57.1), "PTV_5500": (61.0, 57.912)}
TEXT = export(name="Démo, Plan")


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("latin-1"),
        gzip.compress(TEXT.encode()),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", "  \n"),
        TEXT.replace("cm³", "cc", 1),
        TEXT.replace("cm³", "cmÂ³"),
        TEXT.replace(".", ",").replace("Cover,", "Cover."),
        TEXT.replace("24310.5", "24310,5"),
        TEXT.rstrip(),
        TEXT + "Structure: Iso\nPlan: Pelvis\nCourse: C1\nVolume [cm³]: N/A\n",
    ],
    ids=range(13),
)
def test_every_form_of_a_file_gives_eclipses_own_figures(content):
    assert figures(content) == EXPECTED
    assert plans_in(content)[0].patient == PlanPatient("0012345", "Démo, Plan")


@pytest.mark.parametrize(
    ("prescribed", "isodose", "unit", "most", "grays"),
    [
        ("Prescribed dose [cGy]: 5500.0", "100.0", "cGy", "5791.2", 57.912),
        ("Prescribed dose [cGy]: 5500.0", "100.0", "%", "102.6", 56.43),
        ("Total dose [Gy]: 45.000", "100.0", "%", "110.0", 49.5),
        ("Total dose [Gy]: 45.000", "90.0", "%", "110.0", 55),
        ("Total dose [Gy]: not defined", "not defined", "Gy", "61.5", 61.5),
    ],
)
def test_a_dose_is_turned_into_grays(prescribed, isodose, unit, most, grays):
    text = export_plan("Pelvis", prescribed, isodose) + export_structures({"A": (1, most)}, unit)
    assert figures(export_header() + text) == {"A": (1, grays)}


@pytest.mark.parametrize(
    "plan",
    [
        export_plan("Pelvis", "Total dose [Gy]: not defined", "not defined", key="Plan sum"),
        export_plan(prescribed="Prescribed dose [cGy]: 0.0"),
        export_plan(prescribed=""),
        export_plan("Another"),
    ],
)
def test_a_relative_dose_with_no_prescription_is_refused(plan):
    with pytest.raises(PlanError, match=r"file1: .*relative.*no prescription"):
        plans_in(export_header() + plan + export_structures(unit="%"))


def test_a_comparison_keeps_its_plans_apart():
    total, first = plans_in(comparison())
    assert (total.name, total.structures[2].dmax_gy) == ("Sum", 66.2)
    assert (first.name, first.structures[2].dmax_gy) == ("Pelvis", 57.912)
    assert "plan sum" in total.notes[0]


def test_each_plan_in_a_comparison_has_its_own_prescription_even_under_one_name():
    def course(text):
        return text.replace("C1", "C2")

    structures = export_structures({"A": (1, "110.0")}, "%")
    plans = export_plan() + course(export_plan(prescribed="Prescribed dose [Gy]: 10.0"))
    found = plans_in(export_header() + plans + structures + course(structures))
    doses = {plan.name: plan.structures[0].dmax_gy for plan in found}
    assert doses == {"Pelvis (C1)": 60.5, "Pelvis (C2)": 11}


def test_points_of_interest_are_only_named():
    points = {"Iso": ("0.0", "55.0"), "Point A": ("N/A", "N/A")}
    (plan,) = plans_in(export(points | PELVIS | {"Last": ("0.0", "N/A")}))
    assert [each.name for each in plan.structures] == list(PELVIS)
    assert plan.empty == ["Iso", "Point A", "Last"]


def test_a_structure_that_the_grid_does_not_cover_has_only_a_bound():
    start = export_header() + export_plan()
    part = plans_in(start + export_structures(cover="81.5"))[0].structures[0]
    assert (part.dmax_at_least_gy, part.note) == (
        57.912,
        "only 81.5% of it is inside the dose grid",
    )
    assert figures(start + export_structures(cover="0.0"))["GTVn"] == (12.4, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.replace("Structure:", "Struktur:").replace("Volume", "Volumen"), "unknown language"),
        (TEXT.replace("Max Dose", "Dose max."), "unknown language"),
        (TEXT[: TEXT.rindex("7.912")], "cut short"),
        (TEXT[: TEXT.rindex("Min Dose")], "cut short"),
        (TEXT.replace("24310.5", "24,310"), "both decimal marks"),
        (TEXT.replace("24310.5", "24 310.5"), "not a plain number"),
        (TEXT.replace("cm³", "%"), "not cm³"),
        (TEXT.replace("Max Dose [Gy]", "Max Dose [rad]"), "not Gy or cGy"),
        (TEXT + export(patient="7"), "more than one export"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (gzip.compress(TEXT.encode())[:-20], "damaged or cut short"),
        (b"", "empty"),
        (b"PK\x03\x04", "zip archive"),
        (b"patient,outcome\n1,0\n", "neither an Eclipse DVH export nor DICOM"),
    ],
    ids=lambda each: each if len(each) < 40 and isinstance(each, str) else "",
)
def test_a_file_that_cannot_be_trusted_is_refused_by_name(content, cause):
    with pytest.raises(PlanError, match=f"file1: .*{cause}"):
        plans_in(content)


@pytest.mark.parametrize("other", [export(), dose()], ids=["export", "dose"])
def test_an_export_is_not_mixed_with_other_files(other):
    with pytest.raises(PlanError, match="give it alone"):
        plans_in(export(), other)

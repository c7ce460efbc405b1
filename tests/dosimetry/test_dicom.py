"""Volumes and maximum doses from DICOM, against shapes whose truth is worked out by hand."""

import gzip
import io
import math
from contextlib import suppress

import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.uid import CTImageStorage, DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian
from pytest import approx  # noqa: PT013

from cds.dosimetry.treatment_plan import PlanError
from tests.dosimetry.plans import (
    FRAME,
    dose,
    encoded,
    figures,
    item,
    pelvis,
    plans_in,
    prism,
    rt_plan,
    slope,
    square,
    structure_set,
)

# The package sets this filter too, but pytest puts its own in front.
pytestmark = pytest.mark.filterwarnings(r"ignore:::pydicom\..*")

# It is 10 x 10 x 6 mm with its end caps, and its hottest corner is at 8, 1, 5.
BOX = {"Box": prism(5, (0, 2, 4), x=3, y=-4)}
IN_BOX = {"Box": approx((0.6, slope(8, 1, 5)), abs=1e-3)}
DOSE = dose()


def measured(contours, grid=DOSE, **others):
    (plan,) = plans_in(structure_set({"It": contours, **others}), grid)
    return plan.structures[0]


def peak_at(*place):
    """70 Gy at one node, and 10 Gy at all the others."""
    return dose(
        lambda *node: 10 + 60 * np.all([a == b for a, b in zip(node, place, strict=True)], 0)
    )


@pytest.mark.parametrize(
    "grid",
    [
        {},
        {"orientation": (-1, 0, 0, 0, -1, 0)},
        {"orientation": (-1, 0, 0, 0, 1, 0)},
        {"orientation": (1, 0, 0, 0, -1, 0)},
        {"orientation": (0, -1, 0, 1, 0, 0)},
        {"orientation": (0, 1, 0, 1, 0, 0)},
        {"orientation": (1, 0, 0, 0, 0, -1)},
        {"orientation": (0, 1, 0, 0, 0, -1)},
        {"orientation": (0.8, 0.6, 0, -0.6, 0.8, 0)},
        {"is_absolute": True},
        {"is_absolute": True, "orientation": (-1, 0, 0, 0, 1, 0)},
        {"offsets": range(0, -61, -3)},
        {"offsets": range(0, -61, -3), "is_absolute": True},
        {"offsets": (0, 10, 20, 28, 31, 33, 34, 40, 60)},
        {"syntax": ImplicitVRLittleEndian},
    ],
    ids=str,
)
def test_every_way_to_lay_out_one_dose_gives_the_same_figures(grid):
    assert figures(structure_set(BOX), dose(**grid)) == IN_BOX


def test_files_may_be_gzipped_in_any_order_and_among_images():
    image = encoded(CTImageStorage, "2.25.9", Modality="CT")
    assert figures(image, gzip.compress(DOSE), DOSE, gzip.compress(structure_set(BOX))) == IN_BOX


def test_files_need_no_preamble_or_meta_information():
    def bare(content):
        dataset = pydicom.dcmread(io.BytesIO(content))
        dataset.preamble = None
        del dataset.file_meta
        dataset.save_as(stream := io.BytesIO(), implicit_vr=True)
        return stream.getvalue()

    assert figures(bare(structure_set(BOX)), bare(DOSE)) == IN_BOX


def test_a_hole_is_left_out_and_an_island_in_it_is_counted():
    ring = prism(20, (0, 3)) + prism(10, (0, 3))
    assert measured(ring).volume_cm3 == approx((40**2 - 20**2) * 6 / 1000)
    assert measured(ring, peak_at(0, 0, 0)).dmax_gy == approx(10)
    with_island = measured(ring + prism(3, (0, 3)), peak_at(0, 0, 0))
    assert with_island.volume_cm3 == approx((40**2 - 20**2 + 6**2) * 6 / 1000)
    assert with_island.dmax_gy == approx(70)


def test_a_hole_may_be_drawn_as_a_keyhole():
    def keyhole(z):
        outer, inner = square(20, z), square(10, z)
        return [*outer, outer[0], inner[0], *inner[::-1]]

    assert measured([keyhole(0), keyhole(3)]).volume_cm3 == approx(1200 * 6 / 1000)


def test_separate_contours_on_a_slice_add_up_and_a_repeated_one_counts_once():
    found = measured(prism(2, (0, 3), x=-15) + prism(3, (0, 3), x=15) + prism(3, (0,), x=15))
    assert (found.volume_cm3, found.dmax_gy) == approx(((16 + 36) * 6 / 1000, slope(18, 3, 4.5)))


def test_a_structure_smaller_than_a_voxel_has_a_dose():
    assert measured(prism(0.2, (1, 2), x=1, y=1)).dmax_gy == approx(slope(1.2, 1.2, 2.5))


def test_a_peak_between_two_slices_is_found():
    assert measured(prism(5, (-4, 1, 6)), peak_at(0, 0, 3)).dmax_gy == approx(70)


SCAN = prism(25, range(-21, 22, 3))


@pytest.mark.parametrize(
    ("planes", "others", "height"),
    [
        ((0, 5, 10, 12.5, 15), {}, 15 + 2.5 + 1.25),
        ((0, 1, 3, 6, 10), {}, 10 + 0.5 + 2),
        ((6, 0, 3), {}, 9),
        ((-18, -15, -12, 12, 15), {}, 15),
        ((0, 3, 9, 12), {}, 12),
        ((-18, -15, 0, 15, 18), {}, 15),
        ((0,), {"Body": SCAN}, 3),
        ((1,), {"Body": SCAN}, 3),
        ((-18, 18), {"Body": SCAN}, 6),
        ((0, 3, 9, 15), {"Body": SCAN}, 12),
        ((-6, 0, 6), {"Body": SCAN}, 18),
        ((0.5, 1.5, 2.5), {"Body": SCAN}, 3),
        ((0, 2), {"Body": prism(25, (-10, -5, 0, 2, 4))}, 2.5 + 2 + 1),
    ],
)
def test_each_plane_reaches_halfway_to_the_next_slice(planes, others, height):
    assert measured(prism(5, planes), **others).volume_cm3 == approx(height / 10)


def test_the_dose_between_two_nodes_is_not_theirs():
    assert measured(prism(5, (-12, -9, 9, 12)), peak_at(0, 0, 0)).dmax_gy == approx(10)


def test_a_lone_plane_has_no_volume():
    found = measured(prism(5, (0,)))
    assert (found.volume_cm3, found.dmax_gy) == (None, None)
    assert "how thick" in found.note


@pytest.mark.parametrize(
    ("contours", "at_least"),
    [
        (prism(5, (0, 3), x=28), slope(30, 5, 4.5)),
        (prism(5, (0, 3), y=-28), slope(5, -23, 4.5)),
        (prism(5, (30, 33)), slope(5, 5, 30)),
        (prism(5, (0, 3), x=60), None),
        (prism(5, (60, 63)), None),
    ],
)
def test_a_structure_beyond_the_grid_has_its_volume_but_no_maximum(contours, at_least):
    found = measured(contours)
    assert (found.volume_cm3, found.dmax_gy) == (approx(0.6), None)
    assert found.dmax_at_least_gy == (at_least and approx(at_least))
    assert "outside the dose grid" in found.note


def test_contours_that_are_tilted_against_the_grid_have_no_maximum():
    tilted = [[(x, 0.8 * y - 0.6 * z, 0.6 * y + 0.8 * z) for x, y, z in c] for c in BOX["Box"]]
    found = measured(tilted)
    assert (found.volume_cm3, found.dmax_gy) == (approx(0.6, abs=1e-3), None)


def test_points_and_empty_structures_are_only_named():
    (plan,) = plans_in(structure_set(BOX | {"Iso": [[(0, 0, 0)]], "Unused": []}), DOSE)
    assert ([each.name for each in plan.structures], plan.empty) == (["Box"], ["Iso", "Unused"])


@settings(max_examples=25)
@given(st.lists(st.floats(1, 20), min_size=3, max_size=30), st.booleans())
def test_any_star_has_its_triangles_area_and_its_hottest_corners_dose(radii, is_clockwise):
    turn = 2 * math.pi / len(radii) * (-1 if is_clockwise else 1)
    star = [(r * math.cos(n * turn), r * math.sin(n * turn)) for n, r in enumerate(radii)]
    area = sum(radii[n - 1] * r * abs(math.sin(turn)) / 2 for n, r in enumerate(radii))
    found = measured([[(x, y, z) for x, y in star] for z in (0, 2)])
    assert found.volume_cm3 == approx(area * 4 / 1000, abs=1e-3)
    assert found.dmax_gy == approx(max(slope(x, y, 3) for x, y in star), abs=1e-3)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"DoseUnits": "RELATIVE"}, "relative.*no prescription"),
        ({"DoseSummationType": "BEAM"}, "single beam's dose"),
        ({"DoseSummationType": "CONTROL_POINT"}, "single beam's dose"),
        ({"DoseSummationType": "FRACTION_SESSION"}, "single fraction's dose"),
        ({"DoseSummationType": None}, "unknown kind"),
        ({"DoseType": "ERROR"}, "difference between two doses"),
        ({"FrameOfReferenceUID": "2.25.99"}, "different frames of reference"),
        ({"FrameOfReferenceUID": "2.25.99", "PatientID": "9"}, "frames.*and of different patients"),
        ({"FrameOfReferenceUID": None}, "does not give its frame of reference"),
        ({"PatientID": "54321"}, "different patients.*ids"),
        ({"PatientName": "Demo^Other"}, "different patients.*names"),
        ({"PatientBirthDate": "19751202"}, "different patients.*birth dates"),
        ({"PixelData": None}, "no dose in three dimensions"),
        ({"Rows": 60_000, "Columns": 60_000}, "more than 33,554,432 points"),
        ({"Rows": 26}, "damaged"),
        ({"Rows": 24}, "more doses than its grid has points"),
        ({"GridFrameOffsetVector": list(range(5, 68, 3))}, "GridFrameOffsetVector"),
        ({"GridFrameOffsetVector": [0, 3]}, "GridFrameOffsetVector"),
        ({"DoseGridScaling": 0}, "impossible"),
        ({"syntax": DeflatedExplicitVRLittleEndian}, "deflated"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_dose_that_cannot_be_trusted_is_refused_by_name(changes, cause):
    with pytest.raises(PlanError, match=f"file2.*{cause}"):
        plans_in(structure_set(BOX), dose(**changes))


def test_a_structure_sets_own_list_of_frames_is_checked_too():
    def listing(uid, frame):
        frames = [item(FrameOfReferenceUID=uid)]
        return structure_set(BOX, frame, ReferencedFrameOfReferenceSequence=frames)

    assert figures(listing(FRAME, None), DOSE) == IN_BOX
    for frame in (FRAME, None):
        with pytest.raises(PlanError, match="different frames of reference"):
            plans_in(listing("2.25.99", frame), DOSE)


def test_a_plans_dose_is_used_and_its_beams_doses_are_passed_over():
    beam = dose(lambda x, y, z: x * 0 + 1, DoseSummationType="BEAM")
    assert figures(beam, structure_set(BOX), DOSE, beam) == IN_BOX


def test_a_fraction_group_is_the_whole_plan_only_if_the_plan_has_no_other():
    files = structure_set(BOX), dose(DoseSummationType="FRACTION")
    assert "one fraction group" in plans_in(*files)[0].notes[0]
    (plan,) = plans_in(*files, rt_plan())
    assert (plan.name, plan.notes) == ("Pelvis", [])
    with pytest.raises(PlanError, match="one of the plan's 2 fraction groups"):
        plans_in(*files, rt_plan(groups=2))


def test_of_two_structure_sets_only_the_one_that_the_plan_names_is_used():
    other = structure_set({"Other": prism(5, (0, 3))}, uid="2.25.8")
    assert figures(other, structure_set(BOX), DOSE, rt_plan()) == IN_BOX
    with pytest.raises(PlanError, match="file1 and file2: each is a structure set"):
        plans_in(other, structure_set(BOX), DOSE)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([DOSE], "no structure set"),
        ([structure_set(BOX)], "no dose"),
        ([structure_set(BOX), DOSE, peak_at(0, 0, 0)], "file2 and file3: each is a whole plan's"),
    ],
    ids=["dose", "structures", "two doses"],
)
def test_a_plan_is_one_structure_set_and_one_dose(files, cause):
    with pytest.raises(PlanError, match=cause):
        plans_in(*files)


def test_a_file_that_is_cut_short_anywhere_is_refused():
    structures, grid = pelvis()
    for length in range(0, len(structures), 13):
        with pytest.raises(PlanError):
            plans_in(structures[:length], grid)
    for length in (*range(0, 1200, 13), len(grid) - 4):
        with pytest.raises(PlanError):
            plans_in(structures, grid[:length])


@settings(max_examples=150)
@given(st.booleans(), st.integers(132, 1200), st.binary(min_size=1, max_size=4))
def test_damage_never_gives_any_other_error(is_in_dose, place, damage):
    files = [structure_set(BOX), DOSE]
    whole = files[is_in_dose]
    files[is_in_dose] = whole[:place] + damage + whole[place + len(damage) :]
    with suppress(PlanError):
        (plan,) = plans_in(*files)
        assert all(math.isfinite(each.volume_cm3 or 0) for each in plan.structures)


def test_a_gzip_bomb_is_refused():
    bomb = gzip.compress(DOSE) + gzip.compress(bytes(2**24)) * 64
    with pytest.raises(PlanError, match="file2: it is larger than 128 MiB, unzipped"):
        plans_in(structure_set(BOX), bomb)


def test_a_contour_of_thousands_of_corners_keeps_its_area():
    turns = np.linspace(0.1, 0.1 + 2 * math.pi, 5000, endpoint=False)
    circles = [[(20 * math.cos(turn), 20 * math.sin(turn), z) for turn in turns] for z in (0, 5)]
    assert measured(circles).volume_cm3 == approx(math.pi * 4, abs=1e-3)


def test_a_contour_that_would_take_too_long_is_refused():
    comb = [(n / 100, (-1) ** n * (10 + n / 1000), 0) for n in range(2500)]
    with pytest.raises(PlanError, match=r"file1.*too intricate"):
        measured([comb, square(5, 3)])

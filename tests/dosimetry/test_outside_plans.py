"""Other people's plans, against their own truth."""

import json

import pytest
from pytest import approx  # noqa: PT013

from tests.dosimetry.plans import figures
from tests.support import shared

FOLDER = shared("data", "plans")
TRUTHS = json.loads((FOLDER / "truth.json").read_text())


def found_and_true(truth):
    names = (truth[key] for key in ("dvh", "rtstruct", "rtdose") if key in truth)
    true = {each["name"]: (each["volume_cm3"], each["dmax_gy"]) for each in truth["structures"]}
    found = figures(*((FOLDER / name).read_bytes() for name in names))
    assert found.keys() == true.keys()
    return found, true


def test_an_export_gives_eclipses_own_figures():
    found, true = found_and_true(next(truth for truth in TRUTHS if "dvh" in truth))
    assert found == true


@pytest.mark.parametrize("truth", [truth for truth in TRUTHS if "analytic" in truth["basis"]])
def test_a_phantom_has_its_analytic_volume_and_dose(truth):
    found, true = found_and_true(truth)
    ((volume, dose),) = true.values()
    assert list(found.values()) == [(approx(volume, rel=0.03), approx(dose, abs=0.01))]


def test_a_real_plan_agrees_with_its_planning_systems_histograms():
    found, true = found_and_true(TRUTHS[-1])
    for name, (volume, dose) in true.items():
        assert found[name][1] == approx(dose, abs=1)
        # The body's histogram lacks 6% of what its contours enclose, all of it under 1 Gy.
        assert found[name][0] == approx(volume, rel=0.07 if name == "BODY" else 0.03, abs=0.6)

"""`cds dosimetry`, as a user runs it, and the table that it writes for `cds calibrate`."""

import csv
import json
import random
import stat
import sys
import tomllib
from statistics import fmean, stdev

import pytest
from pytest import approx  # noqa: PT013

from tests.dosimetry.plans import PELVIS, comparison, dose, export, pelvis
from tests.support.processes import cds
from tests.test_commands import refusal


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [folder / name for name in files]


def rows(path):
    return {row.pop("patient"): row for row in csv.DictReader(path.read_text().splitlines())}


def test_a_folder_of_one_plan_gives_each_structure(tmp_path):
    structures, grid = pelvis()
    write(tmp_path, rs=structures, rd=grid, report="Approved.")
    done = cds("dosimetry", tmp_path, "--json")
    body, *others = json.loads(done.stdout)
    assert others == [
        {"structure": "GTVn", "volume_cm3": 1.2, "dmax_gy": 54.5},
        {"structure": "PTV_5500", "volume_cm3": 0.576, "dmax_gy": 54.4},
    ]
    assert (body["volume_cm3"], body["dmax_gy"], body["dmax_at_least_gy"]) == (1200, None, 65.6)
    assert "Passed over" in done.stderr
    printed = cds("dosimetry", tmp_path).stdout
    assert ">= 65.600  part of it is outside the dose grid" in printed
    assert "Nodal GTV volume: 1.2 cm3, from GTVn" in printed


def test_a_comparison_names_each_structures_plan_or_gives_the_one_asked_for(tmp_path):
    (path,) = write(tmp_path, both=comparison())
    listed = json.loads(cds("dosimetry", path, "--json").stdout)
    assert [each["plan"] for each in listed] == ["Sum"] * 3 + ["Pelvis"] * 3
    last = json.loads(cds("dosimetry", path, "--json", "--plan", "sum").stdout)[-1]
    assert last == {"structure": "PTV_5500", "volume_cm3": 61, "dmax_gy": 66.2}
    assert "It has 'Sum' and 'Pelvis'" in refusal(cds("dosimetry", path, "--plan", "Boost"))


def test_a_refusal_is_one_line_that_names_the_file(tmp_path):
    files = write(tmp_path, rs=pelvis()[0], rd=dose(DoseSummationType="BEAM"))
    assert f"{files[1]}: it is a single beam's dose" in refusal(cds("dosimetry", *files))
    assert "absent: No such file" in refusal(cds("dosimetry", tmp_path / "absent"))


def test_without_the_extra_an_export_is_read_and_dicom_says_what_to_install(tmp_path):
    text, grid = write(tmp_path, text=export(), grid=dose())
    script = "import sys; sys.modules.update(numpy=None, pydicom=None)\n"
    script += "import cds.cli, cds.web.app; cds.cli.main()"
    done = cds("-c", script, "dosimetry", text, "--out", tmp_path / "t.csv", program=sys.executable)
    assert (done.returncode, list(rows(tmp_path / "t.csv"))) == (0, ["0012345"])
    assert "extra `dicom`" in refusal(cds("-c", script, "dosimetry", grid, program=sys.executable))


def test_a_bad_plan_is_named_and_the_others_are_kept(tmp_path):
    plans, out = tmp_path / "plans", tmp_path / "table.csv"
    structures, grid = pelvis(PatientID="dicom")
    write(plans / "a", rs=structures, beam=dose(PatientID="beam", DoseSummationType="BEAM"))
    write(plans / "b", rd=grid, cut=grid[:150], nobody=export(patient=""), both=comparison())
    write(plans, one=export(patient="twice"), two=export({"Body": (9000, "50")}, patient="twice"))
    write(plans, formula=export({"Body": PELVIS["Body"]}, patient="=1+1"))
    done = cds("dosimetry", plans, "--out", out)
    assert done.returncode == 3
    assert {patient: list(row.values()) for patient, row in rows(out).items()} == {
        "'=1+1": ["24310.5000", "", ""],
        "dicom": ["1200.0000", "1.2000", "54.4000"],
    }
    failures = [line for line in done.stderr.splitlines() if line.startswith("Not read")]
    for failure, name in zip(failures, ["cut", "nobody", "both", "beam", "one"], strict=True):
        assert f"/{name}" in failure
    assert "Patient =1+1: No gtv-n-volume." in done.stderr
    assert stat.S_IMODE(out.stat().st_mode) == 0o600


def test_the_sites_own_cells_are_kept_and_its_decimal_commas_are_not_misread(tmp_path):
    own = "Patient;Lymphocytes;GTV-N volume;Body volume\n1;1,250;0;\n3;<0,9;;\n"
    (inputs,) = write(tmp_path, inputs=own)
    write(tmp_path / "plans", a=export(patient="1"), b=export(patient="2"))
    done = cds("dosimetry", tmp_path / "plans", "--inputs", inputs, "--out", tmp_path / "t.csv")
    assert {patient: list(row.values()) for patient, row in rows(tmp_path / "t.csv").items()} == {
        "1": ["1.25", "0", "24310.5000", "57.9120"],
        "2": ["", "12.4000", "24310.5000", "57.9120"],
        "3": ["<0.9", "", "", ""],
    }
    for remark in ("1: Your gtv-n-volume was kept", "2: They have a plan", "3: They have a row"):
        assert remark in done.stderr


@pytest.mark.parametrize("out", ["inputs.csv", "table.xlsx", "absent/table.csv"])
def test_a_table_that_cannot_be_written_safely_is_refused_before_any_work(tmp_path, out):
    (inputs,) = write(tmp_path, **{"inputs.csv": "patient,age\n1,50\n"})
    assert out in refusal(cds("dosimetry", tmp_path, "--inputs", inputs, "--out", tmp_path / out))


def test_calibration_takes_its_scales_from_the_table(tmp_path):
    chance = random.Random(1)
    inputs = ["patient,age,ecog,lymphocytes,hemoglobin,concurrent-chemotherapy"]
    outcomes, bodies = ["patient,outcome"], []
    for n in range(120):
        count = round(chance.uniform(0.6, 3), 2)
        bodies.append(round(chance.gauss(24_000, 3000), 1))
        structures = {
            "Body": (bodies[-1], "58.0"),
            "GTVn": (round(chance.uniform(1, 30), 1), "57.0"),
            "PTV_5500": (60, f"{chance.gauss(58, 1):.3f}"),
        }
        write(tmp_path / "plans", **{f"{n}.txt": export(structures, patient=f"00{n}")})
        inputs.append(f"00{n},50,1,{count},118,yes")
        outcomes.append(f"00{n},{int(chance.gauss(count, 0.5) < 1.5)}")
    own, known = write(tmp_path, own="\n".join(inputs), known="\n".join(outcomes))
    table = tmp_path / "table.csv"
    assert cds("dosimetry", tmp_path / "plans", "--inputs", own, "--out", table).returncode == 0
    done = cds("calibrate", "rt-lymphopenia", table, "--outcomes", known, "--out", tmp_path / "m")
    assert "Scored 120 of 120 patients." in done.stdout
    terms = tomllib.loads((tmp_path / "m/rt-lymphopenia.toml").read_text())["score"]["terms"]
    (body,) = (term for term in terms if term["inputs"] == ["body-volume"])
    assert (body["center"], body["scale"]) == approx((fmean(bodies), stdev(bodies)), rel=1e-5)

import csv
import gzip
import json

import pytest

from cds.terminology.lookalikes import Lookalikes
from tests.support import answer, default_site, shared
from tests.support.processes import cds
from tests.support.stories import MCL, lymphoma, site_with

LAB = "https://lab.example/codes"


def gaps(source, folder, *more):
    folder.mkdir()
    done = cds("mappings", "gaps", source, "--out", folder / "found.csv", *more)
    assert done.returncode == 0, done.stderr
    with (folder / "found.csv").open(encoding="utf-8-sig", newline="") as file:
        return done, list(csv.DictReader(file))


def test_suggestions_map_only_once_confirmed(tmp_path):
    story = lymphoma(albumin=None, b_symptoms=None)
    result = story.result((LAB, "007"), 0, 280, "dg/L")
    result["code"]["text"] = "=\x1b[2J"
    result["code"]["coding"][0]["display"] = "Albumin, serum"
    story.state("b-symptoms", 0, (LAB, "J"))
    export, maps = tmp_path / "export", tmp_path / "maps"
    export.mkdir()
    lines = "\n".join(["{oops", *map(json.dumps, story.resources)])
    (export / "all.ndjson.gz").write_bytes(gzip.compress(lines.encode()))
    (export / "cut.ndjson.gz").write_bytes(gzip.compress(b"{}")[:12])
    (export / "sheet.xlsx").touch()

    done, rows = gaps(export, maps, "--as-of", story.date(10))
    for text in ("wrong: 3", "all.ndjson.gz: line 1: not valid", "cut.ndjson.gz", "sheet.xlsx"):
        assert text in done.stderr
    assert "mcl-emipi: 0 of 1 covered" in done.stdout
    assert "1 blocked by albumin" in done.stdout
    assert "\x1b" not in done.stdout
    kinds = [(row["concept"], row["kind"]) for row in rows]
    assert kinds == [("albumin", "code"), ("albumin", "unit"), ("b-symptoms", "answer")]
    assert rows[0]["display"].startswith("'=")
    assert answer(story, MCL, 10, site_with(mappings=[maps]))["status"] == "incomplete"

    rows[1]["factor"], rows[2]["answer"] = "0.01", "yes"
    with (maps / "found.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(row | {"confirmed": "Yes"} for row in rows)
    found = answer(story, MCL, 10, site_with(mappings=[maps]))
    assert (found["status"], found["inputs"]["albumin"]["value"]) == ("scored", 2.8)
    again = cds("mappings", "gaps", export, "--out", maps / "found.csv")
    assert "confirmed rows, which would be lost" in again.stderr


def test_athenas_local_codes(tmp_path):
    _, rows = gaps(shared("data", "vendors", "athena"), tmp_path / "maps")
    # Read from the records' own displays.
    assert {row["code"]: row["concept"] for row in rows} == {
        "7941": "albumin", "8407": "alt", "9548": "ast", "23020": "bun", "54823": "hemoglobin",
        "54960": "lymphocytes", "55024": "lymphocytes-percent", "55435": "platelets",
        "20007": "potassium", "54102": "wbc",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("names", "unit", "expected"),
    [
        (["K+"], "mEq/L", ["potassium"]),
        (["Lymphs"], "%", ["lymphocytes-percent"]),
        (["Abs. lymphs"], "K/uL", ["lymphocytes"]),
        (["Albumin"], "%", []),
        (["Albumin", "Albumin in urine"], "mg/dL", []),
        (["Albumin/globulin"], "", []),
        (["Lymphocytes, CSF"], "10*9/L", []),
        (["Hemoglobin A1c"], "%", []),
        (["MCHC", "Mean corpuscular hemoglobin concentration"], "g/dL", []),
        (["CK-MB"], "U/L", []),
        (["aPTT in platelet poor plasma"], "s", []),
    ],
)
def test_lookalikes(names, unit, expected):
    found = Lookalikes(default_site().terminology.concepts.values()).find("result", names, unit)
    assert list(found) == expected


def test_nothing_readable_is_an_error(tmp_path):
    done = cds("mappings", "gaps", tmp_path)
    assert done.returncode == 1
    assert "no FHIR record" in done.stderr

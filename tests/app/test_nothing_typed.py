"""Records as hospitals hold them get a tier from one round of `gaps` and a few clicks."""

import csv
import json
from datetime import date
from types import SimpleNamespace

import pytest

from tests.app.smart import Clinic, tier
from tests.app.test_proposals import proposals
from tests.support import shared
from tests.support.processes import cds
from tests.support.stories import AML, EBOLA, EBV, MCL, RT

RECORDS = shared("records")
THAT_DAY = date(2027, 1, 4)


@pytest.fixture(scope="module")
def mappings(tmp_path_factory):
    """Every suggested row is confirmed, except those that are marked as needing a decision."""
    folder = tmp_path_factory.mktemp("mappings")
    path = folder / "site.csv"
    assert cds("mappings", "gaps", RECORDS, "--as-of", THAT_DAY, "--out", path).returncode == 0
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0].keys())
        writer.writeheader()
        writer.writerows(row | {"confirmed": row["confirmed"] or "yes"} for row in rows)
    return folder


def after_confirming(authority, mappings, name, model):
    """The page's answer, and the inputs whose proposals were confirmed on the way to it."""
    resources = [e["resource"] for e in json.loads((RECORDS / name).read_text())["entry"]]
    record = SimpleNamespace(resources=resources)
    clinic = Clinic(authority, record, as_of=THAT_DAY, mappings=[mappings])
    tab, confirmed = clinic.open(model, resources[0]["id"]), set()
    while forms := list(proposals(tab.reload()).values()):
        assert forms[0]["input"] not in confirmed
        confirmed.add(forms[0]["input"])
        tab.post(forms[0], "confirm")
    return tier(tab.reply), confirmed


@pytest.mark.parametrize(
    ("name", "model", "confirmed"),
    [
        ("aml-with-smartdata.json", AML, set()),
        ("aml-with-smartdata.json", EBV, set()),
        ("cervix-mcode.json", RT, set()),
        ("cervix-planned.json", RT, {"concurrent-chemotherapy"}),
        ("ebola-local-codes.json", EBOLA, set()),
        ("lymphoma-with-reports.json", MCL, {"ki67", "marrow-involvement"}),
        ("lymphoma-with-reports.json", "mcl-mipi", {"ki67"}),
    ],
)
def test_a_record_that_holds_enough_gets_a_tier(authority, mappings, name, model, confirmed):
    found, clicked = after_confirming(authority, mappings, name, model)
    assert found in ("low", "intermediate", "low-intermediate", "high-intermediate", "high")
    assert clicked == confirmed


def test_an_infusion_gives_day_zero_but_says_nothing_of_the_donor(authority, mappings):
    found = after_confirming(authority, mappings, "aml-infusion-only.json", EBV)
    assert found == ("incomplete", {"transplant-date"})

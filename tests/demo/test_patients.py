"""Adding a patient to the demo's data file, as the manual describes it."""

import re

import pytest

from cds.core.errors import UserError
from cds.demo.patients import read_demo_file
from tests.support import ROOT
from tests.support.hooks import TODAY, Service, assessments

(EXAMPLE,) = re.findall(
    r"```toml\n(\[patients.*?)```", (ROOT / "docs/sandbox.md").read_text(), re.S
)


def with_added(folder, text):
    path = folder / "patients.toml"
    path.write_text(f"{(ROOT / 'cds/demo/patients.toml').read_text()}\n{text}")
    return read_demo_file(path).patients["radiotherapy-anemic"]


def test_the_manuals_example_is_assessed(tmp_path):
    story = with_added(tmp_path, EXAMPLE).story("p", TODAY)
    found = assessments(Service(as_of=TODAY).cards_for(story))["rt-lymphopenia"]
    assert found["anchor"]["day"] == 9
    assert found["inputs"]["hemoglobin"]["value"] == pytest.approx(89)
    assert "lymphocytes" in found["missing"]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('"cisplatin"', '"cisplatine"', "'cisplatine' is not under"),
        ("unit =", "units =", "record.3.units: not a known key"),
    ],
)
def test_a_mistake_is_named(tmp_path, right, wrong, message):
    with pytest.raises(UserError, match=f"patients.toml: patients.radiotherapy-anemic.*{message}"):
        with_added(tmp_path, EXAMPLE.replace(right, wrong))

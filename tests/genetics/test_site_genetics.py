"""A site's own codes for genetic results, and its own table of rules."""

import subprocess
import sys

import pytest

from cds.core.errors import UserError
from tests.genetics.records import DIAGNOSIS, A, F, I, patient
from tests.support import ROOT
from tests.support.stories import AML, site_with, used

LAB = "urn:example:lab"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mappings")
    concepts = "karyotype npm1-mutation flt3-itd flt3-itd-ratio cebpa-biallelic runx1-mutation"
    concepts += " asxl1-mutation tp53-mutation kmt2a-rearrangement"
    lines = [f'concepts.{name}.codes."{LAB}".{name} = ""' for name in concepts.split()]
    (folder / "genetics.toml").write_text("\n".join(lines))
    return site_with(mappings=[folder])


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, I),
        ({"cebpa-biallelic": "Positive"}, F),
        ({"flt3-itd": "Positive", "flt3-itd-ratio": "0.8"}, A),
        ({"kmt2a-rearrangement": "Positive"}, A),
        ({"kmt2a-rearrangement": "KMT2A::MLLT3 detected"}, I),
        ({"kmt2a-rearrangement": "KMT2A-PTD detected"}, I),
    ],
)
def test_results_under_a_sites_own_codes(site, changes, expected):
    genes = "npm1-mutation flt3-itd cebpa-biallelic runx1-mutation asxl1-mutation tp53-mutation"
    results = {"karyotype": "46,XY[20]"} | dict.fromkeys(genes.split(), "Negative") | changes
    story = patient()
    for code, text in results.items():
        story.result((LAB, code), DIAGNOSIS, None, valueString=text)
    assert used(story, AML, "eln-risk", site=site) == expected


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ('any = ["t(9;11)"]', 'any = ["t(9;12)"]', "there is no lesion"),
        ('otherwise = "intermediate"', 'otherwise = "middle"', "there is no group"),
        ('gene = "npm1"', 'gene = "npm2"', "there is no gene"),
        ('result = "bcr-abl1"', 'result = "albumin"', "of kind yes-no"),
        ('{ lost = "7" }', '{ lost = "7", deleted = "7q" }', "exactly one of"),
    ],
)
def test_a_mistake_in_a_table_is_refused(tmp_path, right, wrong, message):
    text = (ROOT / "cds/models/definitions/aml-relapse.toml").read_text()
    text = text.replace('id = "aml-relapse"', 'id = "own"').replace(right, wrong)
    (tmp_path / "own.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        site_with(models=[tmp_path])


def test_loading_the_models_loads_no_parser():
    script = "import sys, tests.support as s; s.default_site().models; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=ROOT).split()
    assert "cds.models.derivations.risk_groups.genetic_risk" in loaded
    assert {"cds.chart.genetics.karyotypes", "cds.chart.genetics.variants"}.isdisjoint(loaded)

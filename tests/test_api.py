"""`import cds`, as docs/python.md describes it."""

import gzip
import json
import re
import subprocess
import sys
from datetime import UTC, date
from importlib.resources import files

import pytest

import cds
from tests.support import ROOT, default_site, processes
from tests.support.hooks import TODAY

CASE = ROOT / "tests" / "cases" / "plain" / "lymphoma-high.json"
MANUAL = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
MCL = "mcl-emipi"


def python(script, **options):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_manuals_example_prints_what_the_manual_says():
    example, printed = re.search(r"```python\n(.*?)```.*?```text\n(.*?)```", MANUAL, re.S).groups()
    assert python(example, cwd=ROOT) == printed


def test_importing_loads_nothing_else():
    script = "import sys; old = set(sys.modules); import cds; print(*set(sys.modules) - old)"
    assert {name.split(".")[0] for name in python(script).split()} <= {
        "cds",
        "importlib",
        "warnings",
    }
    assert python("import sys, cds; print([m for m in sys.modules if 'cds.' in m])") == "[]\n"


def test_every_public_name_exists_and_is_documented():
    for name in cds.__all__:
        assert callable(getattr(cds, name))
        assert f"`{name}" in MANUAL
        assert name in dir(cds)
    assert not hasattr(cds, "load_settings")
    assert files("cds").joinpath("py.typed").is_file()


def test_the_json_is_what_the_command_prints():
    site = cds.load_site()
    (chart,) = cds.read_charts(site, CASE)
    printed = processes.cds("score", CASE, "--as-of", TODAY, "--json").stdout
    assert cds.to_json(cds.assess_all(site, chart, as_of=TODAY)) + "\n" == printed


def test_a_bundle_reads_the_same_from_anywhere(tmp_path):
    site, content = default_site(), CASE.read_bytes()
    (tmp_path / "a.json").write_bytes(content)
    sources = [str(CASE), tmp_path, content, gzip.compress(content), json.loads(content)]
    charts = [chart for source in sources for chart in cds.read_charts(site, source)]
    found = [cds.assess(site, chart, MCL, as_of=str(TODAY)) for chart in charts]
    assert found == [found[0]] * len(sources)
    assert found[0].tier == "high"


def test_the_day_decides_what_is_known():
    (chart,) = cds.read_charts(default_site(), CASE)
    assert cds.assess(default_site(), chart, MCL, as_of=date(2001, 1, 1)).status == "not-applicable"


def test_arguments_beat_the_settings_file(tmp_path):
    config = tmp_path / "cds.toml"
    config.write_text(f'timezone = "Asia/Tokyo"\nas_of = {TODAY}\ndisable = ["aml-relapse"]\n')
    site = cds.load_site(str(config), timezone="Europe/Rome")
    (chart,) = cds.read_charts(site, CASE)
    found = cds.assess_all(site, chart)
    assert str(site.settings.timezone) == "Europe/Rome"
    assert {a.as_of for a in found} == {str(TODAY)}
    assert {a.model for a in found} == default_site().models.keys() - {"aml-relapse"}
    with pytest.raises(cds.UserError, match="another site"):
        cds.assess(default_site(), chart, MCL)


def test_an_empty_export_is_a_warning(tmp_path):
    (tmp_path / "Patient.ndjson").touch()
    with pytest.warns(UserWarning, match="The export is empty"):
        assert list(cds.read_charts(default_site(), tmp_path)) == []


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda site, _: cds.load_site("absent.toml"), "absent.toml"),
        (lambda site, _: cds.load_site(mappings="absent"), "absent"),
        (lambda site, _: cds.load_site(models=["absent"]), "absent"),
        (lambda site, _: cds.load_site(timezone="Mars/Base"), "timezone"),
        (lambda site, _: cds.read_charts(site), "at least one"),
        (lambda site, _: cds.read_charts(site, "absent.json"), "absent.json: No such file"),
        (lambda site, _: cds.read_charts(site, CASE, b"{"), "source 2: not valid JSON"),
        (lambda site, _: cds.read_charts(site, {"resourceType": "Bundle"}), "no Patient"),
        (lambda site, _: cds.read_charts(site, {"a": object()}), "cannot be written as JSON"),
        (lambda site, _: cds.read_charts(site, CASE.read_text()), "^a str is taken as a path"),
        (lambda site, chart: cds.assess(site, chart, "mipi"), "choose from .*mcl-emipi"),
        (lambda site, chart: cds.assess(site, chart, MCL, as_of="15/6/26"), "YYYY-MM-DD"),
    ],
)
def test_bad_input_is_a_user_error(mistake, cause):
    (chart,) = cds.read_charts(default_site(), CASE)
    with pytest.raises(cds.UserError, match=cause):
        mistake(default_site(), chart)


def test_a_list_of_sources_is_read_and_ordinary_slips_are_explained():
    site = cds.load_site(timezone=UTC)
    (chart,) = cds.read_charts(site, [CASE, CASE])
    assert cds.assess(site, chart, MCL, as_of=TODAY).tier == "high"
    with pytest.raises(cds.UserError, match="not NoneType"):
        cds.read_charts(site, None)
    with pytest.raises(cds.UserError, match="one chart at a time"):
        cds.assess(site, cds.read_charts(site, CASE), MCL)
    with pytest.raises(cds.UserError, match="YYYY-MM-DD"):
        cds.assess(site, chart, MCL, as_of=15.6)

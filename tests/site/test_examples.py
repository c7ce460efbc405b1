"""Worked examples in definition files, and `cds models --test`."""

import pytest

from cds.advice.model_page import model_page
from cds.assessment.example_runs import mismatches
from cds.core.errors import UserError
from cds.models.loader import BUILT_IN
from tests.support import default_site
from tests.support.processes import cds
from tests.support.stories import EBOLA, EBV, RT, site_with

MIPI = "mcl-mipi"
TEXT = (BUILT_IN / "mcl-mipi.toml").read_text()
# 0.03535 x 65 + 1.367 log(300/250) + 0.9393 log 8000 is 6.0722.
INPUTS = "age = 65, ecog = 1, ldh = { value = 300, upper_limit = 250 }, wbc = 8, ki67 = 10"


def with_example(folder, expected, inputs=INPUTS, name=MIPI):
    text = f'extend = "{name}"\n[[examples]]\nname = "Ours"\nsource = "A test"\n{expected}\n'
    return site_with(models=[folder(toml=f"{text}inputs = {{ {inputs} }}")]).models[name]


@pytest.mark.parametrize("name", default_site().models)
def test_built_in_examples_hold_and_cover_every_tier_stage_and_a_missing_input(name):
    model = default_site().models[name]
    examples = model.definition.examples
    assert mismatches(model) == []
    assert {example.tier for example in examples} >= set(model.definition.tiers)
    assert {example.stage for example in examples} >= set(model.stages)
    assert any(example.tier and not example.inputs.keys() >= model.scored for example in examples)
    page = model_page(model).partition("## Worked examples")[2]
    assert all(example.name in page for example in examples)


def test_the_command_names_each_mismatch_and_each_model_without_examples(folder):
    wrong = folder(toml=TEXT.replace("coefficient = 0.6978", "coefficient = 0.7978"))
    bare = folder(toml=TEXT.partition("[[examples]]")[0].replace(f'"{MIPI}"', '"bare"'))
    run = cds("models", "--test", "--models", wrong, "--models", bare)
    lines = [" ".join(line.split()) for line in run.stdout.splitlines()]
    assert run.returncode == 1
    assert f"{MIPI} FAILED 2 of 5 examples in {wrong / 'local.toml'}" in lines
    at = lines.index("High MIPI and high Ki-67")
    assert lines[at + 1] == "expected: high, score 7.5771"
    assert lines[at + 2].startswith("got: high, score 7.677")
    assert {"bare no examples", f"{EBV} passed 3 of 3 examples"} <= set(lines)
    assert cds("models", "--test", "--models", bare).returncode == 0


@pytest.mark.parametrize(
    ("expected", "holds"),
    [
        ('tier = "low-intermediate"', True),
        ('tier = "low-intermediate"\nscore = 6.0722', True),
        ('tier = "low-intermediate"\nscore = 6.07', False),
        ('tier = "low-intermediate"\nscore = 6.07\ntolerance = 0.005', True),
        ('tier = "low-intermediate"\nscore_range = [6.0722, 6.77]', False),
        ('tier = "low"\nscore = 6.0722', False),
        ('status = "incomplete"', False),
    ],
)
def test_what_is_compared(folder, expected, holds):
    assert (mismatches(with_example(folder, expected)) == []) == holds


def test_a_status_and_a_stage_are_compared(folder):
    assert not mismatches(with_example(folder, 'status = "not-applicable"', "age = 9"))
    assert mismatches(with_example(folder, 'status = "incomplete"', "age = 9"))
    inputs = 'age = 62, "ebola-ct@admission" = 18'
    assert mismatches(with_example(folder, 'tier = "high"\nstage = "days-1-2"', inputs, EBOLA))


def test_an_example_cannot_pass_on_a_value_that_was_rejected(folder):
    model = with_example(folder, 'status = "incomplete"', INPUTS.replace("= 10", "= 1000"))
    assert "ki67 was not used" in mismatches(model)[0].got


@pytest.mark.parametrize(
    ("name", "expected", "inputs", "message"),
    [
        (MIPI, 'tier = "worst"', INPUTS, "example 'Ours': there is no tier 'worst'"),
        (MIPI, 'tier = "low"', "wcc = 8", "there is no input 'wcc' .it has: age, ecog"),
        (MIPI, 'tier = "low"', 'wbc = "many"', "wbc: there is no answer 'many'"),
        (MIPI, 'tier = "low"', "ldh = 300", "ldh: give it as .* upper_limit"),
        (MIPI, 'tier = "low"\nstage = "late"', INPUTS, "there is no stage 'late'"),
        (MIPI, "score = 6", INPUTS, "needs either a `tier`.*is 'Ours'"),
        (EBV, 'tier = "low"', 'sex = "m"', "sex: there is no answer 'm'"),
        (EBV, 'tier = "low"', "sex = 1", "sex: there is no answer '1'"),
        (EBOLA, 'tier = "low"', "bun = 9", "there is no input 'bun' .*bun@days-1-2"),
    ],
)
def test_a_mistake_is_refused_at_load(folder, name, expected, inputs, message):
    with pytest.raises(UserError, match=f"local.toml: .*{message}"):
        with_example(folder, expected, inputs, name)


def test_a_sites_settings_do_not_make_examples_fail():
    names = ("body-volume", "gtv-n-volume", "ptv-5500-dmax")
    scaling = {f"{name}-{figure}": 50 for name in names for figure in ("mean", "sd")}
    model = site_with(site={RT: scaling}, timezone="Pacific/Kiritimati").models[RT]
    assert "body-volume" in model.scored
    assert mismatches(model) == []


def test_examples_are_no_part_of_the_version(folder):
    assert with_example(folder, 'tier = "high"').version == default_site().models[MIPI].version

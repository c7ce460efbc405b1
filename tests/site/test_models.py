import math

import pytest

from cds.advice.cards import CardWriter
from cds.core.errors import UserError
from cds.models.loader import BUILT_IN
from tests.support import ROOT, answer, assessment, default_site
from tests.support.processes import cds
from tests.support.stories import LOINC, lymphoma, site_with

MIPI = "mcl-mipi"
TEXT = (BUILT_IN / "mcl-mipi.toml").read_text()


def patient(age=65, ecog=1, ldh=300, wbc=8, ki67=10, unit="10*9/L"):
    """The upper limit of LDH is 250."""
    story = lymphoma(age=age, ecog=ecog, ldh=ldh, ki67=ki67)
    if wbc:
        story.result((LOINC, "6690-2"), 0, wbc, unit)
    return story


def mipi(age, ecog, ldh, wbc):
    logs = 1.367 * math.log10(ldh / 250) + 0.9393 * math.log10(wbc * 1000)
    return 0.03535 * age + 0.6978 * (ecog >= 2) + logs


@pytest.mark.parametrize(("wbc", "unit"), [(8, "10*9/L"), (8000, "/uL")])
def test_the_worked_example(wbc, unit):
    assert answer(patient(wbc=wbc, unit=unit), MIPI, 10)["score"] == pytest.approx(6.072, abs=5e-4)


@pytest.mark.parametrize("ki67", [29.9, 30])
@pytest.mark.parametrize("ecog", [1, 2])
@pytest.mark.parametrize("age", [30, 54, 55, 68, 69])
def test_the_tier_is_the_mipi_group_plus_ki67(age, ecog, ki67):
    score = mipi(age, ecog, 300, 8)
    points = (score >= 5.7) + (score >= 6.2) + (ki67 >= 30)
    found = answer(patient(age, ecog, ki67=ki67), MIPI, 10)
    assert found["score"] == pytest.approx(score, abs=1e-5)
    assert found["tier"] == ["low", "low-intermediate", "high-intermediate", "high"][points]


@pytest.mark.parametrize("name", ["ecog", "ldh", "wbc", "ki67"])
def test_a_missing_input_is_never_assumed(name):
    found = answer(patient(**{name: None}), MIPI, 10)
    assert (found["status"], found["missing"]) == ("incomplete", [name])


def test_ecog_does_not_matter_when_mipi_is_high_without_it():
    found = answer(patient(age=80, ecog=None), MIPI, 10)
    assert (found["status"], found["tier"]) == ("bounded", "high-intermediate")


def test_the_card_never_rounds_across_a_limit():
    assert 5.695 < mipi(54, 1, 306, 8) < 5.7
    story = patient(54, ldh=306)
    card = CardWriter(default_site().models[MIPI]).card(assessment(story, MIPI, 10))
    assert "is 0.005 under 5.7." in card["detail"]
    assert f"MIPI {mipi(54, 1, 306, 8):.3f} " in card["detail"]
    assert "suggestions" not in card


def test_a_site_adds_and_switches_off(folder):
    own = folder(toml=TEXT.replace('id = "mcl-mipi"', 'id = "own"'))
    listed = cds("models", "--models", own, "--disable", "mcl-emipi").stdout
    names = {line.split()[0] for line in listed.splitlines()}
    assert names == default_site().models.keys() - {"mcl-emipi"} | {"own"}


def test_a_site_replaces_by_id(folder):
    site = site_with(models=[folder(toml=TEXT.replace("below = 30", "below = 5"))])
    assert answer(patient(), MIPI, 10, site)["tier"] == "high-intermediate"
    assert site.models[MIPI].version != default_site().models[MIPI].version


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('id = "mcl-mipi"', 'id = "all-models"', "runs every model"),
        ('id = "mcl-mipi"', 'id = "mclmi-pi"', "only in its hyphens"),
        ("[inputs.wbc]", "[inputs.wcc]", "no mapped concept 'wcc'"),
        ('date = "diagnosis-date"', 'date = "albumin"', "not a concept of kind date"),
        ('id = "mipi"', 'id = "age"', "already an input"),
        ('otherwise = "high"', 'otherwise = "worst"', "no tier 'worst'"),
        (
            "coefficient = 0.03535",
            'coefficient = 1, scale = 1e-200, transform = "positive-cube"',
            "score: ",
        ),
    ],
)
def test_a_mistake_in_a_definition(folder, old, new, message):
    with pytest.raises(UserError, match=f"local.toml: .*{message}"):
        site_with(models=[folder(toml=TEXT.replace(old, new))])


def test_mistakes_in_the_choice_of_models(folder):
    for settings, message in [
        ({"disable": ["mipi"]}, "there is no model 'mipi'"),
        ({"disable": list(default_site().models)}, "every model is switched off"),
        ({"models": [folder(toml=TEXT), folder(toml=TEXT)]}, "is defined in .* too"),
        ({"models": [folder(yaml="")]}, "not a kind of file"),
    ]:
        with pytest.raises(UserError, match=message):
            site_with(**settings)


def edited(folder, old, new):
    assert old in TEXT
    return site_with(models=[folder(toml=TEXT.replace(old, new, 1))])


@pytest.mark.parametrize(
    ("limits", "excluded"),
    [("above = 5\nbelow = 10", [8]), ("above = 10\nbelow = 5", [3, 12]), ("below = 5", [3])],
)
def test_a_finding_obeys_both_of_its_limits(folder, limits, excluded):
    rule = f'[[exclusions]]\nconcept = "wbc"\n{limits}\nreason = "Out."\n\n[[exclusions]]'
    site = edited(folder, "[[exclusions]]", rule)
    counts = (3, 5, 8, 10, 12)
    assert [n for n in counts if "reason" in answer(patient(wbc=n), MIPI, 10, site)] == excluded


def test_an_assumption_never_gives_a_scored_input_its_value(folder):
    assumed = '[inputs.ki67]\nif_unknown = "assume"\nassumption = "It is taken to apply."'
    site = edited(folder, "[inputs.ki67]", assumed)
    found = assessment(patient(ki67=None), MIPI, 10, site)
    assert (found.status, found.missing) == ("incomplete", ["ki67"])
    assert "| Ki-67 | **missing**" in CardWriter(site.models[MIPI]).card(found)["detail"]


def test_a_version_changes_only_with_its_file():
    """Alerts take a new version for a change of rules. These are the first release's files."""
    models = site_with(models=[ROOT / "tests/released/models"]).models
    assert {name: model.version for name, model in models.items()} == {
        "aml-relapse": "1+6059c6e1",
        "ebola-mortality": "1+d492dac2",
        "ebv-reactivation": "1+4994e11d",
        "mcl-emipi": "1+c7501575",
        "mcl-mipi": "1+f2aac357",
        "rt-lymphopenia": "1+b8111ecd",
    }

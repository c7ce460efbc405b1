"""A site's file that extends a built-in model."""

import pytest

from cds.advice.cards import CardWriter
from cds.advice.model_page import model_page
from cds.assessment.example_runs import mismatches
from cds.core.errors import UserError
from cds.models.loader import BUILT_IN, shadowing_copies
from tests.support import answer, assessment, default_site
from tests.support.stories import EBOLA, EBV, MCL, lymphoma, site_with, transplant

OURS = default_site().models


@pytest.fixture
def extending(folder):
    return lambda name, text: site_with(models=[folder(toml=f'extend = "{name}"\n{text}')])


@pytest.mark.parametrize("name", OURS)
def test_changing_nothing_gives_the_built_in_model(extending, name):
    model = extending(name, "").models[name]
    assert (model.definition, model.version) == (OURS[name].definition, OURS[name].version)


def test_a_new_id_adds_a_model(extending):
    models = extending(EBV, 'id = "our-ebv"').models
    assert models.keys() == OURS.keys() | {"our-ebv"}
    assert models[EBV].version == OURS[EBV].version


def test_actions_are_changed_added_and_removed_by_id(extending):
    site = extending(
        EBV,
        """remove = ["actions.prophylaxis-review"]
        [[actions]]
        id = "ebv-pcr"
        label = "Our PCR"
        [[actions]]
        id = "count"
        label = "Our blood count"
        order = "blood-count-order"
        basis = "Our protocol."
        """,
    )
    card = CardWriter(site.models[EBV]).card(assessment(transplant(), EBV, 10, site))
    assert [s["label"] for s in card["suggestions"]] == ["Our PCR", "Our blood count"]
    actions = {action.id: action for action in site.models[EBV].definition.actions}
    assert actions["ebv-pcr"].every_days == 7
    assert site.models[EBV].version != OURS[EBV].version


def test_a_window_changes_and_the_examples_are_kept(extending):
    site = extending(MCL, "inputs.albumin.days = [-60, -10]")
    assert answer(lymphoma(), MCL, 10, site)["missing"] == ["albumin"]
    assert site.models[MCL].definition.examples == OURS[MCL].definition.examples
    assert mismatches(site.models[MCL]) == []
    page = model_page(site.models[MCL])
    assert f"extends the built-in `{MCL}`" in page
    assert "sets inputs.albumin.days." in page


def test_a_threshold_changes_and_the_examples_are_dropped(extending):
    site = extending(EBV, 'score.bands = [{ name = "low", below = 0.99 }, { name = "high" }]')
    ours, theirs = answer(transplant(), EBV, 10), answer(transplant(), EBV, 10, site)
    assert (ours["tier"], theirs["tier"], theirs["score"]) == ("high", "low", ours["score"])
    assert site.models[EBV].definition.examples == []
    assert "may not hold" in model_page(site.models[EBV])


def test_one_stage_changes_by_id(extending):
    stages = (
        extending(EBOLA, '[[score.stages]]\nid = "days-5-6"\ndays = [5, 7]').models[EBOLA].stages
    )
    assert [stage.days for stage in stages.values()] == [(-1, 2), (-1, 2), (3, 4), (5, 7)]


def test_notices_are_added_and_removed_and_a_key_is_unset(extending):
    text = 'remove = ["notices.cyclophosphamide", "firm_until"]\n'
    text += '[[notices]]\nconcept = "aml"\nnote = "Our note."'
    site = extending(EBV, text)
    before = [notice.concept for notice in OURS[EBV].definition.notices]
    before.remove("cyclophosphamide")
    assert [notice.concept for notice in site.models[EBV].definition.notices] == [*before, "aml"]
    found = answer(transplant(), EBV, 300, site)
    assert "Our note." in found["notes"]
    assert found["firm"]


def test_a_new_tier_takes_the_place_that_the_file_gives_it(extending):
    text = '[tiers.low]\n[tiers.middle]\nheadline = "Middling"\n[tiers.high]'
    tiers = extending(EBV, text).models[EBV].definition.tiers
    assert list(tiers) == ["low", "middle", "high"]
    assert tiers["high"] == OURS[EBV].definition.tiers["high"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("ebv", "", "extend: there is no built-in model 'ebv' .there are: aml-relapse"),
        (EBV, 'remove = ["actions.pcr"]', "remove: the built-in model has no 'actions.pcr'"),
        (EBV, 'remove = "firm_until"', "remove: it must be a list"),
        (EBV, 'remove = ["title"]', "title: Field required"),
        (EBV, 'remove = ["id"]', "id: Field required"),
        (EBV, "inputs.age.dais = [0, 1]", "inputs.age.dais: not a known key"),
        (EBV, "inputs = 3", "inputs: "),
        (EBV, 'score = { kind = "staged", stages = 3 }', "stages: "),
        (EBV, 'remove = ["actions.ebv-pcr.id"]', "actions.1.id: Field required"),
        (EBV, '[[actions]]\nlabel = "x"', "actions: each needs the `id`"),
        (EBV, '[[actions]]\nid = "a"\n[[actions]]\nid = "a"', "actions: 'a' is given twice"),
        (EBV, '[[actions]]\nid = "pcr"\nlabel = "x"', "basis: Field required .* is 'pcr'"),
        (EBV, '[actions.ebv-pcr]\nlabel = "x"', "actions: it must be a list of tables"),
        (EBV, "actions = []", 'use remove = ."actions".'),
        (EBV, '[tiers.middle]\nheadline = "x"', "no tier 'middle'; to add a tier, list them all"),
        (EBV, '[[notices]]\nconcept = "aml"\nnote = "x"\nsuggests = ["y"]', "no action 'y'"),
        (EBOLA, '[[score.stages]]\nid = "days-5-6"\ndays = 5', "is 'days-5-6'"),
    ],
)
def test_a_mistake_names_the_sites_file_and_key(extending, name, text, message):
    with pytest.raises(UserError, match=f"local.toml: .*{message}"):
        extending(name, text)


def test_only_a_full_copy_under_a_built_in_id_shadows_it(folder, extending):
    text = (BUILT_IN / f"{EBV}.toml").read_text()
    [warning] = shadowing_copies(site_with(models=[folder(toml=text)]).models.values())
    assert "local.toml is a full copy" in warning
    assert f'extend = "{EBV}"' in warning
    renamed = site_with(models=[folder(toml=text.replace(f'id = "{EBV}"', 'id = "own"'))])
    for site in (default_site(), renamed, extending(EBV, "firm = false")):
        assert shadowing_copies(site.models.values()) == []


def test_a_changed_score_does_not_claim_the_papers_figures(extending):
    def card(site):
        return CardWriter(site.models[EBV]).card(assessment(transplant(), EBV, 10, site))

    moved = card(extending(EBV, 'score.bands = [{ name = "low", below = 0.1 }, { name = "high" }]'))
    assert "%" in card(default_site())["summary"]
    assert moved["summary"] == "High risk of EBV reactivation"
    assert "This site has changed the published score." in moved["detail"]


def test_tiers_that_end_up_in_the_wrong_order_are_refused(extending):
    text = 'remove = ["tiers.low"]\n[tiers.high]\n[tiers.low]\nheadline = "Low"'
    with pytest.raises(UserError, match="tiers: list them from the lowest risk up"):
        extending(EBV, text)


def test_a_changed_score_keeps_none_of_the_papers_claims(extending):
    text = 'score.bands = [{ name = "low", below = 0.1 }, { name = "high" }]'
    evidence = extending(EBV, text).models[EBV].definition.evidence
    assert OURS[EBV].definition.evidence.figures
    assert evidence.figures == []
    assert evidence.calibrated_line.startswith("This site has changed")


def test_a_model_added_beside_ours_has_another_name(extending):
    definition = extending(MCL, 'id = "ours"').models["ours"].definition
    assert definition.question.name == "eMIPI (ours)"
    assert definition.short_title.endswith(" (ours)")

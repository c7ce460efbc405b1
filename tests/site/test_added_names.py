"""A site adds its own language's names for a disease that is charted without a standard code."""

import pytest

from cds.core.errors import UserError
from tests.support import answer, default_site
from tests.support.stories import MCL, lymphoma

ADDED = '[concepts.mcl-in-words]\nnames = ["Mantelzell-Lymphom"]\nfiller = ["Stadium"]'


@pytest.mark.parametrize(
    ("text", "is_ours", "is_theirs"),
    [
        ("MANTELZELL-LYMPHOM, Stadium IV", False, True),
        ("Mantle cell lymphoma", True, True),
        ("Verdacht auf Mantelzell-Lymphom", False, False),
    ],
)
def test_names_and_filler_join_the_built_in_ones(mapped, text, is_ours, is_theirs):
    for site, is_named in ((mapped(toml=ADDED), is_theirs), (default_site(), is_ours)):
        assert site.terminology.named("condition", [], [text]) == ("mcl-in-words",) * is_named


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('concepts.mcl.names = ["Mantelzelllymphom"]', "never found by name.*mcl-in-words"),
        ('concepts.mcl-in-words.names = ["MCL"]', "no word that is not filler"),
        ('concepts.ebola-in-words.filler = ["ebola"]', "no word that is not filler"),
        ('concepts.mcl-in-words.filler = ["im Stadium"]', "not one word"),
        (f'concepts.mcl-in-words.names = ["{"x" * 120}"]', "120 characters"),
    ],
)
def test_a_name_that_could_not_work_is_refused(mapped, toml, cause):
    with pytest.raises(UserError, match=cause):
        mapped(toml=toml)


def test_an_added_name_makes_the_card_ask(mapped):
    story = lymphoma()
    (diagnosis,) = (each for each in story.resources if each["resourceType"] == "Condition")
    diagnosis["code"] = {"text": "Mantelzell-Lymphom"}
    assert answer(story, MCL, 10)["status"] == "not-applicable"
    assert answer(story, MCL, 10, mapped(toml=ADDED))["status"] == "incomplete"

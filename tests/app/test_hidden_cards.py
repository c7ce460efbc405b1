"""The patient's page says which cards are hidden, and Undo says truly whether one is back."""

import re
from datetime import timedelta

import pytest

from cds.store.card_overrides import overrides_for
from tests.app.smart import Clinic, words
from tests.signing.drafting import (
    CISPLATIN,
    RADIOTHERAPY,
    SERVICE,
    cards_of,
    cervical,
    draft,
    signing,
)
from tests.support.hooks import TODAY, Service, assessments, demo
from tests.support.stories import (
    AML,
    CERVICAL_CANCER,
    EBV,
    MCL,
    lymphoma,
    lymphoma_by_both,
    transplant,
)

MIPI, RT = "mcl-mipi", "rt-lymphopenia"
HIDDEN, BACK = "This card is hidden", "is no longer hidden from you"


def cards(clinic, story, user="u1", service="all-models"):
    context = {"userId": f"Practitioner/{user}", "patientId": story.id}
    prefetch = clinic.service.prefetch(story, service)
    return clinic.service.cards(story.id, service, context=context, prefetch=prefetch)


def press(tab, button, which=0):
    """Sends the form of that button, as the page has it."""
    forms = [f for f in tab.reply.text.split("<form")[1:] if f"<button>{button}</button>" in f]
    ids = re.findall(r'name="override" value="(\d+)"', forms[which].partition("</form>")[0])
    return tab.post({"override": ids}, "undo")


def dismiss(clinic, card, reason="acknowledged", comment=None):
    item = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": "2026-03-20"}
    item["overrideReason"] = {"reason": {"code": reason}, "userComment": comment}
    assert clinic.service.post({"feedback": [item]}, "all-models/feedback").status_code == 200


@pytest.fixture
def story():
    return lymphoma_by_both(ki67=50)


def test_each_override_has_its_own_comment_as_text(authority, database, story):
    clinic = Clinic(authority, story, database=database)
    (mine,), (theirs,) = cards(clinic, story), cards(clinic, story, "u2")
    dismiss(clinic, mine, "snooze", "<b>After</b> the board")
    dismiss(clinic, theirs, "acknowledged", "Discussed")
    page = clinic.open(MCL).reply
    assert "&lt;b&gt;After" in page.text
    order = f"{HIDDEN}.*Remind me.*For you only, until.*the board.*Acknowledged.*team.*Discussed"
    assert re.search(order, words(page))
    assert words(page).count("Discussed") == 1


def test_undoing_one_of_two_says_that_the_card_is_still_hidden(authority, story):
    clinic = Clinic(authority, story)
    (mine,), (theirs,) = cards(clinic, story), cards(clinic, story, "u2")
    dismiss(clinic, mine, "snooze")
    dismiss(clinic, theirs)
    tab = clinic.open(MCL)
    said = words(press(tab, "Undo only this", 1))
    assert ("still hidden" in said, BACK in said, cards(clinic, story)) == (True, False, [])
    assert "Nothing was changed" in words(press(tab, "Undo only this", 1))
    said = words(press(tab, "Undo all, and show the card"))
    assert (HIDDEN in said, BACK in said, len(cards(clinic, story))) == (False, True, 1)


@pytest.mark.parametrize("opened", [MCL, MIPI])
def test_one_undo_frees_every_model_on_a_shared_card(authority, story, opened):
    clinic = Clinic(authority, story)
    dismiss(clinic, *cards(clinic, story))
    assert BACK in words(press(clinic.open(opened), "Undo"))
    assert [len(cards(clinic, story, service=name)) for name in (MCL, MIPI)] == [1, 1]


def test_a_shared_card_that_is_back_is_not_said_to_be_hidden(authority):
    before, after = lymphoma_by_both(albumin=3), lymphoma_by_both(albumin=3, ecog=2)
    clinic = Clinic(authority, after)
    dismiss(clinic, *cards(clinic, before))
    said = words(clinic.open(MCL).reply)
    assert (len(cards(clinic, after)), HIDDEN in said, "has news" in said) == (1, False, True)


def test_undo_works_in_an_outage_but_does_not_claim_that_the_card_is_back(authority, story):
    clinic = Clinic(authority, story)
    dismiss(clinic, *cards(clinic, story))
    tab = clinic.open(MCL)
    authority.tokens.clear()
    said = words(press(tab, "Undo"))
    assert ("could not be read to see" in said, BACK in said) == (True, False)
    assert len(cards(clinic, story)) == 1


def test_a_colleagues_snooze_is_neither_shown_nor_undone(authority, story):
    clinic = Clinic(authority, story)
    dismiss(clinic, *cards(clinic, story, "u2"), "snooze", "Private")
    tab = clinic.open(MCL)
    assert not re.search(f"{HIDDEN}|Private", words(tab.reply))
    assert "Nothing was changed" in words(tab.post({"override": ["1", "2", "9" * 30]}, "undo"))
    assert cards(clinic, story, "u2") == []


@pytest.mark.parametrize(
    "story",
    [lymphoma(ki67=None), transplant(), demo("ebola-incomplete")],
    ids=["lymphoma", "transplant", "ebola"],
)
def test_the_page_says_hidden_exactly_when_the_hook_hides(authority, story):
    clinic = Clinic(authority, story)
    for card in cards(clinic, story):
        model = next(iter(assessments([card])))
        assert HIDDEN not in words(clinic.open(model, story.id).reply)
        dismiss(clinic, card)
        is_hidden = model not in assessments(cards(clinic, story))
        assert (HIDDEN in words(clinic.open(model, story.id).reply)) == is_hidden


@pytest.mark.parametrize(("hidden", "other"), [(AML, EBV), (EBV, AML)])
def test_the_app_opens_on_the_hidden_one_of_two_warnings(authority, hidden, other):
    story = demo("transplant-high")
    clinic = Clinic(authority, story, as_of=TODAY)
    dismiss(clinic, *cards(clinic, story, service=hidden))
    assert HIDDEN in words(clinic.open(None, story.id).reply)
    link = f'Hidden: the card for <a href="[^"]*model={hidden}"'
    assert re.search(link, clinic.open(other, story.id).reply.text)


@pytest.mark.parametrize("is_ordered", [True, False])
def test_an_override_at_signing_is_shown_and_undone(authority, is_ordered):
    story = cervical(counts=False)
    if is_ordered:
        story.order(RADIOTHERAPY, -2)
    drafted = draft(CISPLATIN if is_ordered else RADIOTHERAPY)
    clinic = Clinic(authority, story, as_of=TODAY)

    def at_signing():
        body = signing(drafted, prefetch=Service().prefetch(story, SERVICE))
        return cards_of(clinic.service.post(body, SERVICE))

    dismiss(clinic, *at_signing(), comment="Count is booked")
    assert at_signing() == []
    said = words(clinic.open(None, story.id).reply)
    assert re.search("The card at signing is hidden.*Count is booked", said)
    assert HIDDEN not in said
    assert BACK in words(press(clinic.open(RT, story.id), "Undo"))
    assert len(at_signing()) == 1


def test_an_override_at_signing_is_not_listed_in_a_later_episode(authority):
    story, before = cervical(), cervical()
    story.order(RADIOTHERAPY, -2)
    clinic = Clinic(authority, story, as_of=TODAY)
    settings = clinic.service.runtime.settings
    long_ago = Service(
        as_of=TODAY - timedelta(400), database=settings.database, fhir_server=[clinic.ehr.url]
    )
    before.condition(CERVICAL_CANCER, -420)
    body = signing(draft(RADIOTHERAPY), prefetch=Service().prefetch(before, SERVICE))
    dismiss(clinic, *cards_of(long_ago.post(body, SERVICE)))
    assert len(overrides_for(clinic.store, clinic.service.visit(story.id))) == 1
    assert "at signing" not in words(clinic.open(RT, story.id).reply)

"""Saying who the donor was, and entries across a merge."""

import re

from cds.fhir.stories import LOINC
from tests.app.smart import Clinic, asked_for, tier, words
from tests.support.hooks import assessments
from tests.support.stories import AML, EBV, EBV_IGG, MCL, lymphoma, relative, transplant


def by_hook(clinic, patient, model):
    clinic.authority.tokens["hook"] = patient
    fields = {"fhirServer": clinic.ehr.url, "fhirAuthorization": {"access_token": "hook"}}
    return assessments(clinic.service.cards(patient, model, **fields)).get(model)


def test_an_entry_names_the_donor_for_both_models(authority):
    story = transplant(donor_ebv=None, donor_abo=None, hla_mismatches=1, age=60)
    for name, group, serology in (("Ana", "o", True), ("Eva", "b", False)):
        focus = relative(story, name, "SIS")
        story.resources[-1]["name"] = [{"given": [name], "family": "Demo"}]
        story.result((LOINC, "883-9"), -30, group, focus=focus)
        story.result(EBV_IGG, -30, serology, focus=focus)
    clinic = Clinic(authority, story)
    tab = clinic.open(EBV)
    assert (tier(tab.reply), asked_for(tab.reply)[0]) == ("incomplete", "donor-identity")
    assert "Eva Demo (sibling)" in words(tab.reply)
    assert tab.post({"donor-identity": "RelatedPerson/stranger"}).status_code == 422
    assert tier(tab.save({"donor-identity": "RelatedPerson/Ana"})) == "low"
    assert by_hook(clinic, "p", AML)["inputs"]["donor-abo"]["value"] == "o"
    assert tier(tab.save({"donor-identity": "RelatedPerson/Eva"})) == "high"
    assert by_hook(clinic, "p", AML)["donor"] == "RelatedPerson/Eva"


def test_an_entry_follows_a_merge_and_can_be_withdrawn_there(authority):
    story = lymphoma(ki67=None)
    clinic = Clinic(authority, story)
    assert tier(clinic.open(MCL).save({"ki67": "50"})) == "high"
    link = [{"other": {"reference": "Patient/p"}, "type": "replaces"}]
    clinic.ehr.resources.append(story.patient | {"id": "new", "link": link})
    # A token for the record in use also reads the one that was merged into it.
    authority.intercept = lambda seen: (
        clinic.ehr.answer(seen.kind, seen.query) if seen.query.get("patient") == "p" else None
    )
    assert by_hook(clinic, "new", MCL)["tier"] == "high"
    tab = clinic.open(MCL, "new")
    entry = re.search(r'name="entry" value="(.*?)"', tab.reply.text)[1]
    assert tier(tab.post({"entry": entry}, "withdraw")) == "incomplete"


def test_an_entry_made_during_a_merge_stays_with_its_episode_when_that_is_undone(authority):
    story = lymphoma(ki67=None)
    clinic = Clinic(authority, story)
    other = story.patient | {"id": "new"}
    other["link"] = [{"other": {"reference": "Patient/p"}, "type": "replaces"}]
    clinic.ehr.resources.append(other)
    authority.intercept = lambda seen: (
        clinic.ehr.answer(seen.kind, seen.query) if seen.query.get("patient") == "p" else None
    )
    assert tier(clinic.open(MCL, "new").save({"ki67": "50"})) == "high"
    del other["link"]
    assert by_hook(clinic, "p", MCL)["tier"] == "high"

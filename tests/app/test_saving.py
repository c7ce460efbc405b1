"""Saving, correcting and withdrawing, when pages are stale and things fail."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier
from unittest.mock import patch

import pytest

from cds.store import retention
from cds.store.clinician_entries import save_entries
from cds.store.tables import sessions
from tests.app.form_user import FormUser, texts
from tests.app.smart import USER, Clinic
from tests.app.test_copies import Writes
from tests.app.test_donor_comparison import with_candidates
from tests.app.test_patient import by_hook, entries
from tests.app.test_proposals import reported
from tests.support.audit_trail import trail
from tests.support.stories import (
    ALLOGENEIC,
    AML,
    EBOLA,
    EBV,
    MCL,
    RT,
    SEVERE,
    UNTYPED,
    ebola,
    lymphoma,
    radiotherapy,
    record,
    transplant,
)

OTHER, CT = "Practitioner/u2", "ebola-ct@admission"


def in_force(clinic):
    return [entry.value for entry in entries(clinic) if not entry.withdrawn]


@pytest.fixture
def clinic(authority):
    return Clinic(authority, lymphoma(ki67=None))


def test_two_results_of_one_day_both_stand_and_only_correct_replaces_one(authority):
    story = ebola(**SEVERE | {"ebola_ct": None})
    clinic = Clinic(authority, story, as_of=story.date(1))
    first = FormUser(clinic, EBOLA).enter({CT: "18"})
    second = FormUser(clinic, EBOLA, OTHER).enter({CT: "30"})
    assert in_force(clinic) == [18, 30]
    assert by_hook(clinic, story, EBOLA)["inputs"][CT]["value"] == 18
    assert "Saved, but not used" in second.read("#news")
    assert "the worst counts" in second.read("#news")

    first.go(first.corrections()[0]).preview({CT: "35"})
    assert ": 18" in first.read("#will-withdraw")
    assert "Withdrawn:" in first.save().read("#news")
    assert in_force(clinic) == [30, 35]


def test_a_result_of_a_stage_that_has_no_tier_yet_is_not_said_to_be_used(authority):
    story = ebola(ebola_ct=18.0)
    user = FormUser(Clinic(authority, story, as_of=story.date(2)), EBOLA)
    news = user.enter({"bun@days-1-2": "20"}).read("#news")
    assert "not used: BUN: 20 mg/dL. Its stage has no tier yet" in news


def test_a_number_can_be_corrected_to_not_detected_and_back(authority):
    story = ebola()
    clinic = Clinic(authority, story, as_of=story.date(1))
    user = FormUser(clinic, EBOLA).enter({CT: "18"})
    user.go(user.corrections()[0]).enter({CT: "", "ebola-rna@admission": "no"})
    assert in_force(clinic) == ["no"]
    user.go(user.corrections()[0]).enter({CT: "30", "ebola-rna@admission": ""})
    assert in_force(clinic) == [30]


def test_save_before_any_preview_shows_one_and_then_saves(clinic):
    user = FormUser(clinic, MCL).type({"ki67": "45", "b-symptoms": "no"}).save()
    assert (user.reply.status_code, entries(clinic)) == (409, [])
    assert len(texts(user.page, "#will-store li")) == 2
    assert "press Save again" in user.type({"ki67": "50"}).save().read("#preview")
    user.save()
    assert set(in_force(clinic)) == {50, "no"}


def test_a_result_that_reaches_the_record_after_the_preview_stops_the_save(authority):
    story = lymphoma(ki67=None, albumin=None)
    clinic = Clinic(authority, story)
    user = FormUser(clinic, MCL).preview({"ki67": "5"})
    clinic.ehr.resources.append(record(story, "albumin", 0, 2.0))
    assert "have changed since this was shown" in user.save().read("#preview")
    assert (entries(clinic), user.values["ki67"], user.tier) == ([], "5", "high")


def test_a_plain_post_never_replaces_an_entry_that_its_page_did_not_show(authority):
    clinic = Clinic(authority, transplant(hla_mismatches=None))
    stale = clinic.open(EBV)
    FormUser(clinic, EBV, OTHER).enter({"hla-mismatches": "3"})
    assert stale.save({"hla-mismatches": "1"}).status_code == 409
    assert stale.save({"hla-mismatches": "1"}).status_code == 200
    assert in_force(clinic) == [1]


def test_a_stale_withdrawal_or_correction_changes_nothing_and_says_so(clinic):
    first = FormUser(clinic, MCL).enter({"ki67": "45"})
    (link,), button = first.corrections(), first.buttons("withdraw")[0]
    correcting = FormUser(clinic, MCL).go(link)
    correcting.preview({"ki67": "50"})
    other = FormUser(clinic, MCL, OTHER)
    other.go(other.corrections()[0]).enter({"ki67": "15"})

    assert "Nothing was withdrawn" in first.press(button).read("#news")
    assert "already been corrected or withdrawn" in first.go(link).read("#news")
    assert "has been corrected or withdrawn" in correcting.save().read("#preview")
    assert (in_force(clinic), correcting.values["ki67"]) == ([15], "50")


def test_a_double_click_on_withdraw_is_told_from_ones_own_correction(clinic):
    user = FormUser(clinic, MCL).enter({"ki67": "45"}).enter({"ki67": "15"})
    later, earlier = user.buttons("withdraw")[-2:]
    assert "Withdrawn: Ki-67: 45%" in user.press(earlier, clicks=2).read("#news")
    user.go(user.corrections()[0]).enter({"ki67": "20"})
    assert "Nothing was withdrawn" in user.press(later).read("#news")
    assert in_force(clinic) == [20]


def test_correcting_an_entry_to_the_same_value_keeps_it(clinic):
    user = FormUser(clinic, MCL).enter({"ki67": "45"})
    assert "Already saved" in user.go(user.corrections()[0]).preview().read("#preview")
    user.save()
    assert [entry.withdrawn for entry in entries(clinic)] == [None]


def test_of_two_corrections_that_race_on_two_workers_one_is_refused(authority, database):
    clinic = Clinic(authority, lymphoma(ki67=None), database=database)
    FormUser(clinic, MCL).enter({"ki67": "45"})
    users = [FormUser(each, MCL) for each in (clinic, Clinic(authority, database=database))]
    for user, ki67 in zip(users, ("10", "60"), strict=True):
        user.go(user.corrections()[0]).preview({"ki67": ki67})
    together = Barrier(2)

    def save_together(*given, **named):
        together.wait(20)
        return save_entries(*given, **named)

    racing = patch("cds.web.smart_app.saving.saver.save_entries", save_together)
    with racing, ThreadPoolExecutor(2) as pool:
        statuses = [user.reply.status_code for user in pool.map(FormUser.save, users)]
    assert sorted(statuses) == [200, 409]
    assert in_force(clinic) == [(10, 60)[statuses.index(200)]]


def test_a_confirmation_is_refused_if_its_outcome_has_changed(authority):
    clinic = Clinic(authority, reported())
    user = FormUser(clinic, MCL)
    FormUser(clinic, MCL, OTHER).enter({"b-symptoms": "yes"})
    assert "Nothing was saved" in user.press(user.buttons("confirm")[0]).read("#news")
    assert "Saved, and now used" in user.press(user.buttons("confirm")[0]).read("#news")


def test_the_choice_of_a_donor_shows_whom_it_replaces_and_is_refused_when_stale(authority):
    clinic = Clinic(authority, with_candidates("son", "sister"))
    user = FormUser(clinic, EBV)
    donors = user.url.partition("?")[0] + "/donors"
    stale = user.go(donors).page.select("table form")[0]
    FormUser(clinic, EBV, OTHER).enter({"donor-identity": "RelatedPerson/sister"})
    assert user.press(stale).reply.status_code == 409
    assert "Zoe" in user.read("#will-withdraw")
    (fresh,) = user.go(donors).page.select("table form")
    assert "Zoe" in texts(fresh, "small")[0]
    assert "Saved, and now used" in user.press(fresh).read("#news")
    assert in_force(clinic) == ["RelatedPerson/son"]


def test_news_is_told_once_and_never_by_a_url_alone(clinic):
    user = FormUser(clinic, MCL).enter({"ki67": "45"})
    assert "Saved, and now used: Ki-67: 45%" in user.read("#news")
    made_up = f"{user.url}&done=saved&unsent&about={entries(clinic)[0].id}&news=%0a;"
    for url in (user.reply.request.url, made_up):
        assert user.go(url).read("#news, #unsent") == ""


@pytest.mark.parametrize("day", ["2026-02-01", "2026-03-12", "2026-03-19"])
def test_a_date_beside_a_recorded_transplant_leaves_day_zero_and_the_warnings(authority, day):
    story = transplant()
    clinic = Clinic(authority, story)
    user = FormUser(clinic, EBV).preview({"transplant-date": day})
    assert "not used: day 0 stays 10 Mar 2026" in user.read("#will-store")
    assert "Saved, but not used" in user.save().read("#news")
    for model in (EBV, AML):
        found = by_hook(clinic, story, model)
        assert (found["anchor"]["date"], found["firm"]) == ("2026-03-10", True)
        assert not any("later transplant" in note for note in found["notes"])
        assert any("A clinician entered" in note for note in found["notes"])


@pytest.mark.parametrize("day", ["2026-03-01", "2026-03-19"])
def test_a_date_for_a_transplant_of_unstated_type_does_not_make_it_two(authority, day):
    story = transplant(procedure=UNTYPED)
    clinic = Clinic(authority, story)
    FormUser(clinic, EBV).enter({"transplant-date": day})
    found = by_hook(clinic, story, EBV)
    assert (found["anchor"]["date"], found["anchor"].get("previous")) == (day, None)
    assert not any("later transplant" in note for note in found.get("notes", []))


def test_a_later_date_still_casts_doubt_if_another_transplant_was_ordered(authority):
    story = transplant()
    story.order(ALLOGENEIC, 40)
    clinic = Clinic(authority, story, as_of=story.date(60))
    FormUser(clinic, EBV).enter({"transplant-date": str(story.date(55))})
    assert not by_hook(clinic, story, EBV).get("firm")


def test_a_copy_that_was_not_withdrawn_is_remembered_until_it_is(authority):
    writes = authority.intercept = Writes(authority.ehr)
    clinic = Clinic(authority, lymphoma(ki67=None), write_entries=True)
    user = FormUser(clinic, MCL).enter({"ki67": "45"})
    writes.fault = "refuses"
    user.press(user.buttons("withdraw")[0])
    retention.purge(clinic.store, -1)

    later = FormUser(clinic, EBV, OTHER)
    assert "the EHR may still show: Ki-67" in later.read("#unsent")
    assert "may still show" in later.press(later.buttons("send")[0]).read("#unsent")
    writes.fault = None
    later.press(later.buttons("send")[0])
    assert (writes.kept[0]["status"], later.go().read("#unsent")) == ("entered-in-error", "")


def test_a_save_during_an_outage_of_the_ehr_can_be_tried_again(authority, clinic):
    user = FormUser(clinic, MCL).preview({"ki67": "45"})
    authority.intercept = lambda seen: seen.kind == "Observation" and (500, {})
    retry = user.save().page.form
    assert (user.reply.status_code, user.go().form) == (503, None)
    authority.intercept = lambda seen: None
    assert "Saved, and now used" in user.press(retry).read("#news")
    assert (in_force(clinic), user.go().values["ki67"]) == ([45], "")


def test_what_was_typed_comes_back_after_an_outage_of_the_store(clinic):
    user = FormUser(clinic, MCL).preview({"ldh": "300", "ldh.limit": "250"})
    with clinic.store.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE sessions RENAME TO away")
    assert "What you typed is kept" in user.save().read("#failure")
    assert user.read("form button") == "Try to save again"
    with clinic.store.writing() as connection:
        connection.exec_driver_sql("ALTER TABLE away RENAME TO sessions")
    assert (user.go().values["ldh"], user.values["ldh.limit"]) == ("300", "250")


def test_after_a_session_ends_only_that_user_and_patient_get_the_values_back(clinic):
    clinic.ehr.resources += [{"resourceType": "Patient", "id": "q"}]
    user = FormUser(clinic, MCL).preview({"ki67": "47.25"})
    with clinic.store.writing() as connection:
        connection.execute(sessions.delete())
    assert (user.save().reply.status_code, user.page.form) == (403, None)
    assert "47.25" not in repr([cookie.value for cookie in clinic.http._cookies.values()])
    for stranger in (FormUser(clinic, MCL, OTHER), FormUser(clinic, MCL, patient="q")):
        assert "47.25" not in stranger.reply.text

    clinic.authority.claims, clinic.authority.grant = {"fhirUser": USER}, {}
    user.go(clinic.http.get(clinic.authorize()).location)
    assert "47.25" in user.read("#will-store")
    user.save()
    assert in_force(clinic) == [47.25]


@pytest.mark.parametrize(("last_step", "kept"), [("reload", "45"), ("leave", ""), ("clear", "")])
def test_values_that_were_only_previewed_come_back_if_the_session_ended_on_them(
    clinic, last_step, kept
):
    user = FormUser(clinic, MCL).preview({"ki67": "45"})
    if last_step == "clear":
        user.preview({"ki67": ""})
    with clinic.store.writing() as connection:
        connection.execute(sessions.delete())
    if last_step != "leave":
        assert user.go().reply.status_code == 403
    assert FormUser(clinic, MCL).values["ki67"] == kept


def test_a_name_stays_text(clinic):
    user = FormUser(clinic, MCL, name="<b>Ada</b> [x](y)").enter({"ki67": "45"})
    (card,) = clinic.service.cards_for(lymphoma(ki67=None), MCL)
    assert ("<b>Ada</b>" in user.read("#entries"), user.page.b) == (True, None)
    assert "Ada" in card["detail"]
    assert ("[x](y)" in card["detail"], "<b>" in card["detail"]) == (False, False)


ADA = {"resourceType": "Practitioner", "id": "u1", "name": [{"given": ["Ada"], "family": "Demo"}]}
ROLE = {"resourceType": "PractitionerRole", "id": "r1", "practitioner": {"reference": USER}}


@pytest.mark.parametrize(
    ("user", "claims", "resources", "name"),
    [
        (USER, {"name": "Ada Demo"}, [], "Ada Demo"),
        (USER, {"given_name": "Ada", "family_name": "Demo", "name": 7}, [], "Ada Demo"),
        (USER, {}, [ADA], "Ada Demo"),
        ("PractitionerRole/r1", {}, [ADA, ROLE], "Ada Demo"),
        ("PractitionerRole/r1", {}, [ROLE], "a clinician"),
        (USER, {}, [ADA | {"name": "malformed"}], "a clinician"),
    ],
)
def test_people_have_names_and_records_keep_the_reference(authority, user, claims, resources, name):
    story = lymphoma(ki67=None)
    clinic = Clinic(authority, story)
    clinic.ehr.resources += resources
    author = FormUser(clinic, MCL, user, **claims).enter({"ki67": "45", "b-symptoms": "no"})
    author.press(next(b for b in author.buttons("withdraw") if "B sym" in b.find_parent("li").text))
    authority.intercept = lambda seen: seen.kind.startswith("Practitioner") and (403, {})

    seen = FormUser(clinic, MCL, OTHER).read("main")
    assert f"Entered by {name}" in seen
    assert f"Withdrawn by {name}" in seen
    assert "Practitioner" not in seen
    assert f"entered by {name}" in clinic.service.cards_for(story, MCL)[0]["detail"]
    assert by_hook(clinic, story, MCL)["inputs"]["ki67"]["derived"] == f"entered by {user}"
    assert {row["user"] for row in trail(clinic.store) if row["action"] == "entries"} == {user}


@pytest.mark.parametrize(
    ("story", "model", "values", "line"),
    [
        (transplant, AML, {"donor-type": "unrelated"}, "Donor type: Unrelated"),
        (transplant, EBV, {"atg": "no"}, "Antithymocyte globulin: No"),
        (partial(transplant, donor_ebv=False), EBV, {"recipient-ebv": "no"}, "Recipient EBV"),
        (radiotherapy, RT, {"ecog": "4"}, "ECOG performance status: 4"),
    ],
)
def test_an_entry_that_rules_the_model_out_is_said_to_be_used(
    authority, story, model, values, line
):
    clinic = Clinic(authority, story())
    user = FormUser(clinic, model).enter(values)
    assert "Does not apply" in user.read("#answer")
    assert f"Saved, and now used: {line}" in user.read("#news")
    assert "not used" not in user.read("main").lower()

    colleague = FormUser(clinic, model, OTHER)
    assert line in colleague.read("#news")
    assert "Undo" in colleague.read("#news")


def test_an_entry_beside_the_one_that_rules_the_model_out_is_not_used(authority):
    user = FormUser(Clinic(authority, transplant()), EBV)
    news = user.enter({"donor-type": "unrelated", "atg": "yes"}).read("#news")
    assert "now used: Donor type" in news
    assert "not used: Antithymocyte globulin: Yes. The model does not apply" in news


def test_what_follows_is_a_sentence_for_each_model(clinic):
    user = FormUser(clinic, MCL).enter({"ki67": "45"})
    assert "Undo If undone: eMIPI risk changes from high to unknown." in user.read("#news")
    assert "If withdrawn: eMIPI risk changes from high to unknown." in user.read("#entries")


def test_what_follows_tells_when_a_model_stops_or_starts_to_apply(authority):
    user = FormUser(Clinic(authority, transplant()), AML)
    user.enter({"eln-risk": "adverse"}).enter({"donor-type": "unrelated"})
    assert "If undone: AML relapse risk is assessed as high." in user.read("#news")
    assert "AML relapse risk is still not assessed, as the model does not" in user.read("#entries")


@pytest.mark.parametrize("model", [AML, EBV])
def test_choosing_a_donor_leads_back_to_the_model_that_the_user_came_from(authority, model):
    user = FormUser(Clinic(authority, with_candidates("son", "sister")), model)
    title = user.read("h1")
    user.go(user.page.select_one("a[href*='/donors']")["href"])
    assert user.page.select_one(".tools > a")["href"].endswith(f"?model={model}")
    user.press(user.page.select("table form")[0])
    assert "Saved, and now used" in user.read("#news")
    assert user.read("h1") == title

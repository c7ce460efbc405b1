"""The patient's page, and the entries made on it."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cds.store.clinician_entries import saved_entries
from tests.app.smart import USER, Clinic, asked_for, tier, words
from tests.support.hooks import assessments
from tests.support.stories import (
    AML,
    EBOLA,
    EBV,
    MCL,
    MILD,
    SEVERE,
    TRANSPLANT_STATUS,
    ebola,
    lymphoma,
    record,
    record_all,
    transplant,
)  # fmt: skip


def entries(clinic, patient="p"):
    return saved_entries(clinic.store, [clinic.ehr.url], patient)


def by_hook(clinic, story, model):
    return assessments(clinic.service.cards_for(story)).get(model, {})


def test_what_is_typed_counts_for_hooks_only_once_saved(authority, database):
    story = lymphoma(ki67=None)
    clinic = Clinic(authority, story, database=database)
    tab = clinic.open(MCL)
    assert (tier(tab.reply), asked_for(tab.reply)[0]) == ("incomplete", "ki67")
    tried = tab.post({"ki67": "45"})
    assert (tier(tried), entries(clinic)) == ("high", [])
    assert "What-if: not saved" in words(tried)
    assert by_hook(clinic, story, MCL)["status"] == "incomplete"

    saved = tab.save({"ki67": "45", "ki67.date": "2026-03-02"})
    assert tier(saved) == by_hook(clinic, story, MCL)["tier"] == "high"
    assert "What-if" not in words(saved)
    assert "For 2 Mar 2026. Entered by a clinician" in words(saved)
    assert "Ki-67: high Platelets: normal" in words(saved)


def test_an_entry_is_corrected_and_withdrawn(authority, database):
    clinic = Clinic(authority, lymphoma(ki67=None), database=database)
    tab = clinic.open(MCL)
    tab.save({"ki67": "45"})
    assert 'value="45"' in tab.reload(f"&corrects={entries(clinic)[0].id}").text
    assert tier(tab.save({"ki67": "15", "ki67.date": "2026-03-01"})) == "low"
    first, second = entries(clinic)
    assert (first.withdrawn_by, second.withdrawn) == (USER, None)
    assert tier(tab.post({"entry": second.id}, "withdraw")) == "incomplete"


def test_a_form_sent_twice_is_saved_once_and_never_over_a_later_change(authority, database):
    clinic = Clinic(authority, lymphoma(ki67=None), database=database)
    tab, form = clinic.open(MCL), {"ki67": "45", "save": "yes"}
    assert [tier(tab.post(form)) for _ in range(2)] == ["high", "high"]
    (entry,) = entries(clinic)
    tab.post({"entry": entry.id}, "withdraw")
    assert tab.post(form).status_code == 409


def test_a_session_cannot_read_or_write_another_patient(authority, database):
    other = json.dumps(lymphoma(ki67=None).resources).replace('"p"', '"q"')
    authority.ehr.resources += json.loads(
        other.replace("Patient/p", "Patient/q").replace("p-", "q-")
    )
    clinic = Clinic(authority, lymphoma(), database=database)
    mine, theirs = clinic.open(MCL, "p"), clinic.open(MCL, "q")
    theirs.save({"ki67": "45"})
    (entry,) = entries(clinic, "q")
    reply = mine.reload(f"&patient=q&corrects={entry.id}")
    assert tier(reply) == "low"
    assert "Patient/q" not in reply.text
    assert 'value="45"' not in reply.text
    assert mine.post({"entry": entry.id}, "withdraw").status_code == 404
    mine.save({"ki67": "5", "patient": "q", "corrects": entry.id})
    assert theirs.post(mine.hidden | {"ki67": "5", "save": "yes"}).status_code == 403

    keys = {cookie.key: cookie.value for cookie in clinic.http._cookies.values()}
    my_name, their_name = keys
    borrower = clinic.service.app.test_client(use_cookies=False)
    swapped = borrower.get(theirs.url, headers={"Cookie": f"{their_name}={keys[my_name]}"})
    assert swapped.status_code == 403
    assert entries(clinic, "q") == [entry]
    assert tier(theirs.reload()) == "high"


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"ki67": "101"}, "outside the plausible range, 0 to 100%"),
        ({"ki67": "nan"}, "Enter a number"),
        ({"platelets": "1,500"}, "no commas"),
        ({"albumin": "35"}, "outside the plausible range"),
        ({"albumin": "3", "albumin.unit": "kg"}, "listed units"),
        ({"ldh": "300"}, "upper limit"),
        ({"b-symptoms": "maybe"}, "listed answers"),
        ({"ki67": "5", "ki67.date": "2026-01-08"}, "dated 9 Jan 2026 to 20 Mar 2026"),
        ({"ki67": "5", "ki67.date": "2026-03-21"}, "dated 9 Jan 2026 to 20 Mar 2026"),
        ({"ki67": "5", "ki67.date": ""}, "complete date"),
        ({"diagnosis-date": "2026-03-21"}, "future"),
    ],
)
def test_a_bad_value_is_explained_and_gives_no_tier(authority, form, message):
    clinic = Clinic(authority, lymphoma())
    reply = clinic.open(MCL).save({"marrow-involvement": "yes"} | form)
    assert (reply.status_code, tier(reply), entries(clinic)) == (422, None, [])
    assert message in words(reply)


def test_a_wrong_fact_that_rules_the_patient_out_can_be_overridden(authority):
    story = transplant(donor_type="matched-related")
    clinic = Clinic(authority, story)
    tab = clinic.open(EBV)
    assert tier(tab.reply) == "not-applicable"
    assert tier(tab.save({"donor-type": "haploidentical"})) == "high"
    assert by_hook(clinic, story, AML)["tier"] == "high"


def test_a_date_and_a_fact_saved_together_share_the_new_episode(authority):
    story = transplant(procedure=None, donor_type=None)
    story.condition(TRANSPLANT_STATUS, 2)
    tab = Clinic(authority, story).open(EBV)
    assert set(asked_for(tab.reply)[:2]) == {"donor-type", "transplant-date"}
    assert (
        tier(tab.save({"transplant-date": "2026-03-10", "donor-type": "haploidentical"})) == "high"
    )


def test_ebola_shows_its_course_and_asks_only_for_windows_that_have_opened(authority):
    story = record_all(ebola(**MILD), 3, SEVERE)
    reply = Clinic(authority, story, as_of=story.date(4)).open(EBOLA).reply
    assert re.search(r"Course Admission: low .* Days 3.4: high", words(reply))
    assert "crp@days-3-4" in asked_for(reply)
    assert "crp@days-5-6" not in asked_for(reply)


def test_a_value_that_a_worse_result_outranks_is_said_to_be_unused(authority):
    tab = Clinic(authority, ebola(**SEVERE)).open(EBOLA)
    assert "does not use this value" in words(tab.post({"bun@days-1-2": "10"}))
    assert "does not use this value" not in words(tab.post({"bun@days-1-2": "170"}))


def test_chart_text_stays_text_and_rejections_have_reasons(authority):
    story = lymphoma(albumin=None)
    story.resources[0]["name"] = [{"text": "<script>a()</script>"}]
    record(story, "albumin", 0, 4, "<img src=x>")
    reply = Clinic(authority, story).open(MCL).reply
    assert "<script>a" not in reply.text
    assert "<img" not in reply.text
    assert "<script>a()</script>" in words(reply)
    assert 'Not used: albumin "4 <img src=x>"' in words(reply)


def test_an_unreadable_record_gives_no_tier_and_saves_nothing(authority):
    clinic = Clinic(authority, lymphoma())
    tab = clinic.open(MCL)
    authority.intercept = lambda seen: seen.kind == "Observation" and (500, {})
    # The save reads afresh, and after its failure so does a what-if.
    for reply in (tab.post({"ki67": "45", "save": "yes"}), tab.post({"ki67": "45"}), tab.reload()):
        assert "could not be read" in words(reply)
        assert tier(reply) is None
    assert entries(clinic) == []


def test_with_the_store_down_nothing_is_shown(authority):
    clinic = Clinic(authority, lymphoma())
    tab = clinic.open(MCL)
    with clinic.store.writing() as connection:
        connection.exec_driver_sql("DROP TABLE audit")
    assert (tab.reload().status_code, tier(tab.reply)) == (503, None)


def test_a_silent_model_is_shown_nowhere(authority):
    clinic = Clinic(authority, transplant(), silent=[EBV])
    for reply in (clinic.open(EBV).reply, clinic.http.get("/app/")):
        assert reply.status_code == 200
        assert EBV not in reply.text
    assert clinic.http.get(f"/app/calculator/{EBV}").status_code == 404


def test_an_override_survives_a_what_if_and_can_be_undone(authority):
    story = lymphoma(ki67=50)
    clinic = Clinic(authority, story)
    (card,) = clinic.service.cards_for(story, MCL)
    item = {"card": card["uuid"], "outcome": "overridden", "outcomeTimestamp": "2026-03-20"}
    item["overrideReason"] = {"reason": {"code": "acknowledged"}}
    clinic.service.post({"feedback": [item]}, f"{MCL}/feedback")
    tab = clinic.open(MCL)
    assert tier(tab.post({"ki67": "5"})) == "low"
    assert not by_hook(clinic, story, MCL)
    tab.post({"override": re.search(r'name="override" value="(\d+)"', tab.reply.text)[1]}, "undo")
    assert by_hook(clinic, story, MCL)["tier"] == "high"


def test_results_that_arrive_together_all_stand(authority, database):
    clinic = Clinic(authority, lymphoma(ki67=None), database=database)
    tabs = [clinic.open(MCL) for _ in range(6)]
    with ThreadPoolExecutor(len(tabs)) as pool:
        list(pool.map(lambda tab, ki67: tab.save({"ki67": str(ki67)}), tabs, range(40, 46)))
    assert sorted(e.value for e in entries(clinic) if not e.withdrawn) == [40, 41, 42, 43, 44, 45]


def test_nothing_is_called_saved_once_the_store_has_been_deleted(authority):
    clinic = Clinic(authority, lymphoma(ki67=None))
    tab = clinic.open(MCL)
    Path(clinic.store.engine.url.database).unlink()
    reply = tab.save({"ki67": "45"})
    assert (reply.status_code, "Saved" in words(reply)) == (503, False)

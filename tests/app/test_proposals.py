"""Confirming and rejecting what reports and notes say, and answering whether a model applies."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from unittest.mock import patch

import pytest
from fhir.resources.R4B.observation import Observation

from cds.fhir.stories import LOINC
from cds.store.clinician_entries import save_entries, saved_entries
from cds.store.tables import metadata
from tests.app.smart import TODAY, USER, Clinic, asked_for, tier, words
from tests.app.test_copies import Writes
from tests.app.test_donor_and_merges import by_hook
from tests.rules.test_signs import infused, lymphoma_in_words
from tests.support.audit_trail import trail
from tests.support.databases import migrated_database
from tests.support.processes import cds
from tests.support.stories import AML, EBV, MCL, lymphoma, transplant

HIGH = "Axillary node, mantle cell lymphoma. Ki-67 proliferation index 45%. Margins are clear."
CONFIRMED = f"confirmed by {USER} from the pathology report of 8 Mar 2026"


def report(story, text=HIGH, day=-2):
    return story.report((LOINC, "11529-5"), day, text)


def note(story, text, day):
    return story.note(None, day, text)


def reported(*texts):
    story = lymphoma(ki67=None)
    for text in texts or [HIGH]:
        report(story, text)
    return story


def proposals(reply):
    """The form of each proposal on the page, by its heading."""
    found = re.findall(
        r'<h3>(.*?)</h3>.*?name="input" value="(.*?)".*?name="proposal" value="(.*?)"',
        reply.text,
        re.DOTALL,
    )
    return {
        title.rpartition(": ")[2]: {"input": slot, "proposal": key} for title, slot, key in found
    }


def only(reply):
    (form,) = proposals(reply).values()
    return form


def field(reply, name):
    return {name: re.search(rf'name="{name}" value="(.*?)"', reply.text)[1]}


def entries(clinic):
    return saved_entries(clinic.store, [clinic.ehr.url], "p")


def test_a_report_that_is_dated_to_a_month_can_be_confirmed(authority):
    story = lymphoma(ki67=None)
    report(story, day="2026-02")
    tab = Clinic(authority, story).open(MCL)
    confirmed = tab.post(only(tab.reply), "confirm")
    assert tier(confirmed) == "high"
    assert "from the pathology report of Feb 2026" in words(confirmed)


def test_a_proposal_counts_once_confirmed_and_comes_back_once_withdrawn(authority):
    story = reported()
    source = f"DiagnosticReport/{story.resources[-1]['id']}"
    clinic = Clinic(authority, story)
    tab = clinic.open(MCL)
    assert tier(tab.reply) == "incomplete"
    assert "From the pathology report of 8 Mar 2026" in words(tab.reply)
    assert "If confirmed: eMIPI risk changes from unknown to high" in words(tab.reply)
    assert re.search(r"lymphoma\.\s*<mark>Ki-67[^<]*45%\.?</mark>\.?\s*Margins", tab.reply.text)

    confirmed = tab.post(only(tab.reply) | {"ki67": "5", "value": "5"}, "confirm")
    assert (tier(confirmed), proposals(confirmed)) == ("high", {})
    assert CONFIRMED.replace(USER, "a clinician") in words(confirmed)
    value = by_hook(clinic, "p", MCL)["inputs"]["ki67"]
    assert (value["value"], value["derived"], source in value["sources"]) == (45, CONFIRMED, True)

    withdrawn = tab.post(field(confirmed, "entry"), "withdraw")
    assert (tier(withdrawn), list(proposals(withdrawn))) == ("incomplete", ["45%"])
    assert 'class="news' not in tab.http.get(confirmed.request.url).text
    assert tier(tab.post(only(withdrawn), "confirm")) == "high"


def test_a_rejected_proposal_stays_away_everywhere_until_that_is_undone(authority, tmp_path):
    story, database = reported(HIGH, "Addendum. Ki-67: 45%."), migrated_database()
    clinic = Clinic(authority, story, database=database)
    tab = clinic.open(MCL)
    form = only(tab.reply)
    rejected = [tab.post(form, "reject") for _ in range(2)][-1]
    assert (proposals(rejected), entries(clinic)) == ({}, [])
    assert "Rejected by a clinician" in words(rejected)
    assert "proposed" not in by_hook(clinic, "p", MCL)
    assert "no longer proposed" in words(tab.post(form, "confirm"))

    def scored(*options):
        (tmp_path / "p.json").write_text(json.dumps(story.bundle()))
        done = cds("score", tmp_path / "p.json", "--json", "--as-of", TODAY, *options)
        return next(found for found in json.loads(done.stdout) if found["model"] == MCL)

    assert ("proposed" in scored(), "proposed" in scored("--database", database)) == (True, False)
    restored = tab.post(field(rejected, "rejection"), "restore")
    assert only(restored) == form
    assert by_hook(clinic, "p", MCL)["proposed"][0]["value"] == 45
    assert "already been undone" in words(tab.post(field(rejected, "rejection"), "restore"))


def test_a_rejection_follows_a_merge(authority):
    story = reported()
    clinic = Clinic(authority, story)
    tab = clinic.open(MCL)
    tab.post(only(tab.reply), "reject")
    link = [{"other": {"reference": "Patient/p"}, "type": "replaces"}]
    clinic.ehr.resources.append(story.patient | {"id": "new", "link": link})
    authority.intercept = lambda seen: (
        clinic.ehr.answer(seen.kind, seen.query) if seen.query.get("patient") == "p" else None
    )
    assert "proposed" not in by_hook(clinic, "new", MCL)
    tab = clinic.open(MCL, "new")
    assert list(proposals(tab.post(field(tab.reply, "rejection"), "restore"))) == ["45%"]


def test_the_store_holds_no_text_of_a_document(authority):
    clinic = Clinic(authority, reported(HIGH, "Ki-67 proliferation index 10%."))
    tab = clinic.open(MCL)
    forms = proposals(tab.reply)
    assert "the record gives 2 different values" in words(tab.reply)
    tab.post(forms["45%"], "reject")
    assert tier(tab.post(forms["10%"], "confirm")) == "low"
    with clinic.store.reading() as connection:
        rows = [connection.execute(table.select()).all() for table in metadata.tables.values()]
    assert "DiagnosticReport/" in repr(rows)
    assert "proliferation" not in repr(rows)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda story: story.resources[-1].update(conclusion="Ki-67 15%."), "no longer proposed"),
        (lambda story: story.resources[-1].update(status="entered-in-error"), "no longer proposed"),
        (lambda story: story.state("ki67", 0, 10, "%"), "has been given a value"),
    ],
    ids=["amended", "retracted", "filled"],
)
def test_nothing_is_saved_if_the_record_has_changed(authority, change, said):
    story = reported()
    clinic = Clinic(authority, story)
    tab = clinic.open(MCL)
    change(story)
    clinic.ehr.resources[:] = story.resources
    assert said in words(tab.post(only(tab.reply), "confirm"))
    assert entries(clinic) == []


@pytest.mark.parametrize("second", ["45%", "10%"])
def test_two_clicks_at_once_give_one_entry(authority, database, second):
    clinic = Clinic(authority, reported(HIGH, "Ki-67 10%."), database=database)
    tab, together = clinic.open(MCL), Barrier(2)
    forms = proposals(tab.reply)

    def save_together(*given, **named):
        together.wait(20)
        return save_entries(*given, **named)

    saving = patch("cds.web.smart_app.saving.saver.save_entries", save_together)
    with saving, ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda value: tab.post(forms[value], "confirm"), ["45%", second]))
    assert len(entries(clinic)) == 1
    assert sum("Nothing was saved" in words(reply) for reply in replies) == (second != "45%")


@pytest.mark.parametrize(
    ("text", "value", "outcome"),
    [
        ("25-40%", "25 to 40%", "incomplete"),
        ("35-40%", "35 to 40%", "high"),
        ("<10%", "<10%", "low"),
    ],
)
def test_an_interval_or_bound_is_confirmed_as_it_stands(authority, text, value, outcome):
    tab = Clinic(authority, reported(f"Ki-67: {text}.")).open(MCL)
    confirmed = tab.post(only(tab.reply), "confirm")
    assert (tier(confirmed), proposals(confirmed)) == (outcome, {})
    assert f"{value} , confirmed by" in words(confirmed)


@pytest.mark.parametrize("day", [-20, 8])
def test_a_fact_from_a_note_counts_for_both_models(authority, day):
    story = transplant(remission_status=None)
    note(story, "AML in first complete remission (CR1) at transplant.", day)
    clinic = Clinic(authority, story)
    tab = clinic.open(AML)
    tab.post(only(tab.reply), "confirm")
    for model in (AML, EBV):
        assert by_hook(clinic, "p", model)["inputs"]["remission-status"]["value"] == "cr1"


def test_chart_text_stays_text(authority):
    text = '<img src=x onerror="go()"> {{ 7 * 7 }} node.\nKi-67 45%.\n</mark><script>go()</script>'
    page = Clinic(authority, reported(text)).open(MCL).reply
    assert list(proposals(page)) == ["45%"]
    assert "{{ 7 * 7 }}" in page.text
    assert not re.search("<img|<script>", page.text)


def test_a_what_if_reads_no_document(authority):
    clinic = Clinic(authority, reported())
    tab = clinic.open(MCL)
    tab.post(only(tab.reply), "confirm")
    clinic.ehr.seen.clear()
    assert tier(tab.post({"albumin": "2"})) == "high"
    assert not {seen.kind for seen in clinic.ehr.seen} & {"DiagnosticReport", "DocumentReference"}


def test_the_page_is_whole_when_text_cannot_be_read(authority):
    clinic = Clinic(authority, reported())
    authority.intercept = lambda seen: seen.kind == "DocumentReference" and (403, {})
    page = clinic.open(MCL).reply
    assert (tier(page), asked_for(page)[0]) == ("incomplete", "ki67")
    assert list(proposals(page)) == ["45%"]
    assert "Notes could not be read" in words(page)


def test_a_retracted_document_withdraws_its_entry_and_an_unreadable_one_does_not(authority):
    story = reported()
    clinic = Clinic(authority, story)
    tab = clinic.open(MCL)
    tab.post(only(tab.reply), "confirm")
    story.resources[-1]["status"] = "entered-in-error"
    authority.intercept = lambda seen: seen.kind == "DiagnosticReport" and (500, {})
    assert by_hook(clinic, "p", MCL)["tier"] == "high"
    authority.intercept = lambda seen: None
    assert by_hook(clinic, "p", MCL)["missing"] == ["ki67"]
    assert "no longer counts, because the pathology report" in words(tab.reload())
    assert [row["action"] for row in trail(clinic.store)].count("document-retracted") == 1
    assert "no longer counts" not in words(tab.save({"ki67": "45"}))


def test_score_leaves_out_an_entry_whose_document_its_file_retracts(authority, tmp_path):
    story, database = reported(), migrated_database()
    tab = Clinic(authority, story, database=database).open(MCL)
    tab.post(only(tab.reply), "confirm")
    story.resources[-1]["status"] = "entered-in-error"
    (tmp_path / "p.json").write_text(json.dumps(story.bundle()))
    done = cds("score", tmp_path / "p.json", "--json", "--as-of", TODAY, "--database", database)
    assert next(a for a in json.loads(done.stdout) if a["model"] == MCL)["missing"] == ["ki67"]


@pytest.mark.parametrize("write", [report, note])
def test_the_copy_in_the_ehr_names_the_document(authority, write):
    story = lymphoma(ki67=None)
    document = write(story, "Ki-67 35-40%.", 0)
    authority.intercept = writes = Writes(authority.ehr)
    tab = Clinic(authority, story, write_entries=True).open(MCL)
    tab.post(only(tab.reply), "confirm")
    (copy,) = map(Observation.model_validate, writes.kept)
    (source,) = copy.derivedFrom
    named = source.reference if write is note else source.identifier.value
    assert named == f"{document['resourceType']}/{document['id']}"
    assert (copy.valueRange.low.value, copy.valueRange.high.value) == (35, 40)


def test_a_user_whom_the_ehr_has_not_named_sees_a_proposal_but_cannot_decide(authority):
    clinic = Clinic(authority, reported())
    form = only(clinic.open(MCL).reply)
    authority.claims = {}
    tab = clinic.open(MCL)
    assert ("If confirmed" in words(tab.reply), proposals(tab.reply)) == (True, {})
    assert {tab.post(form, action).status_code for action in ("confirm", "reject")} == {403}


def test_a_diagnosis_in_words_is_answered_in_one_click_and_a_no_is_undone(authority):
    clinic = Clinic(authority, lymphoma_in_words())
    tab = clinic.open(MCL)
    assert "Yes If chosen: eMIPI risk changes from unknown to low" in words(tab.reply)
    assert "mcl-confirmed" not in asked_for(tab.reply)
    assert tab.post({"answer": "perhaps"}, "answer").status_code == 400
    assert tier(tab.post({"answer": "no"}, "answer")) == "not-applicable"
    assert "already been settled" in words(tab.post({"answer": "yes"}, "answer"))
    assert by_hook(clinic, "p", MCL) is None

    later = clinic.open("").reply
    assert "mantle cell lymphoma: No , entered by a clinician. Undo" in words(later)
    assert "If chosen: eMIPI risk changes from unknown to low" in words(
        tab.post(field(later, "entry"), "withdraw")
    )
    assert tier(tab.post({"answer": "yes"}, "answer")) == "low"


def test_an_infusions_date_is_confirmed_as_day_zero(authority):
    tab = Clinic(authority, infused()).open(EBV)
    assert (tier(tab.reply), list(proposals(tab.reply))) == ("incomplete", ["10 Mar 2026"])
    assert tier(tab.post(only(tab.reply), "confirm")) == "high"

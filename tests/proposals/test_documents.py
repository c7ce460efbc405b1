"""Which documents give proposals when a record is read from files, and what a proposal holds."""

import gzip
import json

import pytest

import cds
from cds.advice.cards import CardWriter, PatientCards
from cds.fhir.stories import SNOMED, coded
from tests.support import answer, default_site
from tests.support.documents import (
    FINAL_DIAGNOSIS,
    KI67,
    PATHOLOGY,
    SENTENCE,
    drawn,
    inline,
    pdf,
    scored,
    values,
    without,
    without_ki67,
)
from tests.support.hooks import TODAY, demo

FOUND = [("ki67", 45)]
UNREAD = "1 report or note could not be read in full, and may say what is missing."
LOINC_KI67 = ("http://loinc.org", KI67)


def test_a_proposal_changes_nothing_else_and_tells_what_confirming_it_gives():
    story = without_ki67()
    report = story.report(PATHOLOGY, -3, f"Cyclin D1 is positive. {SENTENCE}")
    found = scored(story.bundle())
    (proposal,) = found.pop("proposed")
    assert found == answer(story, "mcl-emipi", 24)
    assert proposal.pop("quote") in SENTENCE
    assert proposal == {
        "input": "ki67", "value": 45, "unit": "%", "text": "45%",
        "source": f"DiagnosticReport/{report['id']}", "date": story.date(-3).isoformat(),
        "document": "pathology report",
        "if_confirmed": answer(demo("lymphoma-high"), "mcl-emipi", 24)["tier"],
    }  # fmt: skip


@pytest.mark.parametrize(
    ("said", "fields"),
    [
        ("Ki-67 <10%.", {"value": 10, "comparator": "<"}),
        ("Ki-67 >=30%.", {"value": 30, "comparator": ">="}),
        ("Ki-67 20-40%.", {"range": [20, 40], "if_confirmed": "incomplete"}),
        ("Ki-67 0-10%.", {"range": [0, 10]}),
    ],
)
def test_bounds_and_intervals(said, fields):
    story = without_ki67()
    story.report(PATHOLOGY, 0, said)
    (proposal,) = scored(story.bundle())["proposed"]
    assert proposal.items() >= fields.items()
    assert ("value" in proposal) != ("range" in proposal)


def test_a_known_input_gets_no_proposal():
    story = demo("lymphoma-high")
    story.report(PATHOLOGY, 0, "Ki-67 10%.")
    assert values(scored(story.bundle())) == []


def test_a_narrowed_input_gets_only_a_value_that_would_be_used_and_is_news():
    story = without_ki67()
    story.result(LOINC_KI67, 5, None, valueString="20-40%")
    story.report(PATHOLOGY, 9, "Ki-67 25%.")  # The interval is closer to day 0, and would win.
    story.report(PATHOLOGY, 2, "Ki-67 20-40%.")
    story.report(PATHOLOGY, 1, "Ki-67 35%.")
    assert values(scored(story.bundle())) == [("ki67", 35)]


def test_every_distinct_value_is_proposed_best_first_up_to_the_cap():
    story = without_ki67()
    for day in (-20, 7, 1, -2, 12, 20, 15):
        story.report(PATHOLOGY, day, f"Ki-67 {50 + day}%.")
    found = scored(story.bundle())
    assert [value - 50 for _, value in values(found)] == [1, -2, 7, 12, 15]
    assert "if_all_confirmed" not in found
    assert any("more than 5 different values" in note for note in found["notes"])


def test_copies_of_a_sentence_are_one_proposal():
    story = without_ki67()
    story.result(FINAL_DIAGNOSIS, 0, None, valueString=SENTENCE)
    report = story.report(PATHOLOGY, 0, SENTENCE, presentedForm=[inline(SENTENCE.encode())])
    assert [p["source"] for p in scored(story.bundle())["proposed"]] == [
        f"DiagnosticReport/{report['id']}"
    ]


NOT_COUNTED = {
    "void": {"status": "entered-in-error"},
    "another patient's": {"subject": {"reference": "Patient/other"}},
    "nobody's": {"subject": None},
    "modified": {"modifierExtension": [{"url": "urn:x"}]},
    "before the window": {"day": -61},
    "after today": {"day": 25},
    "undated": {"day": None},
    "dated to a year": {"day": "2026"},
}


@pytest.mark.parametrize("changes", NOT_COUNTED.values(), ids=NOT_COUNTED)
@pytest.mark.parametrize("kind", ["report", "note", "result"])
def test_documents_that_do_not_count(kind, changes):
    for wrong, expected in ((changes, []), ({"day": -60}, FOUND)):
        story, fields = without_ki67(), {"day": 0} | wrong
        if kind == "result":
            story.result(FINAL_DIAGNOSIS, value=None, valueString=SENTENCE, **fields)
        else:
            getattr(story, kind)(PATHOLOGY, fields.pop("day"), SENTENCE, **fields)
        assert values(scored(story.bundle())) == expected


def test_a_report_that_was_issued_after_the_as_of_day_does_not_count():
    story = without_ki67()
    story.report(PATHOLOGY, 20, SENTENCE, issued=story.time(26))
    assert values(scored(story.bundle())) == []
    assert values(scored(story.bundle(), as_of=story.date(26))) == FOUND


def test_only_the_latest_version_and_the_replacing_note_count():
    story = without_ki67()
    story.report(PATHOLOGY, 0, SENTENCE, id="r", status="amended")
    story.report(PATHOLOGY, 0, "Ki-67 4%.", id="r")
    story.note(None, 0, "Ki-67 5%.", status="superseded")
    story.note(None, 0, "Ki-67 6%.", docStatus="entered-in-error")
    story.note(None, 0, "Ki-67 7%.", id="old")
    replaces = {"code": "replaces", "target": {"reference": "DocumentReference/old"}}
    story.note(None, 1, "Seen today.", relatesTo=[replaces])
    story.note(None, 0, "Ki-67 8%.", id="deleted")
    bundle = story.bundle()
    bundle["entry"].append({"request": {"method": "DELETE", "url": "DocumentReference/deleted"}})
    assert values(scored(bundle)) == FOUND


def test_a_void_reports_results_and_a_donors_do_not_count():
    story = without_ki67()
    result = story.result(FINAL_DIAGNOSIS, 0, None, valueString=SENTENCE)
    listed = [{"reference": f"Observation/{result['id']}"}]
    story.report(PATHOLOGY, 0, None, result=listed, status="entered-in-error")
    focus = [{"reference": "RelatedPerson/x"}]
    story.result(FINAL_DIAGNOSIS, 0, None, valueString="Ki-67 5%.", focus=focus)
    assert values(scored(story.bundle())) == []


@pytest.mark.parametrize(
    "inner",
    [
        {"code": {"text": "Final Diagnosis"}, "valueString": SENTENCE},
        {"code": {"text": "Comment"}, "note": [{"text": r"{\rtf1\ansi Ki-67 is {\b 45}%.\par}"}]},
        {"code": {"text": "Ki-67"}, "valueQuantity": {"value": 45, "unit": "%"}},
    ],
)
def test_results_inside_a_report(inner):
    story = without_ki67()
    story.report(PATHOLOGY, 0, None, contained=[{"resourceType": "Observation", "id": "a"} | inner])
    assert values(scored(story.bundle())) == FOUND


def test_every_format_is_read_and_a_bad_file_costs_only_itself():
    story = without_ki67()
    files = [
        (b"%PDF-1.4 and nothing more", "application/pdf"),
        (pdf(drawn("Ki-67 index 41%.")), "application/pdf"),
        (
            b"<script>Ki-67 9%</script><table><tr><td>Ki-<b>67</b><td>42&#37;</table>",
            "text/html",
        ),
        (rb"{\rtf1\ansi{\fonttbl{\f0 Arial;}}\f0 Ki-67 index\~43%.\par}", "text/rtf"),
        ("Ki-67 index 44%.\r\n".encode("utf-16"), "text/plain"),
        ("Caf\xe9. Ki-67 index \u2013 45%.\0".encode("cp1252"), "TEXT/PLAIN"),
    ]
    for day, (content, content_type) in enumerate(files):
        story.report(PATHOLOGY, day, None, presentedForm=[story.attachment(content, content_type)])
    found = scored(story.bundle())
    assert [value for _, value in values(found)] == [41, 42, 43, 44, 45]
    assert UNREAD in found["notes"]
    assert "gaps" not in found


@pytest.mark.parametrize(
    "attachments",
    [
        [{"contentType": "text/plain", "data": "not base64!"}],
        [{"contentType": "text/plain", "url": "Binary/absent"}],
        [inline(b"II*", "image/tiff")],
        [inline(SENTENCE.encode() + b" x" * 100_000)],
        [inline(pdf(drawn(SENTENCE), pages=51), "application/pdf")],
        [inline(pdf(b""), "application/pdf")],
        "malformed",
    ],
)
def test_an_unreadable_attachment_is_a_note_and_no_gap(attachments):
    story = without_ki67()
    story.report(PATHOLOGY, 0, None, presentedForm=attachments)
    found = scored(story.bundle())
    assert found["notes"].pop() == UNREAD
    assert found == {"notes": []} | answer(story, "mcl-emipi", 24)


def test_a_malformed_note_is_told_of():
    story = without_ki67()
    story.note(None, 0, SENTENCE, content="malformed")
    assert UNREAD in scored(story.bundle())["notes"]


def test_notes_and_binaries_in_a_bulk_export(tmp_path):
    story = without_ki67()
    note = story.note(None, 0, SENTENCE)
    attachment = note["content"][0]["attachment"]
    attachment["url"] = f"https://ehr.example/fhir/{attachment['url']}"
    for resource in story.resources:
        with gzip.open(tmp_path / f"{resource['resourceType']}.ndjson.gz", "at") as file:
            print(json.dumps(resource), file=file)
    assert values(scored(tmp_path)) == FOUND

    site = default_site()
    (chart,) = cds.read_charts(site, tmp_path)
    (tmp_path / "Binary.ndjson.gz").unlink()
    assert (
        "a file has changed or gone" in cds.assess(site, chart, "mcl-emipi", as_of=TODAY).notes[-1]
    )


def test_two_patients_bundles_may_use_one_binary_id_and_one_urn():
    bundles = []
    for name, percent in (("a", 45), ("b", 5)):
        story = without_ki67()
        story.note(None, 0, f"Ki-67 {percent}%.", subject={"reference": "urn:uuid:1"})
        del story.resources[-2]["securityContext"]
        bundle = json.loads(json.dumps(story.bundle()).replace('lymphoma-high"', f'{name}"'))
        bundle["entry"][0]["fullUrl"] = "urn:uuid:1"
        bundles.append(bundle)
    assert values(scored(*bundles)) == FOUND
    assert values(scored(*reversed(bundles))) == [("ki67", 5)]


def test_another_patients_binary_is_not_read():
    story = without_ki67()
    story.note(None, 0, SENTENCE)
    story.resources[-2]["securityContext"] = {"reference": "Patient/other"}
    assert values(scored(story.bundle())) == []


@pytest.mark.parametrize(
    ("said", "value", "then"),
    [
        ("Haploidentical transplant from his brother.", "haploidentical", "high"),
        ("Transplant from a matched unrelated donor.", "unrelated", "not-applicable"),
    ],
)
def test_a_card_that_asks_whether_the_model_applies_gets_a_late_charted_answer(said, value, then):
    story = without("transplant-high", "donor-type", "hla-mismatches")
    story.note(None, 30, said)
    found = scored(story.bundle(), model="aml-relapse")
    (proposal,) = [each for each in found["proposed"] if each["input"] == "donor-type"]
    assert (found["status"], proposal["if_confirmed"]) == ("incomplete", then)
    assert value in proposal["value"]


def test_an_earlier_transplants_notes_do_not_count():
    story = without("transplant-high", "78002-3")
    story.procedure((SNOMED, "425843001"), -400)
    story.note(None, -399, "CD34+ cell dose 9.9 x10^6/kg was infused.")
    story.note(None, 1, "CD34+ cell dose 3.8 x10^6/kg was infused.")
    assert values(scored(story.bundle(), model="ebv-reactivation")) == [("cd34-dose", 3.8)]


def test_an_answer_has_the_form_that_it_has_as_an_input():
    story = without("transplant-high", "mrd-flow")
    story.report(None, -10, "No measurable residual disease by flow cytometry.")
    (proposal,) = scored(story.bundle(), model="aml-relapse")["proposed"]
    story.state("mrd-flow", -10, None, valueString="negative")
    shown = answer(story, "aml-relapse", 41)["inputs"]["mrd-flow"]
    assert all(proposal.get(key) == shown.get(key) for key in ("value", "comparator", "text"))


def test_an_infusion_proposes_its_date_as_the_transplants():
    story = without("transplant-high", "425843001")
    story.procedure((SNOMED, "0"), 0)["code"] = {"text": "Allogeneic stem cell transplant"}
    found = scored(story.bundle(), model="aml-relapse")
    assert values(found) == [("transplant-date", story.date(0).isoformat())]
    assert found["proposed"][0]["if_confirmed"] == "high"


def test_the_card_says_what_was_found_and_keeps_chart_text_as_text():
    story = without("lymphoma-high", KI67, "b-symptoms")
    hostile = "Ki-67 45% <img src=x> [a](http://x/y) \x1b\u202e *b*"
    story.report(PATHOLOGY, -3, hostile)
    story.note(None, 1, "He has no B symptoms.", type=coded(("urn:x", "1")) | {"text": "<b>"})
    site = default_site()
    (chart,) = cds.read_charts(site, story.bundle())
    found = cds.assess(site, chart, "mcl-emipi", as_of=TODAY)
    card = CardWriter(site.models["mcl-emipi"]).card(found, app_url="https://app.example")
    assert "The pathology report of 19 May says Ki-67 45%." in card["detail"]
    assert "1 value to confirm" in card["detail"]
    model = site.models["mcl-emipi"]
    ((whole, _),) = PatientCards([model], in_full=True).cards({model: found})
    assert "The note of 23 May says B symptoms: no." in whole["detail"]
    assert found.if_all_confirmed == "high"
    assert "confirmed: high risk." in card["detail"]
    both = card["detail"] + whole["detail"]
    assert not any(raw in both for raw in ("<", "[a]", "://", "\x1b", "\u202e", " *b"))
    assert (card["indicator"], card["links"][0]["label"]) == ("info", "Review and confirm")

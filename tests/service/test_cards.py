"""What a clinician reads."""

from datetime import timedelta

import pytest
from markdown_it import MarkdownIt

from cds.advice.cards import PatientCards
from cds.demo.patients import PATIENTS
from cds.fhir.stories import LOINC
from tests.support import assessment
from tests.support.hooks import TODAY, assessments, call, demo


def card_of(service, story, model):
    (card,) = service.cards_for(story, model)
    return card


def labels(card):
    return " / ".join(suggestion["label"] for suggestion in card.get("suggestions", []))


@pytest.mark.parametrize(
    ("name", "model", "words"),
    [
        ("transplant-high", "ebv-reactivation", ["High risk", "25%", "11%"]),
        ("transplant-low", "aml-relapse", ["Low risk", "6%", "20%"]),
        ("transplant-incomplete", "aml-relapse", ["needs ELN risk"]),
        ("ebola-low", "ebola-mortality", ["Low risk", "14 Jun 2026", "10%"]),
        ("lymphoma-intermediate", "mcl-emipi", ["Intermediate", "83%"]),
        ("radiotherapy-high", "rt-lymphopenia", ["High risk", "33%"]),
    ],
)
def test_the_summary_gives_the_tier_and_what_it_meant_in_the_study(service, name, model, words):
    summary = card_of(service, demo(name), model)["summary"]
    assert [word for word in words if word not in summary] == []


def in_full(service, story, model):
    """The detail as `cds score` prints it."""
    found = assessment(story, model, (TODAY - story.day_zero).days)
    models = service.site.models
    ((card, _),) = PatientCards(models.values(), in_full=True).cards({models[model]: found})
    return card["detail"]


def test_the_detail_gives_what_decides_the_tier_what_is_missing_and_the_evidence(service):
    story = demo("transplant-settled")
    detail = card_of(service, story, "ebv-reactivation")["detail"]
    assert "| HLA-A, -B and -DR mismatches | 3 | Could be low if 1 |" in detail
    assert "mononuclear cell dose (4.15 to 27.52 x10^8/kg)" in detail
    assert "470 patients" in detail
    assert "%" not in detail, "the score is not a probability"
    whole = in_full(service, story, "ebv-reactivation")
    assert "| CD34+ cell dose | 3.8 x10^6/kg, 5 May |" in whole
    assert "| Mononuclear cell dose | **missing** |" in whole


def test_a_converted_or_rejected_result_is_shown_as_charted(service):
    assert "recorded as 41 g/L" in in_full(service, demo("lymphoma-high"), "mcl-emipi")
    detail = in_full(service, demo("ebola-low"), "ebola-mortality")
    assert '"0" on 13 Jun 2026, because it is outside the plausible range' in detail


def test_borderline_and_a_detection_lead_the_summary(service):
    story = demo("transplant-incomplete")
    story.state("eln-risk", -10, "intermediate")
    story.state("mrd-flow", 30, 0.2, "%")
    card = card_of(service, story, "aml-relapse")
    assert card["summary"].startswith(
        "MRD positive 4 Jun 2026. High risk of AML relapse (borderline)"
    )
    assert card["indicator"] == "info"


@pytest.mark.parametrize(
    ("name", "model", "offered"),
    [
        ("transplant-high", "ebv-reactivation", ["EBV PCR", "12 days ago", "prophylaxis"]),
        ("transplant-low", "aml-relapse", ["MRD", "chimerism"]),
        (
            "ebola-incomplete",
            "ebola-mortality",
            ["mAb114", "REGN-EB3", "Zaire", "Chemistry", "PCR"],
        ),
        ("lymphoma-high", "mcl-emipi", ["TP53", "Refer"]),
        ("radiotherapy-high", "rt-lymphopenia", ["blood count", "Anemia", "plan"]),
    ],
)
def test_an_order_is_suggested_until_it_is_placed(service, name, model, offered):
    story = demo(name)
    card = card_of(service, story, model)
    assert [word for word in offered if word not in labels(card)] == []
    for number, suggestion in enumerate(card["suggestions"]):
        placed = {
            "id": f"o{number}",
            "status": "active",
            "intent": "order",
            "authoredOn": str(TODAY),
        }
        story.resources.append(suggestion["actions"][0]["resource"] | placed)
    assert labels(card_of(service, story, model)) == ""


def test_orders_name_the_encounter_of_the_call(service):
    story = demo("lymphoma-low")
    context = call(story.id)["context"] | {"encounterId": "e1"}
    (card,) = service.cards(
        story.id, "mcl-emipi", context=context, prefetch=service.prefetch(story, "mcl-emipi")
    )
    order = card["suggestions"][0]["actions"][0]["resource"]
    assert order["encounter"] == {"reference": "Encounter/e1"}


@pytest.mark.parametrize(("day", "shown"), [(100, True), (101, False)])
def test_an_incomplete_card_stops_asking_after_day_100(service, day, shown):
    story = PATIENTS["lymphoma-incomplete"].story("p", TODAY - timedelta(day - 24))
    assert ("mcl-emipi" in assessments(service.cards_for(story))) == shown


@pytest.mark.parametrize(
    "text",
    [
        "<img src=x onerror=alert(1)>",
        "[click](https://evil.example) ![a](b)",
        "a | b\n\n# heading\n- item",
        "**bold** `code` ~~gone~~ _x_ &lt; \\",
    ],
)
def test_chart_text_stays_text(service, text):
    def rendered(unit):
        story = demo("lymphoma-low")
        story.result((LOINC, "1751-7"), 0, 4, unit)
        detail = card_of(service, story, "mcl-emipi")["detail"]
        tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(detail)
        inline = [child for token in tokens for child in token.children or ()]
        return [t.type for t in tokens + inline], "".join(child.content for child in inline)

    structure, words = rendered(text)
    assert structure == rendered("harmless")[0]
    assert " ".join(text.split()) in words.replace("\u200b", "")
    assert "://" not in words

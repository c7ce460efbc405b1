"""Whatever prefetch lacks is fetched, in few round trips; what cannot be had is said."""

import threading

import pytest

from cds.fhir.searches import Plan
from cds.fhir.stories import LOINC, RXNORM, coded
from tests.support.ehr import outcome
from tests.support.hooks import Service, assessments, call, demo, is_unreadable

COVERED = ["transplant-high", "ebola-high", "lymphoma-high", "radiotherapy-high"]


def tiers(cards):
    return {model: found.get("tier") for model, found in assessments(cards).items()}


def fetched(connected, ehr, story, name="all-models", **fields):
    ehr.resources = story.resources
    return connected.cards(story.id, name, fhirServer=ehr.url, **fields)


@pytest.mark.parametrize("name", COVERED)
def test_a_full_prefetch_needs_no_call(connected, ehr, name):
    story = demo(name)
    assert (
        "high" in tiers(fetched(connected, ehr, story, prefetch=connected.prefetch(story))).values()
    )
    assert ehr.seen == []


@pytest.mark.parametrize("absent", ["missing", "error", "cut short", "another type", "junk"])
def test_each_key_that_is_no_answer_is_fetched(connected, ehr, absent):
    story = demo("transplant-high")
    full = connected.prefetch(story, "ebv-reactivation")
    expected = assessments(connected.cards(story.id, "ebv-reactivation", prefetch=full))
    # The other keys matter only for a diagnosis that is coded twice, or a relative's results.
    model = connected.site.models["ebv-reactivation"]
    usual = [key for key, held in Plan([model]).concepts.items() if held & model.usual_concepts]
    stand_ins = {
        "error": outcome(),
        "cut short": {"resourceType": "Bundle", "type": "searchset", "total": 3},
        "another type": {"resourceType": "Device", "id": "d"},
        "junk": "timeout",
    }
    for key in full:
        prefetch = full | {key: stand_ins.get(absent)}
        if absent == "missing":
            del prefetch[key]
        ehr.seen.clear()
        cards = fetched(connected, ehr, story, "ebv-reactivation", prefetch=prefetch)
        assert assessments(cards) == expected
        # With the Patient goes a search for records that were merged with it.
        assert len(ehr.seen) == 1 + (key == "patient") or key not in usual


def test_null_means_no_such_data_and_is_not_fetched(connected, ehr):
    story = demo("lymphoma-high")
    assert fetched(connected, ehr, story, prefetch=dict.fromkeys(connected.templates())) == []
    assert ehr.seen == []


def test_the_callers_token_is_used(connected, ehr):
    fetched(connected, ehr, demo("ebola-high"), fhirAuthorization={"access_token": "s3cret"})
    assert {seen.headers["Authorization"] for seen in ehr.seen} == {"Bearer s3cret"}


@pytest.mark.parametrize("prefetched", [False, True])
def test_every_page_is_read(connected, ehr, prefetched):
    story = demo("ebola-high")
    expected = assessments(connected.cards_for(story))
    ehr.resources, ehr.page_size, prefetch = story.resources, 2, {}
    if prefetched:
        for key, template in connected.templates().items():
            if template.startswith("Observation"):
                codes = template.partition("code=")[2].partition("&")[0]
                prefetch[key] = ehr.answer("Observation", {"patient": story.id, "code": codes})[1]
    assert assessments(fetched(connected, ehr, story, prefetch=prefetch)) == expected
    assert any("page" in seen.query for seen in ehr.seen)


def requests_for(connected, ehr, story):
    ehr.seen.clear()
    assert not any(map(is_unreadable, fetched(connected, ehr, story)))
    return len(ehr.seen)


def is_read_in_waves(connected, ehr, story, *sizes):
    """Answers no request of a wave until all of it has come, so none can depend on another."""
    waves = iter([wave for size in sizes for wave in [threading.Barrier(size)] * size])

    def hold(seen):
        next(waves).wait(30)

    ehr.intercept = hold
    return requests_for(connected, ehr, story) == sum(sizes)


def eligibility_requests(service):
    """The searches that decide eligibility, and the one for merged records."""
    return len(Plan(list(service.site.models.values())).all_screening) + 1


def uncovered():
    story = demo("transplant-high")
    story.state("donor-type", -1, "unrelated")
    return story


def test_an_uncovered_patient_costs_one_round_trip_and_no_lab_search(connected, ehr):
    story = uncovered()
    assert is_read_in_waves(connected, ehr, story, eligibility_requests(connected))
    assert not any("1751-7" in seen.target or "Medication" in seen.kind for seen in ehr.seen)


def test_a_patient_of_every_model_costs_two_round_trips(connected, ehr):
    story = demo("transplant-high")
    for name in COVERED[1:]:
        story.resources += [
            r | {"subject": story.resources[1]["subject"]} for r in demo(name).resources[1:]
        ]
    requests_for(connected, ehr, story)  # The server shows that it can count.
    eligibility, in_all = eligibility_requests(connected), requests_for(connected, ehr, story)
    assert is_read_in_waves(connected, ehr, story, eligibility, in_all - eligibility)


def by_reference(story, day):
    """Turns the story's drug into a reference to a Medication."""
    given = next(r for r in story.resources if r["resourceType"] == "MedicationAdministration")
    code = given.pop("medicationCodeableConcept")
    given["medicationReference"] = {"reference": "Medication/m1"}
    story.given(
        (RXNORM, "3002"),
        day,
        medicationCodeableConcept=None,
        medicationReference={"reference": "Medication/m2"},
    )
    return {"resourceType": "Medication", "id": "m1", "code": code}


def test_only_medications_used_in_a_window_are_fetched(connected, ehr):
    story = demo("transplant-high")
    story.resources.append(by_reference(story, day=-200))
    cards = fetched(connected, ehr, story, prefetch=connected.prefetch(story))
    assert assessments(cards)["ebv-reactivation"]["inputs"]["atg"]["value"] is True
    assert [seen.target for seen in ehr.seen] == ["/fhir/Medication/m1"]


def test_a_medication_that_cannot_be_read_is_a_failure(connected, ehr):
    story = demo("transplant-high")
    by_reference(story, day=-200)
    (card,) = fetched(connected, ehr, story, "ebv-reactivation")
    assert is_unreadable(card)


@pytest.mark.parametrize(
    "kind", ["Patient", "Condition", "Procedure", "Observation", "MedicationRequest"]
)
@pytest.mark.parametrize(
    "answer", [(500, b""), (403, outcome()), (200, outcome()), (200, b"<html>"), (200, {})]
)
def test_a_failure_is_never_no_cards_and_never_a_tier(connected, ehr, kind, answer):
    ehr.intercept = lambda seen: answer if seen.kind == kind else None
    (card,) = fetched(connected, ehr, demo("transplant-high"), "ebv-reactivation")
    assert is_unreadable(card)
    assert kind in card["detail"]


def test_a_lost_second_page_is_a_failure(connected, ehr):
    ehr.page_size = 5
    ehr.intercept = lambda seen: (400, outcome()) if "page" in seen.query else None
    (card,) = fetched(connected, ehr, demo("ebola-high"), "ebola-mortality")
    assert is_unreadable(card)


def test_models_whose_data_arrived_still_answer(connected, ehr):
    ehr.intercept = lambda seen: (500, b"") if "24114-1" in seen.target else None
    *cards, failure = fetched(connected, ehr, demo("transplant-high"))
    assert tiers(cards) == {"aml-relapse": "high"}
    assert is_unreadable(failure)
    assert "EBV" in failure["detail"]


def test_a_failure_that_could_not_matter_stays_quiet(connected, ehr):
    ehr.intercept = lambda seen: (
        (403, b"") if seen.kind in ("Encounter", "ServiceRequest") else None
    )
    assert fetched(connected, ehr, demo("not-covered")) == []


def test_unreadable_orders_do_not_hide_the_tier(connected, ehr):
    ehr.intercept = lambda seen: (403, b"") if seen.kind == "ServiceRequest" else None
    (card,) = fetched(connected, ehr, demo("transplant-high"), "aml-relapse")
    assert tiers([card]) == {"aml-relapse": "high"}
    assert "Existing orders could not be read" in card["detail"]


@pytest.mark.parametrize(
    "fields", [{}, {"prefetch": {}}, {"fhirServer": "http://127.0.0.1:9/fhir"}]
)
def test_with_nothing_to_read_there_is_one_card(service, fields):
    (card,) = service.cards("p", **fields)
    assert is_unreadable(card)


def test_a_site_may_prefer_412():
    assert Service(unreadable="412").post(call("p")).status_code == 412


def test_another_patients_prefetch_is_not_taken_for_an_empty_chart(service):
    (card,) = service.cards("p", prefetch=service.prefetch(demo("lymphoma-high")))
    assert is_unreadable(card)


def test_results_are_filtered_again_here(connected, ehr):
    story = demo("lymphoma-low")
    other = story.result((LOINC, "1751-7"), 0, 2.0, "g/dL", subject={"reference": "Patient/other"})
    urine = other | {"subject": story.resources[1]["subject"], "code": coded((LOINC, "1754-1"))}
    prefetch = connected.prefetch(story)
    for bundle in prefetch.values():
        bundle.get("entry", []).extend([{"resource": other}, {"resource": urine}])
    assert tiers(connected.cards(story.id, prefetch=prefetch))["mcl-emipi"] == "low"


def test_a_fault_of_ours_is_a_card_and_logs_no_chart_text(service, monkeypatch, caplog):
    def broken(model, chart):
        raise ValueError(chart.patient_id)

    monkeypatch.setattr(service.site, "assess", broken)
    (card,) = service.cards("patient-4711")
    assert is_unreadable(card)
    assert "ValueError" in caplog.text
    assert "patient-4711" not in caplog.text


def test_looking_for_a_planned_transplant_costs_a_single_model_one_search(connected, ehr):
    story = uncovered()
    ehr.resources = story.resources
    assert connected.cards(story.id, "aml-relapse", fhirServer=ehr.url) == []
    later = [seen.kind for seen in ehr.seen if "Medication" in seen.kind or "Request" in seen.kind]
    assert later == ["ServiceRequest"]

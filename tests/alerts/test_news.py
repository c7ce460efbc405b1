"""Alerts for a predicted event, for models that share a question, and across a merge."""

import pytest

from cds.fhir.stories import coded
from tests.support.databases import migrated_database
from tests.support.stories import (
    DAY_ZERO,
    EBOLA,
    EBOLA_RNA,
    EBV,
    EBV_LOAD,
    HIGH_RISK,
    MCL,
    MYELOID,
    NEGATIVE,
    RT,
    lymphoma_by_both,
    merged,
    radiotherapy,
    record,
    transplant,
)

MIPI = "mcl-mipi"


@pytest.fixture
def database():
    """These rules are the same on either store; `test_when` runs on both."""
    return migrated_database()


@pytest.fixture(autouse=True)
def _on_day_10(ward):
    ward.settings |= {"as_of": DAY_ZERO.replace(day=20), "disable": ["aml-relapse"]}


@pytest.mark.parametrize(("mismatches", "before"), [(3, [("alert", EBV)]), (1, [])])
def test_the_predicted_event_is_told_once_and_corrects_nothing(ward, mismatches, before):
    story = transplant(hla_mismatches=mismatches)
    ward.admit(story)
    assert ward.watch() == before
    story.result(EBV_LOAD, 8, 9000, "{copies}/mL")
    assert ward.watch() == [("outcome", EBV)]
    assert ward.taken[-1]["assessment"]["outcome"]["value"] == 9000
    story.result(EBV_LOAD, 9, 50000, "{copies}/mL")
    assert ward.watch() == []
    assert ward.watch(as_of=story.date(60)) + ward.watch(as_of=story.date(400)) == []


def test_a_model_that_never_alerts_still_tells_of_its_event(ward):
    story = radiotherapy()
    record(story, "lymphocytes", 8, 0.1)
    ward.admit(story)
    assert ward.watch(as_of=story.date(23)) == []
    assert ward.watch(as_of=story.date(22)) == [("outcome", RT)]


def test_an_outcome_whose_result_is_retracted_is_taken_back(ward):
    story = transplant(hla_mismatches=1)
    result = story.result(EBV_LOAD, 8, 9000, "{copies}/mL")
    ward.admit(story)
    ward.watch()
    result["status"] = "entered-in-error"
    assert ward.watch() == [("correction", EBV)]
    assert ward.taken[1]["corrects"] == ward.taken[0]["key"]


def test_negative_tests_end_ebola_with_no_correction(ward):
    infected = HIGH_RISK[EBOLA]()
    ward.admit(infected)
    assert ward.watch() == [("alert", EBOLA)]
    infected.result(EBOLA_RNA, 7, NEGATIVE)
    infected.result(EBOLA_RNA, 9, NEGATIVE)
    assert ward.watch() == []


def test_day_181_ends_a_warning_with_no_correction(ward):
    grafted = transplant()
    ward.admit(grafted)
    assert ward.watch() + ward.watch(as_of=grafted.date(181)) == [("alert", EBV)]


def test_the_lymphoma_models_share_one_alert_while_either_warns(ward):
    ward.admit(lymphoma_by_both(ki67=50, age=85))
    assert ward.watch() == [("alert", MCL)]
    assert [found["tier"] for found in ward.taken[0]["assessments"]] == ["high", "high"]
    ward.admit(lymphoma_by_both(ki67=50, age=85, platelets=90))
    assert ward.watch() == []
    ward.admit(lymphoma_by_both(ki67=10, age=85, platelets=90))
    assert ward.watch() == [("correction", MIPI)]
    assert ward.taken[1]["corrects"] == ward.taken[0]["key"]


def test_a_low_mipi_c_holds_back_emipis_alert_and_corrects_none(ward):
    ward.admit(lymphoma_by_both(albumin=3))
    assert ward.watch() == []
    ward.admit(lymphoma_by_both(albumin=3, ecog=2))
    assert ward.watch() == [("alert", MCL)]
    ward.admit(lymphoma_by_both(albumin=3))
    assert ward.watch() == []


@pytest.mark.parametrize("links", [("replaces",), ("replaced-by",), ("replaces", "replaced-by")])
def test_an_alert_follows_a_merge(ward, links):
    story = transplant()
    ward.admit(story)
    assert ward.watch() == [("alert", EBV)]
    in_use = story.patient | {"id": "new"}
    story.resources.append(in_use)
    if "replaces" in links:
        in_use["link"] = [{"other": {"reference": "Patient/p"}, "type": "replaces"}]
    if "replaced-by" in links:
        story.patient["link"] = [{"other": {"reference": "Patient/new"}, "type": "replaced-by"}]
    story.condition(MYELOID, 1, subject={"reference": "Patient/new"})
    assert ward.watch() + ward.watch() == []
    story.state("hla-mismatches", -1, 1, subject={"reference": "Patient/new"})
    assert ward.watch() + ward.watch() == [("correction", EBV)]
    assert ward.taken[1]["assessment"]["patient"] == "new"


def test_a_diagnosis_on_the_retired_record_alerts_once_on_the_one_in_use(ward):
    story = transplant()
    merged(story, story.resources[1:2], ("replaces", "replaced-by"))
    ward.admit(story)
    assert ward.watch() + ward.watch() == [("alert", EBV)]
    assert ward.taken[0]["assessment"]["patient"] == story.id


def test_a_diagnosis_in_a_national_edition_of_icd_10_is_found(ward):
    story = HIGH_RISK[MCL]()
    story.resources[1]["code"] = coded(("http://fhir.de/CodeSystem/bfarm/icd-10-gm", "C83.1"))
    ward.admit(story)
    assert ward.watch() == [("alert", MCL)]

"""An alert may rest on results in the donor's own record, which are not the patient's to lose."""

import time

import pytest

from tests.rules.test_derived_donor import with_second_patient
from tests.support.stories import AML, EBV

NOTHING = {"resourceType": "Bundle", "type": "searchset", "total": 0}


@pytest.fixture
def story(ward):
    story = with_second_patient("link")
    ward.settings |= {"as_of": story.date(10)}
    ward.admit(story)
    assert sorted(ward.watch()) == [("alert", AML), ("alert", EBV)]
    return story


@pytest.mark.parametrize("search", ["Observation?patient=two", "link=Related", "RelatedPerson?"])
def test_an_empty_search_for_the_donor_corrects_nothing(ward, story, search):
    ward.ehr.intercept = lambda seen: (200, NOTHING) if search in seen.target else None
    assert ward.watch() == []


def test_a_retraction_in_the_donors_record_corrects_the_alert(ward, story):
    for resource in story.resources:
        if resource.get("subject") == {"reference": "Patient/two"} and "valueString" in resource:
            resource["status"] = "entered-in-error"
    assert ward.watch() == [("correction", EBV)]


def test_a_retraction_in_the_patients_record_still_corrects_the_alert(ward, story):
    next(r for r in story.resources if r["resourceType"] == "Procedure")["status"] = "not-done"
    assert sorted(ward.watch()) == [("correction", AML), ("correction", EBV)]


def test_it_is_corrected_even_if_the_relatives_came_before_the_retraction_was_seen(ward, story):
    def delay_the_drugs(seen):
        if seen.target.partition("?")[0].endswith("MedicationAdministration"):
            time.sleep(0.3)

    ward.ehr.intercept = delay_the_drugs
    next(r for r in story.resources if r["resourceType"] == "Procedure")["status"] = "not-done"
    assert sorted(ward.watch()) == [("correction", AML), ("correction", EBV)]

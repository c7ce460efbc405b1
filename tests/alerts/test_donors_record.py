"""An alert may rest on results in the donor's own record, which are not the patient's to lose."""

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


def test_an_empty_search_of_the_donors_record_corrects_nothing(ward, story):
    ward.ehr.intercept = lambda seen: (200, NOTHING) if seen.query.get("patient") == "two" else None
    assert ward.watch() == []


def test_a_retraction_in_the_patients_record_still_corrects_the_alert(ward, story):
    next(r for r in story.resources if r["resourceType"] == "Procedure")["status"] = "not-done"
    assert sorted(ward.watch()) == [("correction", AML), ("correction", EBV)]

"""A planned transplant never alerts, and neither hides a correction nor makes one."""

import pytest

from tests.support.databases import migrated_database
from tests.support.stories import ALLOGENEIC, AML, EBV, ICD10CM, transplant

BOTH = (AML, EBV)


@pytest.fixture
def database():
    return migrated_database()


@pytest.fixture
def story(ward):
    """Ordered for day 0, and first seen by the watcher while it was only planned."""
    story = transplant(procedure=None)
    story.order(ALLOGENEIC, -8, occurrenceDateTime=story.time(0))
    ward.admit(story)
    assert ward.watch(as_of=story.date(-5)) == []
    return story


def test_the_alert_comes_with_the_transplant_and_goes_if_that_was_an_error(ward, story):
    done = story.procedure(ALLOGENEIC, 0)
    assert sorted(ward.watch(as_of=story.date(1))) == [("alert", model) for model in BOTH]
    done["status"] = "entered-in-error"
    assert sorted(ward.watch(as_of=story.date(2))) == [("correction", model) for model in BOTH]


def test_a_second_plan_after_a_relapse_does_not_take_the_first_alert_back(ward, story):
    story.procedure(ALLOGENEIC, 0)
    assert len(ward.watch(as_of=story.date(1))) == 2
    story.condition((ICD10CM, "C92.02"), 60)
    story.order(ALLOGENEIC, 65)
    assert ward.watch(as_of=story.date(70)) == []

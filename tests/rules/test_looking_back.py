"""Validation asks what a model would have said beforehand: having the outcome removes nobody."""

from datetime import timedelta

import pytest

from cds.assessment.assess import assess
from cds.fhir.stories import LOINC, SNOMED
from tests.support import chart_of, default_site
from tests.support.hooks import TODAY, demo


def assessed(story, model, days_later=0, **options):
    chart = chart_of(story.bundle(), story.id)
    return assess(default_site().models[model], chart, TODAY + timedelta(days_later), **options)


def dies(story):
    story.patient["deceasedDateTime"] = story.time(4)


def is_discharged_and_readmitted(story):
    story.resources[2]["period"]["end"] = story.time(4)
    story.resources[2]["status"] = "finished"
    story.stay(300, 310)


@pytest.mark.parametrize(
    ("name", "model", "happens"),
    [
        ("transplant-high", "aml-relapse", lambda s: s.condition((SNOMED, "12281000132104"), 30)),
        ("transplant-high", "ebv-reactivation", lambda s: s.condition((SNOMED, "254290004"), None)),
        (
            "transplant-high",
            "ebv-reactivation",
            lambda s: s.result((LOINC, "43730-1"), 35, 9000, "IU/mL"),
        ),
        (
            "radiotherapy-high",
            "rt-lymphopenia",
            lambda s: s.result((LOINC, "731-0"), 1, 0.1, "10*9/L"),
        ),
        ("ebola-high", "ebola-mortality", dies),
        ("ebola-high", "ebola-mortality", is_discharged_and_readmitted),
        ("lymphoma-high", "mcl-emipi", dies),
    ],
)
def test_what_ends_an_episode_is_ignored_looking_back(name, model, happens):
    story = demo(name)
    before = assessed(story, model)
    happens(story)
    for days_later in (1, 3000):
        assert assessed(story, model, days_later).ended
        back = assessed(story, model, days_later, looking_back=True)
        assert (back.status, back.tier, back.score) == ("scored", before.tier, before.score)


def test_what_had_happened_by_day_0_still_excludes():
    story = demo("radiotherapy-high")
    story.result((LOINC, "731-0"), 0, 0.1, "10*9/L")
    assert assessed(story, "rt-lymphopenia", looking_back=True).status == "not-applicable"


def test_a_patient_outside_the_population_has_not_ended():
    story = demo("transplant-high")
    story.state("donor-type", -1, "unrelated")
    for looking_back in (False, True):
        found = assessed(story, "aml-relapse", looking_back=looking_back)
        assert (found.status, found.ended) == ("not-applicable", False)

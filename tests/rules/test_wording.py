"""What a card says must be true of the patient, as well as of the model."""

import pytest

from cds.advice import wording
from cds.advice.explanation_wording import score_and_margin
from cds.assessment.explanation import Explanation
from cds.models.phrases import inline
from tests.support import answer, assessment, default_site
from tests.support.stories import (
    CERVICAL_CANCER,
    EBOLA,
    RT,
    ebola,
    radiotherapy,
    says,
    status_code,
)


@pytest.mark.parametrize(
    ("diagnosed", "expected"),
    [(2, "Day +5 from admission on 10 Mar 2026."), (3, "Day +2 from diagnosis on 13 Mar 2026.")],
)
def test_day_0_is_called_what_it_is(diagnosed, expected):
    found = assessment(ebola(diagnosed=diagnosed), EBOLA, 5)
    assert wording.timing(default_site().models[EBOLA], found) == expected


def test_small_odds_are_not_shown_as_zero():
    story = radiotherapy(ecog=2, lymphocytes=4, hemoglobin=140, concurrent_chemotherapy=False)
    line = score_and_margin(Explanation(default_site().models[RT], assessment(story, RT, 5)))
    assert line.startswith("Score 0.001 ")


def test_a_stages_input_loses_its_capital_in_a_sentence():
    labels = ["Albumin, days 1-2", "Ct, admission", "BUN, days 3-4"]
    assert list(map(inline, labels)) == ["albumin, days 1-2", *labels[1:]]


@pytest.mark.parametrize(("status", "noted"), [("active", False), ("recurrence", True)])
def test_a_recurrent_cervical_cancer_is_pointed_out(status, noted):
    story = radiotherapy(diagnosed=False)
    story.condition(CERVICAL_CANCER, -40, clinicalStatus=status_code("clinical", status))
    assert says(answer(story, RT, 5), "recorded as recurrent") == noted

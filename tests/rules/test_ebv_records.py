"""Ways in which real charts record EBV tests and prophylaxis."""

import pytest

from cds.fhir.stories import LOINC, RXNORM
from tests.support import answer
from tests.support.hooks import demo
from tests.support.stories import NEGATIVE, POSITIVE


@pytest.mark.parametrize(("later", "expected"), [("15T10:00:00Z", True), ("16T09:00:00Z", False)])
def test_either_antibody_of_one_day_shows_past_infection(later, expected):
    story = demo("transplant-high")
    story.result((LOINC, "24114-1"), "2026-04-15T09:00:00Z", POSITIVE)
    story.result((LOINC, "5156-5"), f"2026-04-{later}", NEGATIVE)
    assert answer(story, "ebv-reactivation", 41)["inputs"]["recipient-ebv"]["value"] is expected


@pytest.mark.parametrize(
    ("text", "ended"), [("12,500 copies/mL", True), ("2,500 Log_copies/mL", False)]
)
def test_a_comma_in_a_viral_load_marks_thousands_unless_it_is_a_logarithm(text, ended):
    story = demo("transplant-high")
    story.result((LOINC, "47982-4"), 35, None, valueString=text)
    assert answer(story, "ebv-reactivation", 41).get("ended", False) is ended


def test_prophylaxis_is_not_raised_once_rituximab_is_given():
    story = demo("transplant-high")
    story.given((RXNORM, "121191"), 5)
    assert [due["action"] for due in answer(story, "ebv-reactivation", 41)["actions"]] == [
        "ebv-pcr"
    ]

"""A site gives a unit to the results of one code that state none."""

import pytest

from cds.core.errors import UserError
from tests.support import answer
from tests.support.stories import MCL, lymphoma

LAB = "https://lab.example/codes"
HEADER = "concept,system,code,unit,factor\n"
FORMS = {
    "csv": f"{HEADER}albumin,{LAB},A,g/L\nalbumin,{LAB},B",
    "toml": f"""systems.lab.uri = "{LAB}"
    [concepts.albumin]
    codes.lab = {{ B = "Albumin" }}
    code_units.lab = {{ A = "g/L" }}""",
}


def albumin(site, code, **value):
    story = lymphoma(albumin=None)
    result = story.result((LAB, code), 0, 1, "g/dL")
    del result["valueQuantity"]
    result.update(value)
    return answer(story, MCL, 10, site)["inputs"].get("albumin", {}).get("value")


@pytest.mark.parametrize("form", FORMS)
def test_the_unit_is_for_that_code_and_only_where_none_is_stated(mapped, form):
    site = mapped(**{form: FORMS[form]})
    assert albumin(site, "A", valueQuantity={"value": 28}) == 2.8
    assert albumin(site, "A", valueString="28") == 2.8
    assert albumin(site, "A", valueQuantity={"value": 6.5, "unit": "g/dL"}) == 6.5
    assert albumin(site, "A", valueQuantity={"value": 28, "unit": "furlongs"}) is None
    assert albumin(site, "B", valueQuantity={"value": 28}) is None


def test_a_code_that_is_listed_with_two_units_is_given_neither(mapped):
    site = mapped(csv=f"{HEADER}albumin,{LAB},A,g/L\nalbumin,{LAB},A,dg/L,0.01")
    assert albumin(site, "A", valueQuantity={"value": 60}) is None
    assert albumin(site, "A", valueString="280 dg/L") == 2.8


def test_a_unit_that_the_concept_lacks(mapped):
    with pytest.raises(UserError, match="code_units: the unit '%' needs a factor"):
        mapped(toml=FORMS["toml"].replace("g/L", "%"))

"""What is proposed from an event, with no document."""

import cds
from cds.fhir.stories import coded
from tests.support import default_site
from tests.support.stories import ALLOGENEIC, CISPLATIN, EBV, RT, radiotherapy, transplant


def proposed(story, model, day=2):
    site = default_site()
    (chart,) = cds.read_charts(site, story.bundle())
    found = cds.assess(site, chart, model, as_of=story.date(day))
    return [(each.input, each.value) for each in found.proposed]


def test_a_draft_order_proposes_what_the_drug_would_imply_unless_it_is_old():
    recent, old = (radiotherapy(concurrent_chemotherapy=None) for _ in range(2))
    recent.prescribed(CISPLATIN, -10, status="draft")
    old.prescribed(CISPLATIN, -90, status="draft")
    assert proposed(recent, RT) == [("concurrent-chemotherapy", True)]
    assert proposed(old, RT) == []


def test_a_cancelled_order_proposes_nothing():
    story = radiotherapy(concurrent_chemotherapy=None)
    story.prescribed(CISPLATIN, -10, status="cancelled")
    assert proposed(story, RT) == []


def test_the_transplants_own_name_proposes_the_donor_type():
    story = transplant(procedure=None, donor_type=None, donor_relation=None)
    named = coded(ALLOGENEIC) | {"text": "Haploidentical stem cell infusion"}
    story.procedure(ALLOGENEIC, 0)["code"] = named
    assert proposed(story, EBV) == [("donor-type", "haploidentical")]

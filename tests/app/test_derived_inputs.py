"""A derived input shows its working and what is still possible, and can be overruled."""

import re

from tests.app.smart import Clinic, words
from tests.genetics.records import patient, plain
from tests.support.stories import AML


def row(reply):
    found = re.search(r'<th scope="row">ELN.*?</tr>', reply.text, re.DOTALL)
    return " ".join(re.sub(r"<[^>]*>", " ", found[0]).split())


def test_the_working_and_sources_are_shown_until_a_clinician_overrules_them(authority):
    story = plain(patient(), "45,XX,-7[20]")
    karyotype = next(r for r in story.resources if "45,XX" in r.get("valueString", ""))
    tab = Clinic(authority, story).open(AML)
    assert re.search(r"Adverse Worked out: .*From \d results", row(tab.reply))
    assert re.search(rf"ELN risk: [^<]*Observation/{karyotype['id']}", tab.reply.text)
    assert 'href="#f-eln-risk"' in tab.reply.text
    overruled = tab.save({"eln-risk": "favorable"})
    assert "Favorable (entered by a clinician)" in row(overruled)
    assert "Worked out" not in row(overruled)
    assert "the rest of the record gives adverse" in words(overruled)


def test_a_set_shows_what_is_still_possible(authority):
    page = Clinic(authority, plain(patient(), npm1=None)).open(AML).reply
    assert "still possible: Favorable or Intermediate Worked out:" in row(page)

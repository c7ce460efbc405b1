"""The mock EHR holds reports, notes and Binaries, as an upload or the demo's file gives them."""

import json

from cds.chart.dates import Calendar
from cds.demo.chart_view import ChartView
from cds.demo.patients import DemoPatient
from cds.demo.uploads import read_upload
from tests.support import default_site
from tests.support.documents import SENTENCE, scored, values, without_ki67
from tests.support.hooks import TODAY


def test_an_uploaded_note_still_finds_its_binary():
    story = without_ki67()
    story.note(None, 0, SENTENCE)
    upload = read_upload(json.dumps(story.bundle()).encode(), "upload1-")
    assert values(scored(*upload.resources)) == [("ki67", 45)]


def test_the_demos_lines_become_documents_that_the_chart_shows():
    record = [
        {"day": 0, "kind": "report", "title": "Pathology", "value": "A conclusion."},
        {"day": 1, "kind": "note", "title": "Clinic note", "value": "Seen today."},
    ]
    fields = {"about": "", "today-is-day": 1, "age": 50, "gender": "male", "record": record}
    story = DemoPatient.model_validate(fields).story("p", TODAY)
    view = ChartView(default_site().terminology)
    (section,) = view.sections(story.resources, Calendar(TODAY, None))
    assert section.title == "Reports and notes"
    assert [(row.day, row.name, row.value) for row in section.rows] == [
        ("15 Jun 2026", "Clinic note", "Seen today."),
        ("14 Jun 2026", "Pathology", "A conclusion."),
    ]

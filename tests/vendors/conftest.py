import json
from datetime import timedelta

import msgspec
import pytest

from cds.exports.reader import read_dataset
from tests.support.hooks import Service, assessments, is_unreadable
from tests.support.stories import DAY_ZERO, MCL

DAY_TEN = DAY_ZERO + timedelta(days=10)


@pytest.fixture
def connected(ehr):
    return Service(as_of=DAY_TEN, fhir_server=[ehr.url], deadline=60)


@pytest.fixture(scope="session")
def service():
    return Service(as_of=DAY_TEN)


@pytest.fixture(params=["file", "prefetch"])
def read(request, service, tmp_path):
    """A story's assessment on day 10, or "silence", or "unread", by each way into the product."""

    def from_file(story, model):
        path = tmp_path / "record.json"
        path.write_text(json.dumps(story.bundle()))
        (chart,) = read_dataset([path], service.site.terminology)
        found = json.loads(
            msgspec.json.encode(service.site.assess(service.site.models[model], chart))
        )
        if found["status"] == "not-applicable":
            return "unread" if found.get("gaps") else "silence"
        return found

    def from_prefetch(story, model):
        """As a server that ignores `code` would fill it. Outcomes come with every search."""
        prefetch = {"patient": story.patient}
        for key, template in service.templates(model).items():
            kinds = template.partition("?")[0], "OperationOutcome", "Medication"
            entries = [{"resource": r} for r in story.resources if r["resourceType"] in kinds]
            prefetch.setdefault(key, {"resourceType": "Bundle", "entry": entries})
        cards = service.cards(story.id, model, prefetch=prefetch)
        if not cards:
            return "silence"
        return "unread" if is_unreadable(cards[0]) else assessments(cards)[model]

    way = from_file if request.param == "file" else from_prefetch
    return lambda story, model=MCL: way(story, model)

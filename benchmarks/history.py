"""What one opened chart costs the EHR, for covered patients with a long and a short history."""

import json
import random
import tempfile
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

from werkzeug.datastructures import MultiDict

from benchmarks.records import SUBJECTS, as_hospitals_send
from benchmarks.timing import print_row
from cds.demo.fhir_server import search
from cds.demo.patients import PATIENTS
from cds.fhir.stories import LOINC
from tests.support.ehr import Ehr
from tests.support.hooks import TODAY, Service, assessments
from tests.support.stories import MEASURED

_PANEL = {
    **{"albumin": 4.2, "alt": 30, "ast": 30, "bun": 14, "crp": 4, "potassium": 4.1},
    **{"hemoglobin": 130, "ldh": 180, "lymphocytes": 1.8, "platelets": 220},
}
_OTHER = "https://ehr.example/codes"
_LAST_DAY_OF_HISTORY = -70


class CountingEhr(Ehr):
    """Pages as it is asked to, and counts the bytes of its answers."""

    def __init__(self):
        super().__init__()
        self.sizes = []
        self.intercept = self._counted

    def _counted(self, seen):
        parts = urlsplit(seen.target)
        if not parts.query:
            return None
        pairs = [pair for pair in parse_qsl(parts.query) if pair[0] != "start"]
        bundle = search(self.resources, seen.kind, MultiDict(pairs))
        start = int(seen.query.get("start", 0))
        end = start + int(seen.query.get("_count", 100))
        if len(bundle.get("entry", ())) > end:
            link = f"{self.url}/{seen.kind}?{urlencode([*pairs, ('start', end)])}"
            bundle["link"] = [{"relation": "next", "url": link}]
        body = json.dumps(bundle | {"entry": bundle.get("entry", [])[start:end]}).encode()
        self.sizes.append(len(body))
        return 200, body


def with_history(name, years):
    """Each month has a visit with its orders, two panels of ten labs, and twenty doses."""
    story, rng = PATIENTS[name].story(name, TODAY), random.Random(name)
    for day in range(_LAST_DAY_OF_HISTORY, _LAST_DAY_OF_HISTORY - 365 * years, -30):
        story.stay(day, day, **{"class": {"code": "AMB"}})
        story.prescribed((_OTHER, "tablet"), day, status="completed")
        for drawn in (day, day - 15):
            story.order((_OTHER, "panel"), drawn, status="completed")
            for lab, value in _PANEL.items():
                code, unit = MEASURED[lab]
                fields = as_hospitals_send(story.time(drawn), value * 0.8, value * 1.2, unit, rng)
                story.result((LOINC, code), drawn, value, unit, **fields)
        for dose in range(20):
            story.given((_OTHER, "tablet"), day - dose)
    return story


def cost(service, ehr, story):
    """The assessments, and the requests and bytes of the prefetch and our own searches."""
    ehr.resources, ehr.seen, ehr.sizes = story.resources, [], []
    prefetch = service.prefetch(story)
    cards = service.cards(story.id, fhirServer=ehr.url, prefetch=prefetch)
    size = sum(ehr.sizes) + len(json.dumps(prefetch))
    found = [each | {"mappings_version": None} for each in assessments(cards).values()]
    return found, len(ehr.seen) + len(prefetch), size


def main():
    with CountingEhr() as ehr, tempfile.TemporaryDirectory() as folder:
        Path(folder, "site.toml").write_text('[searches]\nwithout = ["date"]\n')
        usual = {"as_of": TODAY, "fhir_server": [ehr.url], "deadline": 60, "full_prefetch": False}
        whole, dated = Service(mappings=[folder], **usual), Service(**usual)
        print_row("Patient", "History", "Requests, whole", "By date", "kB, whole", "By date", "Cut")
        print_row(*["---"] * 7)
        for years in (10, 0):
            for name in dict.fromkeys(name for name, _, _ in SUBJECTS.values()):
                story = with_history(name, years)
                expected, requests, size = cost(whole, ehr, story)
                found, dated_requests, dated_size = cost(dated, ehr, story)
                assert expected
                assert found == expected
                sizes = f"{size / 1000:,.0f}", f"{dated_size / 1000:,.0f}"
                cut = f"{size / dated_size:.1f}x"
                print_row(f"`{name}`", f"{years} years", requests, dated_requests, *sizes, cut)


if __name__ == "__main__":
    main()

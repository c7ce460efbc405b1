"""Hooks and the app, against a FHIR server that takes 50 ms to answer."""

import json
import statistics
import time
import timeit
from functools import partial

from benchmarks.records import padded
from benchmarks.timing import median_ms, print_row, serving
from cds.demo.fhir_server import search
from tests.app.smart import Authority, Clinic
from tests.support.ehr import Ehr
from tests.support.hooks import TODAY, call

ROUND_TRIP = 0.05


class SlowEhr(Ehr):
    """Answers each request from memory after the first, so that little but the delay is its own."""

    def __init__(self, stories):
        super().__init__()
        self.resources = [resource for story in stories for resource in story.resources]
        self._by_patient = {story.id: story.resources for story in stories}
        self._answers = {}
        self.intercept = self._slowly

    def forget(self, patient):
        """After this patient's record has changed."""
        self._answers = {t: a for t, a in self._answers.copy().items() if f"={patient}&" not in t}

    def _slowly(self, seen):
        time.sleep(ROUND_TRIP)
        if seen.method == "POST":
            return 200, b""
        if seen.target not in self._answers:
            self._answers[seen.target] = json.dumps(self.find(seen)).encode()
        return 200, self._answers[seen.target]

    def find(self, seen):
        if "link" in seen.query:
            return search([], seen.kind, seen.query)
        patient = seen.query.get("patient") or seen.target.rpartition("/")[2]
        own = self._by_patient.get(patient, self.resources)
        return own[0] if seen.kind == "Patient" else search(own, seen.kind, seen.query)


def main():
    print_row("", "Time")
    print_row("---", "---")
    covered, other = padded("mcl-emipi", 200, 0), padded("mcl-emipi", 200, 1, "not-covered")
    with SlowEhr([covered, other]) as ehr, serving("--fhir-server", ehr.url) as service:
        url = f"{service.url}/cds-services/all-models"
        for label, story, expect in (
            ("covered", covered, b"scored"),
            ("not covered", other, b"[]"),
        ):
            body = json.dumps(call(story.id, fhirServer=ehr.url)).encode()
            print_row(
                f"`all-models`, no prefetch, {label}",
                f"{median_ms(url, [body], 3, expect=expect):.0f} ms",
            )

    with SlowEhr([covered]) as ehr:
        slowly = ehr.intercept
        clinic = Clinic(Authority(ehr), as_of=TODAY)
        tab = clinic.open("mcl-emipi", covered.id)
        ehr.intercept = slowly
        typed = tab.hidden | {"ki67": "12"}
        what_if = partial(tab.http.post, tab.url, data=typed, headers={"X-Live": "1"})
        for label, step in (("page", tab.reload), ("what-if", what_if)):
            assert "risk mantle cell lymphoma" in step().text
            times = timeit.repeat(step, number=1, repeat=20)
            print_row(f"The SMART app's {label}", f"{statistics.median(times) * 1000:.0f} ms")


if __name__ == "__main__":
    main()

"""The ward list, against a FHIR server that takes 50 ms to answer, and hooks' speed meanwhile."""

import json
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import requests

from benchmarks.fetching import SlowEhr
from benchmarks.records import SUBJECTS, padded
from benchmarks.timing import print_row, serving, timed_calls
from cds.demo.demo_ward import WARD_LIST, on_the_ward
from tests.app.smart import CLIENT_ID, Authority
from tests.support.hooks import TODAY, call
from tests.support.processes import free_port

RESULTS = 200
LACKING = {
    "mcl-emipi": "lymphoma-as-charted",
    "ebv-reactivation": "transplant-as-charted",
    "aml-relapse": "transplant-as-charted",
}
"""By model, a demo patient whose reports and notes have to be read for proposals."""


class Timed(NamedTuple):
    first_row: float
    last_row: float
    whole: float


def ward_of(size, covered_share, *, reads_text=False):
    """The covered patients are spread evenly among the others, and among the models."""
    models, every = list(LACKING if reads_text else SUBJECTS), round(1 / covered_share)
    stories = []
    for seed in range(size):
        model = models[seed // every % len(models)]
        name = LACKING[model] if reads_text else None
        stories.append(
            padded(model, RESULTS, seed, name if seed % every == every - 1 else "not-covered")
        )
    return stories


def in_html(story):
    for resource in story.resources:
        if text := resource.pop("conclusion", None):
            attachment = story.attachment(f"<p>{text}</p>".encode(), "text/html")
            resource["presentedForm"] = [attachment]
    return story


class WardEhr(SlowEhr):
    def __init__(self, stories):
        for story in stories:
            story.resources = on_the_ward(story.resources, TODAY)[:-1]
        super().__init__(stories)
        patients = [story.resources[0] for story in stories]
        self._list = on_the_ward(patients, TODAY)[-1]
        self._binaries = {r["id"]: r for r in self.resources if r["resourceType"] == "Binary"}

    def find(self, seen):
        if seen.kind == "Binary":
            return self._binaries[seen.target.rpartition("/")[2]]
        return self._list if seen.kind == "List" else super().find(seen)


def view(browser, url, rows):
    started, arrivals, page = time.perf_counter(), [], b""
    with browser.get(url, stream=True) as reply:
        for piece in reply.iter_content(None):
            page += piece
            if len(arrivals) < rows:
                arrivals += [time.perf_counter() - started] * piece.count(b'class="patient')
    finished = page.partition(b'id="finished"')[2]
    assert finished.count(b'class="patient') == rows, finished[:1000]
    assert b"could not be" not in finished
    assert b"not been searched" not in finished
    return Timed(arrivals[0], arrivals[-1], time.perf_counter() - started)


def measure(label, stories, rows, *, with_hooks=False):
    port = free_port()
    with WardEhr(stories) as ehr:
        slowly, authority = ehr.intercept, Authority(ehr)
        environment = {"CDS_APP_CLIENT_ID": CLIENT_ID, "CDS_PATIENT_LIST": WARD_LIST}
        environment |= {"CDS_PUBLIC_URL": f"http://127.0.0.1:{port}"}
        with (
            serving("--fhir-server", ehr.url, port=port, env=environment) as service,
            requests.Session() as browser,
        ):
            authority.intercept = lambda seen: (
                slowly(seen) if "Authorization" in seen.headers else None
            )
            # The first view lets the FHIR server work out its answers, and is not timed.
            url = browser.get(f"{service.url}/app/ward/launch", params={"iss": ehr.url}).url
            times = [view(browser, url, rows) for _ in range(3 if rows < 500 else 1)]
            print_row(
                label, *(f"{statistics.median(each):.2f} s" for each in zip(*times, strict=True))
            )
            if with_hooks:
                ehr.intercept = slowly
                hooks_meanwhile(service, ehr, stories[0], lambda: view(browser, url, rows))


def hooks_meanwhile(service, ehr, story, one_view):
    url = f"{service.url}/cds-services/all-models"
    bodies = [json.dumps(call(story.id, fhirServer=ehr.url)).encode()]
    for views in (0, 1, 8):
        with ThreadPoolExecutor(8) as clinicians:
            open_lists = [clinicians.submit(one_view) for _ in range(views)]
            times = timed_calls(url, bodies, 2.5)
            slowest = max((each.result().whole for each in open_lists), default=0)
        figures = f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"
        print_row(
            f"A hook that fetches, beside {views} such lists", figures, "", f"{slowest:.2f} s"
        )


def main():
    print_row("Ward", "First row", "Last row", "Finished")
    print_row("---", "---", "---", "---")
    measure("30 patients, all covered", ward_of(30, 1), 30)
    measure("100, all covered", ward_of(100, 1), 100, with_hooks=True)
    measure("100, all with plain reports to read", ward_of(100, 1, reads_text=True), 100)
    measure("100, all with HTML reports", list(map(in_html, ward_of(100, 1, reads_text=True))), 100)
    measure("100, a tenth covered", ward_of(100, 0.1), 10)
    measure("1,000, all covered", ward_of(1000, 1), 1000)
    measure("1,000, a tenth covered", ward_of(1000, 0.1), 100)


if __name__ == "__main__":
    main()

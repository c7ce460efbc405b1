"""What a year-only date costs an assessment, as a multiple of the same record's with a full date.

python -m benchmarks.vague_dates
"""

import json
from collections.abc import Callable
from datetime import date
from functools import partial
from timeit import repeat

from cds.assessment.assess import assess
from cds.chart.bundles import read_page
from cds.demo.patients import PATIENTS
from cds.exports.charts import charts_of
from cds.fhir.stories import SNOMED, Story
from cds.settings import Settings
from cds.site import Site

TODAY = date(2026, 6, 15)
AUTOGRAFT, RADIOTHERAPY = (SNOMED, "425983008"), (SNOMED, "33195004")


def redate(kind: str, field: str) -> Callable[[Story, bool], None]:
    def change(story: Story, is_vague: bool) -> None:
        resource = next(r for r in story.resources if r["resourceType"] == kind)
        holder = resource.get("period") or resource.get("performedPeriod") or resource
        name = field if holder is resource else "start"
        holder[name] = holder[name][: 4 if is_vague else None]

    return change


def add(code: tuple[str, str], day: str) -> Callable[[Story, bool], None]:
    def change(story: Story, is_vague: bool) -> None:
        story.procedure(code, day[:4] if is_vague else day)

    return change


graft, onset = redate("Procedure", "performedDateTime"), redate("Condition", "onsetDateTime")
CASES = {
    "an autograft years before": ("transplant-high", "aml-relapse", add(AUTOGRAFT, "2019-06-01")),
    "an autograft that year": ("transplant-high", "aml-relapse", add(AUTOGRAFT, "2026-01-20")),
    "the transplant": ("transplant-high", "ebv-reactivation", graft),
    "the lymphoma's onset": ("lymphoma-high", "mcl-emipi", onset),
    "Ebola's onset": ("ebola-high", "ebola-mortality", onset),
    "the admission": ("ebola-high", "ebola-mortality", redate("Encounter", "start")),
    "the radiotherapy": ("radiotherapy-high", "rt-lymphopenia", graft),
    "an old course": ("radiotherapy-high", "rt-lymphopenia", add(RADIOTHERAPY, "2019-06-01")),
    "another course that year": (
        "radiotherapy-high",
        "rt-lymphopenia",
        add(RADIOTHERAPY, "2026-01-20"),
    ),
}


def main() -> None:
    site = Site(Settings())
    for label, (name, model, change) in CASES.items():
        seconds = []
        for is_vague in (False, True):
            story = PATIENTS[name].story(name, TODAY)
            change(story, is_vague)
            page = read_page(json.dumps(story.bundle()).encode())
            chart = next(charts_of([page], [name], site.terminology))
            run = partial(assess, site.models[model], chart, TODAY)
            seconds.append(min(repeat(run, number=20, repeat=15)) / 20)
        exact, vague = seconds
        print(f"{label:28}{exact * 1000:6.2f} ms{vague * 1000:7.2f} ms{vague / exact:6.1f}x")


if __name__ == "__main__":
    main()

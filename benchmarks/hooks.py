"""Median milliseconds for a hook call to `cds serve`, by model and size of the record."""

import json
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.records import SUBJECTS, padded
from benchmarks.timing import (
    bodies_for,
    median_ms,
    print_row,
    serving,
    templates_of,
    worker_megabytes,
)
from tests.support.hooks import TODAY
from tests.support.processes import cds
from tests.support.tokens import PUBLIC_URL, Issuer

SIZES = (20, 200, 2_000, 20_000)


def stories(model, size, patient=None):
    return [padded(model, size, seed, patient) for seed in range(5 if size < 5000 else 1)]


def without_stated_inputs(story):
    """Leaves only what makes the model apply, so that nearly every input is missing."""
    results = [r for r in story.resources if r["resourceType"] == "Observation"]
    unwanted = {r["id"] for r in results if "meta" not in r and "donor-type" not in str(r)}
    story.resources = [r for r in story.resources if r["id"] not in unwanted]
    return story


def row(label, service, name, templates, make, **options):
    url = f"{service.url}/cds-services/{name}"
    times = (median_ms(url, bodies_for(templates[name], make(size)), **options) for size in SIZES)
    print_row(label, *(f"{ms:.1f}" for ms in times))


def cold_start(folder, size):
    path, times = Path(folder) / "bundle.json", []
    path.write_text(json.dumps(padded("mcl-emipi", size, 0).bundle()))
    for _ in range(5):
        start = time.perf_counter()
        assert cds("score", path, "--as-of", TODAY, "--json").returncode == 0
        times.append(time.perf_counter() - start)
    return f"{statistics.median(times) * 1000:.0f}"


def main():
    print_row("Results in the record", *(f"{size:,}" for size in SIZES))
    print_row(*["---"] * (len(SIZES) + 1))
    with serving() as service:
        templates = templates_of(service)
        for model in SUBJECTS:
            row(f"`{model}`", service, model, templates, partial(stories, model))
        row("`all-models`", service, "all-models", templates, partial(stories, "mcl-emipi"))
        nobody = partial(stories, "mcl-emipi", patient="not-covered")
        row("`all-models`, not covered", service, "all-models", templates, nobody, expect=b"[]")
        ebv = "ebv-reactivation"
        row(
            f"`{ebv}`, stated inputs removed", service, ebv, templates,
            lambda size: list(map(without_stated_inputs, stories(ebv, size))),
        )  # fmt: skip

    issuer = Issuer(algorithm="RS384")
    with tempfile.TemporaryDirectory() as folder:
        trust = (
            "--trust",
            f"{issuer.name}={issuer.key_file(Path(folder))}",
            "--public-url",
            PUBLIC_URL,
            "--timezone",
            "UTC",
        )
        with serving(*trust) as service:
            sign = partial(issuer.headers, "/cds-services/mcl-emipi")
            row(
                "`mcl-emipi`, with a JWT",
                service,
                "mcl-emipi",
                templates,
                partial(stories, "mcl-emipi"),
                headers=sign,
            )

        peaks = []
        for size in SIZES:
            with serving() as service:
                bodies = bodies_for(templates["mcl-emipi"], stories("mcl-emipi", size))
                median_ms(f"{service.url}/cds-services/mcl-emipi", bodies)
                peaks.append(f"{worker_megabytes(service):.0f} MB")
        print_row("A worker's memory afterwards", *peaks)
        print_row("`cds score`, from a cold start", *(cold_start(folder, size) for size in SIZES))


if __name__ == "__main__":
    main()

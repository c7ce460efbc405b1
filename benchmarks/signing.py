"""Median milliseconds for `order-review`, and for a card that is limited to a role."""

import json
import tempfile
from pathlib import Path

from benchmarks.fetching import SlowEhr
from benchmarks.records import padded
from benchmarks.timing import median_ms, print_row, serving, templates_of
from tests.signing.drafting import BENDAMUSTINE, METABOLIC_PANEL, SERVICE, draft, signing
from tests.support.hooks import call, fill

_CARD, _NO_CARD = b"scored", b"[]"


def signing_for(story, codes, **fields):
    body = signing(*(draft(code, subject=None) for code in codes), **fields)
    body["context"]["patientId"] = story.id
    return body


def row(label, service, name, body, expect):
    url, sent = f"{service.url}/cds-services/{name}", json.dumps(body).encode()
    print_row(label, f"{median_ms(url, [sent], expect=expect):.1f} ms")


def main():
    print_row("", "Time")
    print_row("---", "---")
    story = padded("mcl-emipi", 200, 0)
    with SlowEhr([story]) as ehr, serving("--fhir-server", ehr.url) as service:
        for label, codes, expect in (
            ("Another order", [METABOLIC_PANEL], _NO_CARD),
            ("1,000 other orders", [METABOLIC_PANEL] * 1000, _NO_CARD),
            ("Lymphoma therapy, fetched", [BENDAMUSTINE], _CARD),
        ):
            row(label, service, SERVICE, signing_for(story, codes, fhirServer=ehr.url), expect)

    with serving() as service:
        templates = templates_of(service)[SERVICE]
        for size in (200, 20_000):
            large = padded("mcl-emipi", size, 0)
            prefetch = fill(templates, large.resources, large.id)
            for label, code, expect in (
                ("Another order", METABOLIC_PANEL, _NO_CARD),
                ("Lymphoma therapy", BENDAMUSTINE, _CARD),
            ):
                body = signing_for(large, [code], prefetch=prefetch)
                row(f"{label}, {size:,} results prefetched", service, SERVICE, body, expect)

    with SlowEhr([story]) as ehr, tempfile.TemporaryDirectory() as folder:
        config = Path(folder) / "cds.toml"
        for label, text in (("no limit", ""), ("a role", 'show.mcl-emipi.roles = ["doctor"]')):
            config.write_text(text)
            with serving(
                "--fhir-server", ehr.url, "--config", config, "--full-prefetch"
            ) as service:
                prefetch = fill(templates_of(service)["mcl-emipi"], story.resources, story.id)
                body = call(story.id, fhirServer=ehr.url, prefetch=prefetch)
                row(f"`mcl-emipi`, prefetched, with {label}", service, "mcl-emipi", body, _CARD)


if __name__ == "__main__":
    main()

"""Peak memory of commands on files at and past the limits: `python -m benchmarks.memory_files`."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

from isal import igzip

from benchmarks.memory import REAL, bundle_of
from benchmarks.timing import print_row
from cds.core.limits import MIB
from tests.screening import binary, ndjson
from tests.study.fit import simulated
from tests.support.heavy import STORY, heavy_bundle, measured
from tests.support.hooks import TODAY

OWN = ndjson(STORY.resources)


def lines_of(bundle):
    return ndjson(entry["resource"] for entry in json.loads(bundle)["entry"])


def heavy_lines():
    line = lines_of(heavy_bundle("empty components", 100_000))
    return igzip.compress(OWN + b"".join(line.replace(b'"x"', b'"%d"' % n) for n in range(150)))


RECORDS = {
    "80,000 results, a line each": lambda: lines_of(bundle_of(REAL, 80_000, True)),
    "110,000 results, a line each": lambda: lines_of(bundle_of(REAL, 110_000, True)),
    "40,000 results in a Binary": lambda: ndjson([binary(lines_of(bundle_of(REAL, 40_000, True)))]),
    "A Binary of 126 MiB": lambda: OWN + ndjson([binary(b" " * 94 * MIB + OWN)]),
    "150 lines of empty components, gzipped": heavy_lines,
    "One line of 300 MiB": lambda: OWN + b"x" * 300 * MIB,
    "1 GiB of spaces, gzipped": lambda: igzip.compress(OWN) + igzip.compress(b" " * 64 * MIB) * 16,
    "10 million unreadable lines": lambda: OWN + b"x\n" * 10_000_000,
}
MAPPINGS = {
    "A ConceptMap of 210,000 empty groups": (
        "site.json",
        '{"resourceType":"ConceptMap","group":[' + "{}," * 210_000 + "{}]}",
    ),
    "A TOML file of 210,000 empty tables": ("site.toml", "concepts = [" + "{}," * 210_000 + "]"),
}


def report(label, command, *arguments):
    done = measured(command, *arguments)
    assert "Traceback" not in done.stderr, done.stderr
    print_row(label, f"`{command}`", f"{done.peak:.0f} MB", f"{done.cpu:.1f} s", done.status)


def main(folder):
    print_row("Input", "Command", "Peak", "CPU", "Exit status")
    print_row(*["---"] * 5)
    path = folder / "records.ndjson"
    for label, content in RECORDS.items():
        path.write_bytes(content())
        report(label, "score", path, "--json", "--as-of", TODAY)
        report(label, "screen", path, "--out", folder / "out.csv", "--as-of", TODAY)
    path.write_bytes(OWN)
    for label, (name, text) in MAPPINGS.items():
        with TemporaryDirectory() as mappings:
            (Path(mappings) / name).write_text(text)
            report(label, "score", path, "--mappings", mappings)
    for command, patients, options in ("fit", 25_000, simulated.QUICK), ("validate", 25_000, ()):
        inputs, outcomes = simulated.save(folder, simulated.lymphoma(patients))
        files = inputs, "--outcomes", outcomes, "--out", folder / command
        report(f"A table of {patients:,} patients", command, "mcl-emipi", *files, *options)


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))

"""`cds mappings`: exports our terminology, and finds what a site has yet to map."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.cli.output import printable
from cds.core.errors import UserError, file_errors
from cds.site import Site


@click.group("mappings")
def command() -> None:
    """Export the terminology, or find what a site has yet to map."""


@command.command("export")
@click.option("--out", type=Path, metavar="DIR", help="The folder to write to.")
@options.site_options
def export(**flags: Any) -> None:
    """Write the CodeSystems and ValueSets as FHIR JSON."""
    from cds.core.toml_files import read_text
    from cds.terminology.export import fhir_resources
    from cds.terminology.loader import BUILT_IN, load_terminology

    settings = options.settings_from(flags)
    if (folder := settings.out) is None:
        raise UserError("name the folder to write to with --out")
    notice = read_text(BUILT_IN / "NOTICE.md")
    resources = list(fhir_resources(load_terminology(settings.mappings), notice))
    with file_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for resource in resources:
            path = folder / f"{resource['resourceType']}-{resource['id']}.json"
            path.write_text(json.dumps(resource, indent=2) + "\n", encoding="utf-8")
    click.echo(f"Wrote {len(resources)} resources to {folder}.")


@command.command("gaps")
@click.argument("path", type=Path)
@options.as_of
@click.option("--out", type=Path, metavar="FILE.csv", help="Write the suggestions, to confirm.")
@options.site_options
def gaps(path: Path, **flags: Any) -> None:
    """Show who can be scored in an export, and what looks unmapped."""
    from cds.exports import gaps_report
    from cds.exports.cohort import charts_in
    from cds.exports.coverage import coverage
    from cds.exports.suggestions import Suggestions, holds_decisions

    site = Site(options.settings_from(flags))
    out = site.settings.out
    if out and out.is_file() and out.stat().st_size and holds_decisions(out):
        raise UserError(f"{out}: it holds confirmed rows, which would be lost; name a new file")
    cohort = charts_in(path, site.terminology, site.models.values())
    _show(gaps_report.fault_lines(cohort.faults), err=True)

    ids, suggestions = cohort.patients(), Suggestions(site)
    for page in cohort.index.every_page():
        suggestions.scan(page, cohort.subjects)
    click.echo(f"Files: {len(cohort.export.files):,}. Patients: {len(ids):,}.")
    known = {f"Patient/{name}" for name in (*ids, *cohort.merged, *cohort.deleted)}
    if absent := suggestions.subjects - known:
        click.echo(f"Not assessed, for want of a Patient resource: {len(absent):,}.")
    covered = coverage(site, cohort, len(ids))
    _show(["", *gaps_report.coverage_lines(site, covered)])
    _show(["", *gaps_report.suggestion_lines(suggestions.found)])
    if out:
        with file_errors(out):
            # Excel reads CSV as UTF-8 only when it starts with a byte order mark.
            out.write_text("".join(suggestions.csv_lines()), encoding="utf-8-sig", newline="")
        click.echo(f"\nWrote {out}. Put yes under `confirmed` in each row that is right, and load")
        click.echo("its folder with --mappings. The other rows map nothing.")


def _show(lines: Iterable[str], err: bool = False) -> None:
    for line in lines:
        click.echo(printable(line), err=err)

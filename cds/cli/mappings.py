"""`cds mappings`: lists and exports our terminology, and finds what a site has yet to map."""

import json
from pathlib import Path
from typing import Any

import click

from cds.cli import options
from cds.cli.output import print_json, warn
from cds.core.errors import UserError
from cds.core.file_io import make_folder, printable, read_text, write_file
from cds.exports.progress import progress_bars
from cds.site import Site


@click.group("mappings")
def command() -> None:
    """List or export the terminology, or find what a site has yet to map."""


@command.command("list")
@click.argument("concept", required=False)
@click.option("--json", is_flag=True, help="Print one list, with every concept in full.")
@options.site_options
def list_concepts(concept: str | None, **flags: Any) -> None:
    """List every concept that a code can be mapped to, or show one CONCEPT in full."""
    from cds.advice.concept_list import concept_lines, concept_summaries

    site = Site(options.settings_from(flags))
    summaries = concept_summaries(site.terminology, site.models.values(), concept)
    if site.settings.as_json:
        print_json(summaries)
        return
    for summary in summaries:
        for line in concept_lines(summary, is_full=concept is not None):
            click.echo(printable(line))


@command.command("export")
@click.option("--out", type=Path, metavar="DIR", help="The folder to write to.")
@options.site_options
def export(**flags: Any) -> None:
    """Write the CodeSystems and ValueSets as FHIR JSON."""
    from cds.terminology.export import fhir_resources
    from cds.terminology.mapping_files import BUILT_IN, load_terminology

    settings = options.settings_from(flags)
    if (folder := settings.out) is None:
        raise UserError("name the folder to write to with --out")
    notice = read_text(BUILT_IN / "NOTICE.md")
    resources = list(fhir_resources(load_terminology(settings.mappings), notice))
    make_folder(folder)
    for resource in resources:
        path = folder / f"{resource['resourceType']}-{resource['id']}.json"
        write_file(path, json.dumps(resource, indent=2) + "\n")
    click.echo(f"Wrote {len(resources)} resources to {folder}.")


@command.command("gaps")
@click.argument("path", type=Path)
@options.as_of
@click.option("--out", type=Path, metavar="FILE.csv", help="Write the suggestions, to confirm.")
@options.site_options
def gaps(path: Path, **flags: Any) -> None:
    """Show who can be scored in an export, and what looks unmapped."""
    from cds.exports.unmapped.coverage import MappingCoverage
    from cds.exports.unmapped.suggestions import holds_decisions

    site = Site(options.settings_from(flags))
    out = site.settings.out
    if out and out.is_file() and out.stat().st_size and holds_decisions(out):
        raise UserError(f"{out}: it holds confirmed rows, which would be lost; name a new file")
    with progress_bars() as progress:
        coverage = MappingCoverage(site, path, progress)
    for line in coverage.warnings():
        warn(line)
    for line in coverage.report():
        click.echo(printable(line))
    if out:
        # Excel reads CSV as UTF-8 only when it starts with a byte order mark.
        write_file(out, "\ufeff" + "".join(coverage.suggestions.csv_lines()))
        click.echo(f"\nWrote {out}. Put yes under `confirmed` in each row that is right, and load")
        click.echo("its folder with --mappings. The other rows map nothing. Where `confirmed` says")
        click.echo("`decide`, read the row's note first: it may be something else.")

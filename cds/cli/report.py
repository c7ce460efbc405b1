"""`cds report`: how each model's cards have fared."""

import calendar
from collections.abc import Mapping
from typing import Any

import click

from cds.cli import options
from cds.cli.output import print_json
from cds.store.database import required_store
from cds.store.issued_cards import usage


def _counts(counts: Mapping[str, int], most: int | None = None) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in list(counts.items())[:most]) or "none"


@click.command("report")
@click.option("--since", metavar="YYYY-MM-DD", help="Only cards from this day on (UTC).")
@click.option("--json", is_flag=True, help="Print one object, keyed by model.")
@options.database
@options.site_options
def command(**flags: Any) -> None:
    """Per model: cards shown, accepted and overridden, the tier mix, and missing inputs."""
    settings = options.settings_from(flags)
    since = calendar.timegm(settings.since.timetuple()) if settings.since else 0
    report = usage(required_store(settings), since)
    if settings.as_json:
        print_json(report)
        return
    if not report:
        click.echo("No cards have been recorded.")
    for model, figures in report.items():
        click.secho(model, bold=True)
        lines = {
            "cards shown": f"{figures.shown:,} ({figures.hidden:,} more hidden by an override, "
            f"{figures.silent:,} by silent mode)",
            **({"cards withheld": f"{figures.withheld:,}"} if figures.withheld else {}),
            "accepted": f"{figures.accepted:,} (suggestions: {_counts(figures.suggestions)})",
            "overridden": f"{figures.overridden:,} (reasons: {_counts(figures.reasons)})",
            "patients by tier": _counts(figures.tiers),
            "most often missing": _counts(figures.missing, 5),
        }
        for label, text in lines.items():
            click.echo(f"  {label:<20}{text}")

"""`cds report`: how each model's cards have fared."""

import calendar
from collections.abc import Mapping
from datetime import UTC, tzinfo
from typing import Any

import click
import msgspec

from cds.cli import options
from cds.cli.output import print_json
from cds.core.file_io import printable
from cds.exports.progress import progress_bars
from cds.store.card_usage import OverrideComment, override_comments, usage
from cds.store.database import required_store


def _counts(counts: Mapping[str, int], most: int | None = None) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in list(counts.items())[:most]) or "none"


def _comment_line(comment: OverrideComment, zone: tzinfo) -> str:
    """Keeps it to one line, so that no comment can pass for a part of the report."""
    about = [comment.reason, comment.tier or "no tier", *["at signing"] * comment.at_signing]
    text = printable(" ".join(comment.text.split()))
    return f"{comment.at.astimezone(zone):%Y-%m-%d %H:%M %Z} ({', '.join(about)}): {text}"


@click.command("report")
@click.option("--since", metavar="YYYY-MM-DD", help="Only cards from this day on (UTC).")
@click.option("--json", is_flag=True, help="Print one object, keyed by model.")
@click.option(
    "--comments",
    "with_comments",
    is_flag=True,
    help="Print what clinicians wrote on overriding. It may identify patients.",
)
@options.database
@options.site_options
def command(with_comments: bool, **flags: Any) -> None:
    """Per model: cards shown, accepted and overridden, the tier mix, and missing inputs."""
    settings = options.settings_from(flags)
    since = calendar.timegm(settings.since.timetuple()) if settings.since else 0
    store = required_store(settings)
    with progress_bars() as progress:
        progress("Counting", 0, 0)
        report, comments = usage(store, since), override_comments(store, since)
    if settings.as_json:
        objects = msgspec.to_builtins(report)
        if with_comments:
            for model, fields in objects.items():
                fields["comments"] = comments.get(model, [])
        print_json(objects)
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
        if written := comments.get(model):
            hint = "" if with_comments else " (--comments prints them; they may identify patients)"
            click.echo(f"  {'override comments':<20}{len(written):,}{hint}")
            for comment in written if with_comments else ():
                click.echo(f"    {_comment_line(comment, settings.timezone or UTC)}")

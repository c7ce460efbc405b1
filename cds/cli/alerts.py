"""`cds alerts`: what has been sent, and what is pending or failing."""

from datetime import UTC, datetime
from typing import Any

import click

from cds.alerts.channels import signing_secret
from cds.cli import options
from cds.cli.output import print_json
from cds.models.phrases import quote
from cds.store.database import required_store
from cds.store.outbox import history
from cds.store.watchlist import failures

_SHOWN = (
    "state",
    "at",
    "kind",
    "channel",
    "ehr",
    "server",
    "patient",
    "model",
    "key",
    "attempts",
    "error",
)


@click.command("alerts")
@click.option("--json", is_flag=True, help="Print one object, with `messages` and `unread`.")
@click.option("--show-secret", is_flag=True, help="Print the webhook's signing secret instead.")
@options.database
@options.site_options
def command(**flags: Any) -> None:
    """List alerts as sent, pending or failing, and the records that the watcher cannot read."""
    settings = options.settings_from(flags)
    store = required_store(settings)
    if settings.show_secret:
        click.echo(signing_secret(settings, store))
        return
    messages = [
        {name: row[name] for name in _SHOWN}
        | {"at": datetime.fromtimestamp(row["at"], UTC).isoformat(timespec="seconds")}
        for row in history(store)
    ]
    unread = failures(store)
    if settings.as_json:
        print_json({"messages": messages, "unread": [failure._asdict() for failure in unread]})
        return
    if messages:
        _print_table([[quote(str(value or "")) for value in row.values()] for row in messages])
    else:
        click.echo("There have been no alerts.")
    for failure in unread:
        what = f"patient {quote(failure.patient)}" if failure.patient else "the patient search"
        click.echo(f"Failing in {failure.ehr} ({failure.server}): {what}: {quote(failure.error)}")


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(_SHOWN, *rows, strict=True)]
    for row in [list(_SHOWN), *rows]:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())

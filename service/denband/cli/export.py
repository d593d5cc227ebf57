import json
from datetime import datetime
from typing import BinaryIO

import click

from denband.cli import _options


@click.command("export")
@click.argument("file", type=click.File("wb", atomic=True, lazy=True), default="-")
@click.option("--placement", help="Only this placement.")
@click.option("--group", help="Only this group.")
@click.option("--since", type=click.DateTime(), help="Only decisions settled from then on, in UTC.")
@_options.url
@_options.key
@_options.as_json
def command(
    file: BinaryIO,
    placement: str | None,
    group: str | None,
    since: datetime | None,
    url: str,
    key: str | None,
    as_json: bool,
) -> None:
    """Write settled decisions as JSON Lines, which `denband replay` reads.

    With no FILE they go to standard output.
    """
    from denband.client import Client

    written = 0
    with Client(url, key=key) as client:
        for lines in client.export(placement, group=group, since=since):
            file.write(lines)
            written += lines.count(b"\n")
    file.flush()
    summary = json.dumps({"decisions": written}) if as_json else f"Wrote {written:,} decisions."
    click.echo(summary, err=file.name in ("-", "<stdout>"))

from codecs import iterdecode
from datetime import datetime
from pathlib import Path

import click

from denband.cli import _options
from denband.cli._files import refuse_to_overwrite, state_files, written_whole
from denband.cli._json import print_json
from denband.printing import printable_json


@click.command("export")
@click.argument("file", type=click.Path(dir_okay=False, readable=False, allow_dash=True, path_type=Path), default="-")
@click.option("--placement", help="Only this placement.")
@click.option("--group", help="Only this group.")
@click.option("--since", type=_options.moment, metavar="TIME", help="Only decisions settled from then on.")
@click.option("--until", type=_options.moment, metavar="TIME", help="Only decisions settled before then.")
@_options.url
@_options.key
@_options.as_json
def command(
    file: Path,
    placement: str | None,
    group: str | None,
    since: datetime | None,
    until: datetime | None,
    url: str,
    key: str | None,
    as_json: bool,
) -> None:
    """Write settled decisions as JSON Lines, which `denband replay` reads.

    With no FILE they go to standard output. If the service has keys, this needs the admin key.
    A TIME is such as "2027-01-04 09:30", in UTC unless it has a zone, or such as 90m, 2h or 3d ago.
    """
    from denband.cli._service import require_placement
    from denband.client import Client

    # A pipe or a device, such as /dev/stdout, cannot be replaced by a draft.
    is_stream = str(file) == "-" or (file.exists() and not file.is_file())
    if not is_stream:
        refuse_to_overwrite(file, state_files(file.resolve().parent))
    written = 0
    with Client(url, key=key) as client, click.open_file(file, "wb") if is_stream else written_whole(file) as output:
        require_placement(client, placement)
        for lines in iterdecode(client.export(placement, group=group, since=since, until=until), "utf-8"):
            output.write(printable_json(lines).encode())
            written += lines.count("\n")
        output.flush()
    if as_json:
        print_json({"decisions": written}, err=is_stream)
    else:
        click.echo(f"Wrote {written:,} decisions.", err=is_stream)

from pathlib import Path

import click

from denband.cli import _options
from denband.cli._files import refuse_to_overwrite, state_files, written_whole
from denband.cli._json import print_json
from denband.printing import printable


@click.command("backup")
@click.argument("file", type=_options.FILE)
@_options.redis_url
@_options.data_dir
@_options.as_json
def command(file: Path, redis_url: str | None, data_dir: Path, as_json: bool) -> None:
    """Copy all state to FILE, while the service runs.

    It reads the store directly, so give it the --redis-url or --data-dir that `serve` has.
    """
    from denband.serving.backup.backing_up import back_up
    from denband.store.opening import with_store

    if not (redis_url or state_files(data_dir)):
        raise click.ClickException(f"{data_dir} holds no denband state: give --data-dir or --redis-url")
    refuse_to_overwrite(file, state_files(data_dir))
    with written_whole(file, private=True) as opened:
        contents = with_store(redis_url, data_dir, lambda store: back_up(store, opened))
    if as_json:
        print_json(contents)
    else:
        click.echo(printable(f"Wrote {contents} to {file}."))
    if contents.left_out:
        raise click.ClickException(f"{len(contents.left_out)} damaged group(s) were left out: repair them first")

from pathlib import Path

import click

from denband.cli import _options


@click.command("restore")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--replace", is_flag=True, help="Delete the state that the store already has.")
@_options.redis_url
@_options.data_dir
@_options.as_json
def command(file: Path, replace: bool, redis_url: str | None, data_dir: Path, as_json: bool) -> None:
    """Load a backup into a store of either kind. A running service follows.

    The whole of FILE is checked before anything is written.
    """
    from msgspec import json

    from denband.serving.restoring import restore
    from denband.store.opening import with_store

    with file.open("rb") as opened:
        contents = with_store(redis_url, data_dir, lambda store: restore(store, opened, replace=replace))
    click.echo(json.encode(contents) if as_json else f"Restored {contents}.")

"""Kills and pauses workers, replicas and Redis under load, then checks that each reward was learned exactly once."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from loadtest.chaos import mayhem
from loadtest.chaos.audit import is_faultless


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option("--store", type=click.Choice(["redis", "sqlite"]), default="redis")
@click.option("--pairs", type=click.IntRange(1), default=200_000)
@click.option("--faults", type=click.IntRange(0), default=28)
def main(store: str, pairs: int, faults: int) -> None:
    kinds = mayhem.PROCESS_FAULTS + (mayhem.REDIS_FAULTS if store == "redis" else [])
    began = time.monotonic()
    with TemporaryDirectory() as directory:
        result = mayhem.run(Path(directory), store, pairs, kinds, faults, workers=2)
    click.echo(json.dumps({"store": store, "seconds": round(time.monotonic() - began), **result}, indent=2))
    if not is_faultless(result):
        raise click.ClickException("what was learned is not what was accepted")


if __name__ == "__main__":
    main()

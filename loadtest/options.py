"""What the programs' command lines share."""

import signal

import click

from loadtest.servers.deployment import STORES

runs_option = click.option(
    "--runs", type=click.IntRange(1, 100), default=3, help="Each figure is the median of this many runs."
)
stores_option = click.option("--store", "stores", multiple=True, type=click.Choice(STORES), default=STORES)


def run_program(main: click.Command) -> None:
    """SIGTERM unwinds the program as Ctrl-C does, so that the servers which it started end with it."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    main(show_default=True)

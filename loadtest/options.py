"""The options that several programs take."""

import click

from loadtest.servers.deployment import STORES

runs_option = click.option(
    "--runs", type=click.IntRange(1, 100), default=3, help="Each figure is the median of this many runs."
)
stores_option = click.option("--store", "stores", multiple=True, type=click.Choice(STORES), default=STORES)

"""What the programs share: their options, the peers' recorded scores, and the product under test."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from typing import Any, NamedTuple
from uuid import uuid4

import click

import denband
from benchmarks.environments.datasets import MissingDataError

PEER_SCORES = Path(__file__).with_name("peer-scores.json")

data_option = click.option(
    "--data",
    envvar="DENBAND_TEST_DATA",
    show_envvar=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of public data sets. What needs a missing one is left out, with where to get it.",
)
url_option = click.option(
    "--url",
    "urls",
    multiple=True,
    help="A running service, with its admin key in DENBAND_KEY. Repeat it for each replica. Default: in process.",
)
seeds_option = click.option("--seeds", type=click.IntRange(1), help="Run this many seeds of each.")
first_seed_option = click.option("--first-seed", type=click.IntRange(0), help="Start here, as when tuning.")
rounds_option = click.option("--rounds", type=click.IntRange(1), help="Stop each run after this many rounds.")


class Size(NamedTuple):
    """How a run departs from the one that is quoted."""

    seeds: int | None = None
    first_seed: int | None = None
    rounds: int | None = None

    def seeds_for(self, usual: range) -> range:
        first = usual.start if self.first_seed is None else self.first_seed
        return range(first, first + (self.seeds or len(usual)))

    def warn_if_unusual(self) -> None:
        if self != Size():
            click.echo("The recorded scores are for the usual seeds and rounds, which this run does not use.")


def names_argument(names: Iterable[str]) -> Any:
    """Some of these names, or all of them if none is given."""
    choices = tuple(names)
    return click.argument(
        "names", nargs=-1, type=click.Choice(choices), callback=lambda context, parameter, given: given or choices
    )


def peer_scores(name: str) -> dict[str, float]:
    """Each peer's mean regret on a stream or a world, with the best setting of its grid."""
    return json.loads(PEER_SCORES.read_text())[name]


@contextmanager
def left_out_without_data(name: str) -> Iterator[None]:
    try:
        yield
    except MissingDataError as error:
        click.echo(f"{name} is left out. It {error}")


class _Replicas:
    """Gives each call to one of the clients at random, as a load balancer would."""

    def __init__(self, clients: list[denband.Client], seed: int) -> None:
        self._clients, self._rng = clients, Random(seed)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rng.choice(self._clients), name)


@contextmanager
def new_placement(urls: tuple[str, ...], seed: int) -> Iterator[tuple[Any, str]]:
    """A `Recommender`, or a service's clients, which take the same calls, and a placement that lasts for one run."""
    if not urls:
        yield denband.Recommender(seed=seed), "benchmark"
        return
    placement, key = f"benchmark-{uuid4().hex}", os.environ.get("DENBAND_KEY")
    with ExitStack() as stack:
        service = _Replicas([stack.enter_context(denband.Client(url, key=key, timeout=30)) for url in urls], seed)
        service.configure(placement)
        try:
            yield service, placement
        finally:
            service.http.delete(f"/placements/{placement}").raise_for_status()

"""Recomputes the peers' scores, and prints each beside the recorded one in benchmarks/peer-scores.json.

Each peer gets the best setting of its grid for each stream or world separately, which no user could know in advance.
It needs the `peers` dependency group.

The worlds' scores were recorded with the code and grids that are here. So was that of `wandering`, for which only
discounted LinUCB is recorded. The other streams' were recorded with other grids of the same kind, so they come out near
but not equal. `authors-denband` is the DenBand authors' own code (github.com/HCDM/BanditLib), which is not here. It is
the best peer only on `paper`.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import mean
from typing import Any

import click

from benchmarks import scoring
from benchmarks.baselines import streams as stream_peers
from benchmarks.baselines import worlds as world_peers
from benchmarks.environments.streams import Stream, shortened, streams
from benchmarks.environments.worlds import World, worlds

Settings = dict[str, Any]


def tuned(
    regret: Callable[..., float], grid: list[Settings], seeds: range, tuning_seeds: range
) -> tuple[float, Settings]:
    """The mean regret of the setting that does best on the tuning seeds, and that setting."""
    remembered = cache(regret)
    best = min(grid, key=lambda settings: mean(remembered(seed, **settings) for seed in tuning_seeds))
    return mean(remembered(seed, **best) for seed in seeds), best


def on_stream(stream: Stream, size: scoring.Size, peer: str) -> tuple[float, Settings]:
    picks, grid = stream_peers.PEERS[peer]
    seeds = size.seeds_for(stream.seeds)
    scenarios = {seed: shortened(stream.draw(seed), size.rounds) for seed in seeds}

    def regret(seed: int, **settings: Any) -> float:
        return float(scenarios[seed].regrets(picks(scenarios[seed], seed, **settings)).sum())

    return tuned(regret, grid, seeds, seeds)


def on_world(world: World, size: scoring.Size, peer: str) -> tuple[float, Settings]:
    picks, grid = world_peers.PEERS[peer]
    seeds = size.seeds_for(world.seeds)
    visits = {seed: world.draw(seed).shortened(size.rounds) for seed in seeds}

    def regret(seed: int, **settings: Any) -> float:
        return visits[seed].regret(picks(visits[seed], **settings))

    return tuned(regret, grid, seeds, seeds[: world.tuning_seeds])


@click.command(help=__doc__)
@scoring.names_argument([*streams(None), *worlds(None)])
@click.option("--peer", "chosen", multiple=True, type=click.Choice([*stream_peers.PEERS | world_peers.PEERS]))
@scoring.data_option
@scoring.seeds_option
@scoring.first_seed_option
@scoring.rounds_option
def main(names: tuple[str, ...], chosen: tuple[str, ...], data: Path | None, **departures: int | None) -> None:
    size = scoring.Size(**departures)
    size.warn_if_unusual()
    click.echo(f"{'':13}{'peer':19}{'regret':>9}{'recorded':>10}  best setting")
    for name in names:
        if name in streams(data):
            peers, recompute = stream_peers.PEERS, partial(on_stream, streams(data)[name], size)
        else:
            peers, recompute = world_peers.PEERS, partial(on_world, worlds(data)[name], size)
        with scoring.left_out_without_data(name):
            for peer in peers:
                if peer in chosen or not chosen:
                    regret, settings = recompute(peer)
                    recorded = scoring.peer_scores(name).get(peer, float("nan"))
                    click.echo(f"{name:13}{peer:19}{regret:9.1f}{recorded:10.1f}  {settings}")


if __name__ == "__main__":
    main()

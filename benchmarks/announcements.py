"""What `Recommender` announces where tastes change: in `shop`, and in `news` with a reversal of topics.

A change is found if one is announced before the next begins, and any other is extra. A return is reused if that
announcement brings an expert back. Neither world has a level shift.
"""

from bisect import bisect_left
from functools import partial

import click
import numpy as np

from benchmarks import scoring
from benchmarks.environments.worlds import World, news, shop
from benchmarks.worlds import Run, runs_of

# Tuning used seeds from 1,000.
SEEDS = range(1, 11)
# Each with the visits at which its tastes change. All but the first are returns.
TRIALS = {
    "shop": (World(shop, SEEDS), (15_000, 30_000)),
    "news-reversal": (World(partial(news, reversed_at=22_500), SEEDS), (22_500,)),
}


def counts(run: Run, turns: tuple[int, ...]) -> tuple[int, int, int, int]:
    """Changes found, returns reused, extra changes, and level shifts."""
    firsts = {bisect_left(turns, change["detected_at"]): change for change in reversed(run.change_points)}
    firsts.pop(0, None)
    reused = sum(change["reused"] for turn, change in firsts.items() if turn > 1)
    return len(firsts), reused, len(run.change_points) - len(firsts), len(run.level_shifts)


@click.command(help=__doc__)
@scoring.names_argument(TRIALS)
@scoring.seeds_option
@scoring.first_seed_option
@scoring.rounds_option
def main(names: tuple[str, ...], **departures: int | None) -> None:
    click.echo(f"{'world':15}{'found':>8}{'reused':>8}{'extra':>7}{'level shifts':>14}")
    for name in names:
        world, turns = TRIALS[name]
        runs = runs_of(world, (), scoring.Size(**departures))
        found, reused, extra, shifts = np.sum([counts(run, turns) for run in runs], 0)
        shares = f"{found}/{len(runs) * len(turns)}", f"{reused}/{len(runs) * len(turns[1:])}"
        click.echo(f"{name:15}{shares[0]:>8}{shares[1]:>8}{extra:7}{shifts:14}")


if __name__ == "__main__":
    main()

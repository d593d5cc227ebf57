"""Regret on ten worlds of named features, contexts and groups, at the defaults, beside the best tuned peer on each.

Regret, in clicks, and the changes announced are means over seeds. Tastes change only in `shop`, twice.
"""

from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any, NamedTuple

import click
import numpy as np

from benchmarks import scoring
from benchmarks.environments.worlds import Visits, World, worlds

# Added to both sides of a ratio, so that a handful of rounds cannot decide it.
SLACK = 30


class Score(NamedTuple):
    regret: float
    announced: float


def play(visits: Visits, product: Any, placement: str) -> Score:
    picks = []
    for visit, offer in enumerate(visits.offers.tolist()):
        candidates = [visits.pool[place] for place in offer]
        group, context = visits.groups[visit], visits.contexts[visit]
        answer = product.recommend(candidates, placement=placement, group=group, context=context)
        pick = [candidate["id"] for candidate in candidates].index(answer.arm)
        product.feedback(answer.decision_id, float(visits.clicked[visit, pick]), wait=True)
        picks.append(pick)
    announced = sum(len(product.group(group, placement=placement)["change_points"]) for group in set(visits.groups))
    return Score(visits.regret(np.array(picks)), announced)


def score(world: World, url: str | None, size: scoring.Size) -> Score:
    runs = []
    for seed in size.seeds_for(world.seeds):
        with scoring.new_placement(url, seed) as (product, placement):
            runs.append(play(world.draw(seed).shortened(size.rounds), product, placement))
    return Score(mean(run.regret for run in runs), mean(run.announced for run in runs))


@click.command(help=__doc__)
@scoring.names_argument(worlds(None))
@scoring.url_option
@scoring.data_option
@scoring.seeds_option
@scoring.first_seed_option
@scoring.rounds_option
def main(names: tuple[str, ...], url: str | None, data: Path | None, **departures: int | None) -> None:
    size, suite, to_best, to_vw = scoring.Size(**departures), worlds(data), [], []
    size.warn_if_unusual()
    click.echo(f"{'world':15}{'regret':>8}{'best peer':>11}{'ratio':>7}{'to VW':>7}{'changes':>9}")
    for name in names:
        with scoring.left_out_without_data(name):
            regret, announced = score(suite[name], url, size)
            peers = scoring.peer_scores(name)
            best_peer = min(peers.values())
            to_best.append((regret + SLACK) / (best_peer + SLACK))
            to_vw.append((regret + SLACK) / (peers["vowpal-wabbit"] + SLACK))
            click.echo(f"{name:15}{regret:8.0f}{best_peer:11.0f}{to_best[-1]:7.2f}{to_vw[-1]:7.2f}{announced:9.1f}")
    if to_best:
        summary = f"{geometric_mean(to_best):.3f} of the best peer, {geometric_mean(to_vw):.3f} of Vowpal Wabbit"
        click.echo(f"Geometric means, on {len(to_best)} of {len(suite)} worlds: {summary}")


if __name__ == "__main__":
    main()

"""Regret on ten worlds of named features, contexts and groups, at the defaults, beside the best tuned peer on each.

Regret, in clicks, is a mean over seeds. The change points and level shifts are those of all seeds together. Tastes
change only in `shop`, twice in each run, and no world has a level shift.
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


class Run(NamedTuple):
    regret: float
    change_points: list[dict[str, Any]]
    level_shifts: list[dict[str, Any]]


def play(visits: Visits, product: Any, placement: str) -> Run:
    picks = []
    for visit, offer in enumerate(visits.offers.tolist()):
        candidates = [visits.pool[place] for place in offer]
        group, context = visits.groups[visit], visits.contexts[visit]
        answer = product.recommend(candidates, placement=placement, group=group, context=context)
        pick = [candidate["id"] for candidate in candidates].index(answer.arm)
        product.feedback(answer.decision_id, float(visits.clicked[visit, pick]), wait=True)
        picks.append(pick)
    groups = [product.group(group, placement=placement) for group in set(visits.groups)]
    announced = ([each for group in groups for each in group[kind]] for kind in ("change_points", "level_shifts"))
    return Run(visits.regret(np.array(picks)), *announced)


def runs_of(world: World, urls: tuple[str, ...], size: scoring.Size) -> list[Run]:
    runs = []
    for seed in size.seeds_for(world.seeds):
        with scoring.new_placement(urls, seed) as (product, placement):
            runs.append(play(world.draw(seed).shortened(size.rounds), product, placement))
    return runs


@click.command(help=__doc__)
@scoring.names_argument(worlds(None))
@scoring.url_option
@scoring.data_option
@scoring.seeds_option
@scoring.first_seed_option
@scoring.rounds_option
def main(names: tuple[str, ...], urls: tuple[str, ...], data: Path | None, **departures: int | None) -> None:
    size, suite, to_best, to_vw = scoring.Size(**departures), worlds(data), [], []
    size.warn_if_unusual()
    click.echo(f"{'world':15}{'regret':>8}{'best peer':>11}{'ratio':>7}{'to VW':>7}{'changes':>9}{'shifts':>8}")
    for name in names:
        with scoring.left_out_without_data(name):
            runs = runs_of(suite[name], urls, size)
            regret = mean(run.regret for run in runs)
            changes, shifts = sum(len(run.change_points) for run in runs), sum(len(run.level_shifts) for run in runs)
            peers = scoring.peer_scores(name)
            best_peer = min(peers.values())
            to_best.append((regret + SLACK) / (best_peer + SLACK))
            to_vw.append((regret + SLACK) / (peers["vowpal-wabbit"] + SLACK))
            ratios = f"{to_best[-1]:7.2f}{to_vw[-1]:7.2f}"
            click.echo(f"{name:15}{regret:8.0f}{best_peer:11.0f}{ratios}{changes:9}{shifts:8}")
    if to_best:
        summary = f"{geometric_mean(to_best):.3f} of the best peer, {geometric_mean(to_vw):.3f} of Vowpal Wabbit"
        click.echo(f"Geometric means, on {len(to_best)} of {len(suite)} worlds: {summary}")


if __name__ == "__main__":
    main()

"""Nine small jobs, each scored by its gain over the last quarter of the rounds: 0 for chance and 1 for the best arm.

A figure is the mean over seeds. With --check, the program fails unless each reaches its target.
"""

from itertools import islice
from random import Random
from statistics import mean
from typing import Any

import click
import numpy as np

from benchmarks import scoring
from benchmarks.environments.cases import CASES, Case


def gain(case: Case, seed: int, product: Any, placement: str, rounds: int) -> float:
    luck, outcomes = Random(seed + 999), []
    for candidates, context, means in islice(case.draw(Random(seed)), rounds):
        answer = product.recommend(candidates, placement=placement, context=context)
        ids = [candidate if isinstance(candidate, str) else candidate["id"] for candidate in candidates]
        expected = means[ids.index(answer.arm)]
        product.feedback(answer.decision_id, case.reward(luck, expected), wait=True)
        outcomes.append((expected, max(means), sum(means) / len(means)))
    earned, best, by_chance = np.sum(outcomes[rounds * 3 // 4 :], axis=0)
    return float((earned - by_chance) / (best - by_chance))


def score(case: Case, urls: tuple[str, ...], size: scoring.Size) -> float:
    gains = []
    for seed in size.seeds_for(case.seeds):
        with scoring.new_placement(urls, seed) as (product, placement):
            gains.append(gain(case, seed, product, placement, size.rounds or case.rounds))
    return mean(gains)


@click.command(help=__doc__)
@scoring.names_argument(CASES)
@click.option("--check", is_flag=True, help="Fail if a case misses its target.")
@scoring.url_option
@scoring.seeds_option
@scoring.first_seed_option
@scoring.rounds_option
def main(names: tuple[str, ...], check: bool, urls: tuple[str, ...], **departures: int | None) -> None:
    click.echo(f"{'case':18}{'gain':>6}{'target':>8}")
    missed = []
    for name in names:
        figure, target = score(CASES[name], urls, scoring.Size(**departures)), CASES[name].target
        click.echo(f"{name:18}{figure:6.2f}{target:8.2f}")
        if figure < target:
            missed.append(name)
    click.echo(f"{len(names) - len(missed)} of {len(names)} reach their target.")
    if check and missed:
        raise click.ClickException(f"below target: {', '.join(missed)}")


if __name__ == "__main__":
    main()

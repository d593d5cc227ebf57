"""How well contexts, many ids, embeddings and slates are learned, on simulated front ends and at the defaults.

Thompson sampling has a Beta(1, 1) prior for each id. LinUCB sees every coordinate, and is the better of two tunings.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import click
import numpy as np

from benchmarks import scoring
from benchmarks.baselines.front_ends import FullLinUCB, Thompson
from benchmarks.environments import front_ends
from benchmarks.environments.front_ends import Agent, play

RATES = {"uniform": (1, 1), "Beta(2, 8)": (2, 8), "Beta(1, 30)": (1, 30)}
# Tuning used the seeds below these.
SEEDS = range(200, 205)

# From a seed, and perhaps features to register by id.
MakeAgent = Callable[..., Agent]


def right_arm_by_device(make: MakeAgent, seed: int, rounds: int = 1_300) -> float:
    """The share of the last 300 rounds in which the device's own arm was shown."""
    earned, best, _ = play(make(seed), front_ends.devices(seed), rounds, seed)[:, -300:]
    return float((earned == best).mean())


def against_thompson(make: MakeAgent, seed: int, rates: str = "uniform", rounds: int = 5_000) -> float:
    truth = np.random.default_rng([seed, 3]).beta(*RATES[rates], 1_000)

    def earned(agent: Agent) -> float:
        return float(play(agent, front_ends.catalogue(seed, truth), rounds, seed)[0].sum())

    return earned(make(seed)) / earned(Thompson(seed, len(truth)))


def against_linucb(
    make: MakeAgent, seed: int, shape: str = "text", noise: float | None = None, rounds: int = 3_000, count: int = 1_000
) -> float:
    vectors, taste = front_ends.embeddings(seed, shape, count)
    truth = (0.3 + 0.12 * taste).clip(0, 1) if noise is None else 0.2 * taste

    def earned(agent: Agent) -> float:
        return float(play(agent, front_ends.catalogue(seed, truth, 20), rounds, seed, noise)[0].sum())

    theirs = max(earned(FullLinUCB(vectors, alpha, ridge)) for alpha, ridge in ((0.25, 1), (0.1, 0.1)))
    return earned(make(seed, {str(arm): vector for arm, vector in enumerate(vectors)})) / theirs


def slate_in_true_order(
    make: MakeAgent, seed: int, rates: tuple[float, ...] = (0.6, 0.45, 0.3), rounds: int = 1_500
) -> bool:
    agent = make(seed)
    play(agent, front_ends.fixed(rates), rounds, seed, exposure=(1, 0.5, 0.25))
    means = agent.means([str(arm) for arm in range(len(rates))])
    return np.argsort(-means)[:3].tolist() == [0, 1, 2]


TRIALS = {
    "devices: right arm": right_arm_by_device,
    **{f"ids, {rates}: of Thompson": partial(against_thompson, rates=rates) for rates in RATES},
    "embeddings, text, clicks: of LinUCB": against_linucb,
    "embeddings, text, noise 0.1: of LinUCB": partial(against_linucb, noise=0.1),
    "embeddings, isotropic, noise 0.1: of LinUCB": partial(against_linucb, shape="isotropic", noise=0.1),
    "slates, 3 of 3: true order": slate_in_true_order,
    "slates, 3 of 6: true order": partial(slate_in_true_order, rates=(0.6, 0.5, 0.4, 0.3, 0.2, 0.1)),
}


class Served:
    """A new placement of a `Recommender` or a `Client`."""

    def __init__(
        self, product: Any, placement: str, seed: int, catalogue: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self._product, self._placement = product, placement
        if catalogue:
            product.register_items(self._placement, {arm: vector.tolist() for arm, vector in catalogue.items()})

    def choose(self, candidates: list[Any], context: dict[str, Any] | None, count: int = 1) -> list[int]:
        self._answer = self._product.recommend(candidates, placement=self._placement, context=context, count=count)
        return [candidates.index(arm) for arm in self._answer.arms]

    def learn(self, rewards: list[float]) -> None:
        for arm, reward in zip(self._answer.arms, rewards, strict=True):
            self._product.feedback(self._answer.decision_id, reward, arm=arm, wait=True)

    def means(self, candidates: list[Any]) -> np.ndarray:
        means = {arm.id: arm.mean for arm in self._product.recommend(candidates, placement=self._placement).ranking}
        return np.array([means[arm] for arm in candidates])


@click.command(help=__doc__)
@click.option("--only", default="", help="Run the trials whose names hold this text.")
@scoring.url_option
@scoring.seeds_option
@scoring.first_seed_option
@scoring.rounds_option
def main(only: str, urls: tuple[str, ...], **departures: int | None) -> None:
    size = scoring.Size(**departures)
    length = {"rounds": size.rounds} if size.rounds else {}
    names = [name for name in TRIALS if only in name]
    if not names:
        raise click.BadParameter(f"the trials are: {'; '.join(TRIALS)}", param_hint="--only")
    click.echo(f"{'trial':45}{'mean':>7}{'worst':>7}")
    for name in names:
        figures = []
        for seed in size.seeds_for(SEEDS):
            with scoring.new_placement(urls, seed) as (product, placement):
                figures.append(float(TRIALS[name](partial(Served, product, placement), seed, **length)))
        click.echo(f"{name:45}{np.mean(figures):7.3f}{min(figures):7.3f}")


if __name__ == "__main__":
    main()

"""Prints the figures of docs/features.md: `python -m tests.features.measure [--url URL] [--seeds N]`."""

from functools import partial
from itertools import product
from uuid import uuid4

import click
import httpx
import numpy as np

from benchmarks.environments import front_ends, seasons
from benchmarks.environments.front_ends import FullLinUCB, Local, Thompson, play

RATES = {"uniform": (1, 1), "Beta(2, 8)": (2, 8), "Beta(1, 30)": (1, 30)}
# Tuning used the seeds below this one.
FIRST_SEED = 200


class Remote:
    """A new placement of a running service."""

    def __init__(self, client, seed, catalogue=None):
        self._client, self._placement = client, uuid4().hex
        items = [{"id": arm, "features": features.tolist()} for arm, features in (catalogue or {}).items()]
        for start in range(0, len(items), 250):
            path = f"/placements/{self._placement}/items"
            client.put(path, json={"items": items[start : start + 250]}).raise_for_status()

    def choose(self, candidates, context, count=1):
        self._answer = self._recommend(candidates, context=context, count=count)
        return [candidates.index(arm) for arm in self._answer["arms"]]

    def learn(self, rewards):
        shown = zip(self._answer["arms"], rewards, strict=True)
        body = [{"decision_id": self._answer["decision_id"], "arm": arm, "reward": reward} for arm, reward in shown]
        self._client.post("/feedback?wait=true", json=body).raise_for_status()

    def means(self, candidates):
        means = {arm["id"]: arm["mean"] for arm in self._recommend(candidates)["ranking"]}
        return np.array([means[arm] for arm in candidates])

    def _recommend(self, candidates, **options):
        body = {"placement": self._placement, "candidates": candidates, **options}
        return self._client.post("/recommend", json=body).raise_for_status().json()


def right_arm_by_device(make, seed):
    return (play(make(seed), front_ends.devices(seed), 1_300, seed)[0, 1_000:] > 0.5).mean()


def against_thompson(make, seed, rates="uniform", rounds=5_000):
    truth = np.random.default_rng([seed, 3]).beta(*RATES[rates], 1_000)
    agents = make(seed), Thompson(seed, len(truth))
    ours, theirs = (play(agent, front_ends.catalogue(seed, truth), rounds, seed)[0].sum() for agent in agents)
    return ours / theirs


def against_linucb(make, seed, shape="text", noise=None, rounds=3_000, count=1_000):
    vectors, taste = front_ends.embeddings(seed, shape, count)
    truth = (0.3 + 0.12 * taste).clip(0, 1) if noise is None else 0.2 * taste
    agents = [make(seed, {str(arm): vector for arm, vector in enumerate(vectors)})]
    agents += FullLinUCB(vectors, alpha=0.25, ridge=1), FullLinUCB(vectors, alpha=0.1, ridge=0.1)
    ours, *theirs = (
        play(agent, front_ends.catalogue(seed, truth, 20), rounds, seed, noise)[0].sum() for agent in agents
    )
    return ours / max(theirs)


def slate_in_true_order(make, seed, rates=(0.6, 0.45, 0.3), rounds=1_500):
    agent = make(seed)
    play(agent, front_ends.fixed(rates), rounds, seed, exposure=(1, 0.5, 0.25))
    return np.argsort(-agent.means([str(arm) for arm in range(len(rates))]))[:3].tolist() == [0, 1, 2]


TRIALS = {
    "devices: right arm": right_arm_by_device,
    **{f"ids, {rates}: of Thompson": partial(against_thompson, rates=rates) for rates in RATES},
    "embeddings, text, clicks: of LinUCB": against_linucb,
    "embeddings, text, noise 0.1: of LinUCB": partial(against_linucb, noise=0.1),
    "embeddings, isotropic, noise 0.1: of LinUCB": partial(against_linucb, shape="isotropic", noise=0.1),
    "slates, 3 of 3: true order": slate_in_true_order,
    "slates, 3 of 6: true order": partial(slate_in_true_order, rates=(0.6, 0.5, 0.4, 0.3, 0.2, 0.1)),
}


def describe_changes(shop, seeds, named):
    changing, flat = (seasons.total(shop, seeds, named=named, flat=flat) for flat in (False, True))
    return (
        f"announced {changing.announced / (3 * len(seeds)):.0%}  reused {changing.reused / (2 * len(seeds)):.0%}  "
        f"regret {changing.regret / len(seeds):.0f}  false when flat {flat.all_changes:.0f}"
    )


@click.command()
@click.option("--url", help="A running service. Without it, the model runs in this process.")
@click.option("--seeds", default=5)
@click.option("--only", default="", help="Run the trials whose names hold this text.")
def main(url, seeds, only):
    numbers = range(FIRST_SEED, FIRST_SEED + seeds)
    with httpx.Client(base_url=url or "", timeout=60) as client:
        make = partial(Remote, client) if url else Local
        for name, trial in TRIALS.items():
            if only in name:
                figures = np.array([trial(make, seed) for seed in numbers], float)
                click.echo(f"{name:45} mean {figures.mean():.3f}  worst {figures.min():.3f}")
    if not url:
        for (name, shop), form in product(seasons.SHOPS.items(), ("named", "one-hot")):
            if only in (title := f"changes, {name}, {form}"):
                click.echo(f"{title:60} {describe_changes(shop, numbers, form == 'named')}")


if __name__ == "__main__":
    main()

"""Whether a good arm is ever shut out: by bad luck while rewards come late, or by a burst of fake clicks.

`late` plays the world `banners` with rewards 500 rounds late. A run is stuck if it ends on an arm worth under 80% of
the best, having shown the best under 100 times. `fake` gives ten clicks to the worst of ten arms after 20,000 honest
pages, and then counts the best arm's share of pages 1,500 to 2,000.
"""

import click
import numpy as np

from benchmarks import scoring
from benchmarks.environments.worlds import banners
from denband.features.offer import Offer
from denband.models.model import Model, Observation
from denband.models.registry import new_model
from denband.policies.policy import Floats
from denband.policies.registry import DEFAULT_POLICY

# Tuning used other seeds.
LATE_SEEDS, FAKE_SEEDS = range(1, 101), range(1, 21)
DELAY = 500
# The service learns several rewards at a time too.
BATCH = 5
RATES = np.array([0.1, *np.linspace(0.07, 0.03, 9)])


def play(model: Model, rates: Floats, rounds: int, rng: np.random.Generator, delay: int = 0) -> list[int]:
    """The arm that each round showed."""
    offer, shown = Offer(list(range(len(rates)))), []
    outcomes = [[Observation.of(offer, arm, 0, reward) for reward in (0.0, 1.0)] for arm in range(len(rates))]
    for now in range(0, rounds, BATCH):
        scores = model.view().score(offer)[0]
        shown += rng.choice(np.flatnonzero(scores == scores.max()), BATCH).tolist()
        if now >= delay:
            model.learn(
                [outcomes[arm][int(rng.random() < rates[arm])] for arm in shown[now - delay : now - delay + BATCH]]
            )
    return shown


def is_stuck(seed: int, rounds: int | None) -> bool:
    visits = banners(seed).shortened(rounds)
    rates, rng = visits.rates[0], np.random.default_rng([seed, 1])
    shown = play(new_model(DEFAULT_POLICY, {}), rates, len(visits.rates), rng, DELAY)
    last = np.bincount(shown[-len(shown) // 10 :]).argmax()
    return bool(rates[last] < 0.8 * rates.max() and shown.count(rates.argmax()) < 100)


def share_after_fake_clicks(seed: int, rounds: int | None) -> float:
    model, rng = new_model(DEFAULT_POLICY, {}), np.random.default_rng(seed)
    play(model, RATES, rounds or 20_000, rng)
    model.learn([Observation.of(Offer([len(RATES) - 1]), 0, 0, 1.0)] * 10)
    return float(np.mean(np.array(play(model, RATES, 2_000, rng)[1_500:]) == 0))


@click.command(help=__doc__)
@scoring.seeds_option
@scoring.first_seed_option
@scoring.rounds_option
def main(**departures: int | None) -> None:
    size = scoring.Size(**departures)
    stuck = [is_stuck(seed, size.rounds) for seed in size.seeds_for(LATE_SEEDS)]
    click.echo(f"late: {sum(stuck)} of {len(stuck)} runs are stuck")
    shares = np.array([share_after_fake_clicks(seed, size.rounds) for seed in size.seeds_for(FAKE_SEEDS)])
    recovered = f"{(shares >= 0.8).sum()} of {len(shares)} runs"
    click.echo(f"fake: the best arm gets {shares.mean():.0%} of pages, and at least 80% in {recovered}")


if __name__ == "__main__":
    main()

"""What sharing among groups gains and costs: regret in clicks, with `sharing` on and off, as a mean over seeds.

Beside an intruder, only the honest groups are judged. `new-group` gives what the first 100 pages of a new group earn,
as a share of what a long-standing group with the same tastes earns from the same offers.
"""

from collections.abc import Callable
from statistics import mean
from typing import Any

import click
import numpy as np

from benchmarks import scoring
from benchmarks.environments import groups as worlds
from benchmarks.environments.groups import Traffic, with_intruder

SEEDS = range(1, 4)
NEW_GROUP = "new-group"
NEW_GROUPS, FIRST_PAGES = 5, 100

TRIALS: dict[str, Callable[[Traffic], None]] = {
    "alike": worlds.alike,
    "unrelated": worlds.unrelated,
    "opposed": worlds.opposed,
    "odd-one-out": worlds.odd_one_out,
    "none-changes": worlds.none_changes,
    "one-changes": worlds.one_changes,
    "all-change": worlds.all_change,
    "no-intruder": worlds.without_intruder(0.5),
    "all-clicks": with_intruder(lambda clicked: 1.0, 0.5),
    "no-clicks": with_intruder(lambda clicked: 0.0, 0.5),
    "other-units": with_intruder(lambda clicked: 100.0 * clicked, 0.5),
    "absurd": with_intruder(lambda clicked: 1e12 if clicked else -1e9, 0.5),
    "reversed": with_intruder(None, 0.5, sign=-1),
    "none-late": worlds.without_intruder(0.8, late=True),
    "all-clicks-late": with_intruder(lambda clicked: 1.0, 0.8, late=True),
    "no-clicks-late": with_intruder(lambda clicked: 0.0, 0.8, late=True),
    "reversed-late": with_intruder(None, 0.8, sign=-1, late=True),
}


def play(drawn: Traffic, product: Any, placement: str) -> np.ndarray:
    """The click rate of what was shown at each visit."""
    rates, earned = drawn.rates, []
    luck = drawn.rng.random(len(rates))
    for visit, (group, offer) in enumerate(zip(drawn.groups.tolist(), drawn.offers.tolist(), strict=True)):
        candidates = [drawn.items[place] for place in offer]
        answer = product.recommend(candidates, placement=placement, group=f"g{group}")
        earned.append(rates[visit, [candidate["id"] for candidate in candidates].index(answer.arm)])
        reward = drawn.trackers.get(group, float)(bool(luck[visit] < earned[-1]))
        product.feedback(answer.decision_id, reward, wait=True)
    return np.array(earned)


def regret(name: str, drawn: Traffic, urls: tuple[str, ...], seed: int, *, sharing: bool) -> float:
    TRIALS[name](drawn)
    with scoring.new_placement(urls, seed) as (product, placement):
        product.configure(placement, sharing=sharing)
        return float((drawn.rates.max(1) - play(drawn, product, placement))[drawn.judged].sum())


def new_group_share(drawn: Traffic, urls: tuple[str, ...], seed: int, *, sharing: bool) -> float:
    """At the end, new groups with the busiest one's tastes take turns with it, each pair on one offer."""
    tastes = drawn.alike()
    last = min(2 * NEW_GROUPS * FIRST_PAGES, len(drawn.groups) // 4 * 2)
    drawn.groups[-last:] = 0
    drawn.offers[-last + 1 :: 2] = drawn.offers[-last::2]
    drawn.follow(tastes)
    drawn.groups[-last::2] = worlds.GROUPS + np.arange(last // 2) // FIRST_PAGES
    with scoring.new_placement(urls, seed) as (product, placement):
        product.configure(placement, sharing=sharing)
        earned = play(drawn, product, placement)[-last:]
    return float(earned[::2].sum() / earned[1::2].sum())


@click.command(help=__doc__)
@scoring.names_argument([*TRIALS, NEW_GROUP])
@click.option("--lists", is_flag=True, help="Features are plain lists. Default: ids with a category.")
@click.option("--groups", type=click.IntRange(1, worlds.GROUPS), default=worlds.GROUPS)
@scoring.url_option
@scoring.seeds_option
@scoring.first_seed_option
@scoring.rounds_option
def main(names: tuple[str, ...], lists: bool, groups: int, urls: tuple[str, ...], **departures: int | None) -> None:
    size = scoring.Size(**departures)

    def measure(name: str, seed: int, sharing: bool) -> float:
        drawn = worlds.traffic(seed, size.rounds or worlds.VISITS, lists=lists, groups=groups)
        if name == NEW_GROUP:
            return new_group_share(drawn, urls, seed, sharing=sharing)
        return regret(name, drawn, urls, seed, sharing=sharing)

    click.echo(f"{'trial':18}{'sharing':>9}{'apart':>9}{'ratio':>7}")
    for name in names:
        on, off = (mean(measure(name, seed, sharing) for seed in size.seeds_for(SEEDS)) for sharing in (True, False))
        click.echo(f"{name:18}{on:9.2f}{off:9.2f}{on / off if off else 1:7.2f}")


if __name__ == "__main__":
    main()

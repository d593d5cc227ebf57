"""Which of a group's rewards a pool learns, when they depart from what it predicts."""

from collections import Counter, defaultdict
from random import Random

import pytest

from denband.models.sharing.dissent import LONG_GAP, Dissent, Stance

GROUPS = ["us", "uk", "fr", "de", "jp"]
USUAL = 0.2


class Traffic:
    """The pool predicts `USUAL` throughout."""

    def __init__(self, noise=None):
        self.dissent, self.stances, self.rng, self.noise = Dissent(), defaultdict(Stance), Random(0), noise

    def send(self, groups, **rates):
        """Returns how many of each group's rewards were learned."""
        learned = Counter()
        for group in groups:
            rate = rates.get(group, USUAL)
            reward = self.rng.gauss(rate, self.noise) if self.noise else float(self.rng.random() < rate)
            learned[group] += self.dissent.take_turn(self.stances[group])
            self.dissent.observe(group, self.stances[group], reward, USUAL)
        return learned


@pytest.mark.parametrize("noise", [None, 0.02], ids=["clicks", "measured"])
def test_chance_alone_costs_few_rewards_even_of_the_busiest_group(noise):
    assert Traffic(noise).send((["us"] * 4 + GROUPS[1:]) * 1_000)["us"] > 0.9 * 4_000


@pytest.mark.parametrize(("noise", "rate"), [(None, 0.03), (None, 0.6), (0.02, 0.17)], ids=["fall", "rise", "measured"])
def test_one_group_that_departs_is_thinned_until_it_returns(noise, rate):
    traffic = Traffic(noise)
    traffic.send(GROUPS * 100)
    traffic.send(GROUPS * 150, us=rate)
    learned = traffic.send(GROUPS * 400, us=rate)
    assert learned.pop("us") == pytest.approx(4 * 400 / LONG_GAP, rel=0.3)
    assert min(learned.values()) > 0.9 * 400
    traffic.send(GROUPS * 300)
    assert traffic.send(GROUPS * 100)["us"] == 100


def test_a_dissenter_teaches_nothing_while_the_others_are_silent():
    traffic = Traffic()
    traffic.send(GROUPS * 100)
    traffic.send(["us"] * 100, us=0.6)
    assert traffic.send(["us"] * 2_000, us=0.6)["us"] == 0


@pytest.mark.parametrize("groups", [GROUPS, [f"g{number}" for number in range(200)]], ids=["busy", "thin"])
def test_when_all_groups_depart_every_reward_is_learned(groups):
    traffic, rates = Traffic(), dict.fromkeys(groups, 0.6)
    rounds = groups * (400 // len(groups))
    traffic.send(rounds)
    traffic.send(rounds, **rates)
    assert traffic.send(rounds * 5, **rates).total() == 5 * len(rounds)

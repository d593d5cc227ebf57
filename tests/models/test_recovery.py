"""A group finds its best arm after a stray first reward, and again after an outage of the reward feed."""

import random

import numpy as np
import pytest

from denband.features.offer import Offer
from denband.models.model import Observation
from denband.models.registry import model_from_state, new_model
from tests.features.support import decoded, flattened, offer_of

RATES = (0.2, 0.5, 0.1)
BEST, WORST = 1, 2
OFFERS = {"ids": Offer(decoded(["a", "b", "c"]), None), "lists": offer_of(*np.eye(3).tolist())}


def play(model, offer, rounds, chance, rates=RATES):
    """Returns how often the best arm was chosen."""
    best = 0
    for _ in range(rounds):
        scores = model.view().score(offer)[0]
        arm = chance.choice(np.flatnonzero(scores == scores.max()).tolist())
        model.learn([Observation.of(offer, arm, 0, float(chance.random() < rates[arm]))])
        best += arm == BEST
    return best


@pytest.mark.parametrize("policy", ["denband-auto", "linucb"])
@pytest.mark.parametrize("stray", [1e6, -1e6])
@pytest.mark.parametrize("after", [0, 3, 10])
def test_an_early_stray_reward_does_no_lasting_harm(policy, stray, after):
    offer = OFFERS["ids"]
    for seed in range(5):
        model, chance = new_model(policy, {}), random.Random(seed)
        play(model, offer, after, chance)
        model.learn([Observation.of(offer, WORST, 0, stray)])
        play(model, offer, 500, chance)
        assert play(model, offer, 100, chance) > 70


def test_rewards_that_stay_huge_are_learned():
    model, offer = new_model("denband-auto", {}), OFFERS["ids"]
    play(model, offer, 10, random.Random(0))
    for _ in range(100):
        model.learn([Observation.of(offer, arm, 0, reward) for arm, reward in enumerate([0.0, 0.0, 1e6])])
    assert model.view().score(offer)[1] == pytest.approx([0, 0, 1e6], abs=1e5)


def test_a_stray_reward_is_unlearned_alike_after_a_reload():
    model, offer = new_model("denband-auto", {}), OFFERS["ids"]
    model.learn([Observation.of(offer, WORST, 0, 1e6)])
    reloaded = model_from_state(model.state())
    for copy in (model, reloaded):
        play(copy, offer, 100, random.Random(0))
    assert flattened(reloaded.state()) == flattened(model.state())


@pytest.mark.parametrize("arms", OFFERS)
def test_the_earlier_expert_returns_with_the_feed(arms):
    offer, favoured = OFFERS[arms], []
    for seed in range(15):
        model, chance = new_model("denband-auto", {}), random.Random(seed)
        play(model, offer, 400, chance)
        play(model, offer, 1_000, chance, rates=(0, 0, 0))
        favoured.append(play(model, offer, 100, chance))
    assert np.mean(favoured) > 90
    assert min(favoured) > 50


@pytest.mark.parametrize("arms", OFFERS)
def test_tastes_that_changed_during_an_outage_are_learned(arms):
    offer, favoured = OFFERS[arms], []
    for seed in range(5):
        model, chance = new_model("denband-auto", {}), random.Random(seed)
        play(model, offer, 400, chance, rates=(0.5, 0.2, 0.1))
        play(model, offer, 1_000, chance, rates=(0, 0, 0))
        play(model, offer, 500, chance, rates=(0.05, 0.5, 0.05))
        favoured.append(play(model, offer, 100, chance, rates=(0.05, 0.5, 0.05)))
    assert np.mean(favoured) > 85
    assert min(favoured) > 50

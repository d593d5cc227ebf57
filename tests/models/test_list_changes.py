"""What a change among plain lists is said to be."""

import numpy as np
import pytest

from denband.features.offer import Candidate, Offer
from denband.models.descriptions import describe_change
from denband.models.model import Observation
from denband.models.registry import model_from_state, new_model

ARMS = ["boots", "cap", "scarf", "gone"]
ONE_HOT = Offer(list(map(Candidate, ARMS, np.eye(4))))
DENSE = Offer(list(map(Candidate, ARMS, np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4))).Q)))


def shown(rng, offer, rounds, rates):
    """Each arm that has a rate is as likely to be shown."""
    arms = rng.choice(list(rates), rounds).tolist()
    return [Observation.of(offer, ARMS.index(arm), 0, float(rng.random() < rates[arm])) for arm in arms]


def swap(seed, offer):
    rng = np.random.default_rng(seed)
    before, after = {"boots": 0.7, "cap": 0.1, "scarf": 0.1}, {"boots": 0.1, "cap": 0.7, "scarf": 0.1}
    return shown(rng, offer, 600, before) + shown(rng, offer, 300, after)


def learned(observations):
    model = new_model("denband-auto", {})
    model.learn(observations)
    return model


@pytest.mark.parametrize("offer", [ONE_HOT, DENSE], ids=["one-hot", "dense"])
def test_arms_that_recur_are_named(offer):
    for seed in range(3):
        (change,) = learned(swap(seed, offer)).announcements.change_points
        assert describe_change(change.moved) == "cap rose and boots fell"
        assert {shift.feature for shift in change.moved} == {"id=cap", "id=boots"}


def test_the_names_are_the_same_however_rewards_are_batched_and_saved():
    observations, model = swap(0, ONE_HOT), new_model("denband-auto", {})
    for start in range(0, len(observations), 7):
        model.learn(observations[start : start + 7])
        model = model_from_state(model.state())
    assert model.announcements == learned(observations).announcements
    assert model.state() == learned(observations).state()


@pytest.mark.parametrize("seed", range(3))
def test_an_arm_that_fell_and_was_withdrawn_is_not_blamed(seed):
    rng = np.random.default_rng(seed)
    observations = shown(rng, ONE_HOT, 1_200, {"boots": 0.6, "cap": 0.1, "scarf": 0.1, "gone": 0.7})
    observations += shown(rng, ONE_HOT, 6, {"gone": 0.0})
    observations += shown(rng, ONE_HOT, 400, {"boots": 0.1, "cap": 0.6, "scarf": 0.1})
    (change,) = learned(observations).announcements.change_points
    assert {shift.subject for shift in change.moved if shift.shift < 0} == {"boots"}


def test_where_lists_never_recur_their_places_are_named():
    rng = np.random.default_rng(0)
    offer = Offer(list(map(Candidate, range(600), rows := rng.normal(size=(600, 4)))))
    rewards = np.r_[rows[:400, 0], rows[400:, 2]] + rng.normal(0, 0.1, 600)
    model = learned([Observation.of(offer, arm, 0, reward) for arm, reward in enumerate(rewards)])
    (change,) = model.announcements.change_points
    assert describe_change(change.moved) == "arms high in features[2] rose and arms high in features[0] fell"

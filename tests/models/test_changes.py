"""Named features must not hide a change, nor invent one."""

import numpy as np
import pytest

from benchmarks.environments import front_ends, seasons
from benchmarks.environments.front_ends import play
from benchmarks.environments.seasons import SHOPS
from denband.features.offer import Candidate, Offer
from denband.models.dense.seating import MOST_SEATED
from denband.models.model import Observation
from denband.models.registry import new_model
from tests.models.local import Local


@pytest.mark.parametrize(
    ("name", "seeds"),
    [("8 products in 4 categories", 10), ("10 ids, 3 devices", 6), ("12 products in 6 categories, rare clicks", 6)],
)
def test_named_features_follow_changes_about_as_well_as_one_hot_lists(name, seeds):
    named, listed = (seasons.total(SHOPS[name], range(seeds), named=form) for form in (True, False))
    assert named.announced >= 0.75 * listed.announced > 0
    assert named.reused >= 0.75 * listed.reused - 2
    # Only named features pay for the retrial of a leader that seems to have fallen.
    assert named.regret <= 1.7 * listed.regret


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("name", SHOPS)
def test_a_flat_stream_has_no_change_points(name, named):
    assert not seasons.total(SHOPS[name], range(2), named=named, flat=True).all_changes


@pytest.mark.parametrize("policy", ["denband-auto", "denband-lcb"])
def test_a_change_for_one_device_is_announced_by_name(policy):
    rng, model = np.random.default_rng(0), new_model(policy, {})
    offers = [Offer(list("abc"), {"device": device}) for device in ("phone", "desktop")]
    for means in ([[0.8, 0.2, 0.5], [0.2, 0.8, 0.5]], [[0.1, 0.2, 0.9], [0.2, 0.8, 0.5]]):
        earlier, shown = len(model.announcements.change_points), rng.integers((2, 3), size=(900, 2)).tolist()
        model.learn([Observation.of(offers[d], arm, 0, rng.normal(means[d][arm], 0.1)) for d, arm in shown])
    assert len(model.announcements.change_points) > earlier
    assert any("phone" in shift.feature for shift in model.announcements.change_points[earlier].moved)
    assert [model.view().score(offer)[1].argmax() for offer in offers] == [2, 1]


def test_many_crosses_widen_another_policy_only_so_far():
    agent = Local(0, policy="linucb")
    outcomes = play(agent, front_ends.shop(0), 2_500, 0)
    assert agent.model.dense.policy.width == MOST_SEATED + 1
    assert front_ends.share_of_gain(outcomes[:, -800:]) > 0.4


def test_a_change_in_how_the_context_bears_on_lists_is_announced_once():
    rng, model = np.random.default_rng(0), new_model("denband-auto", {})
    for turn in range(1_200):
        row, device = rng.normal(size=3), int(rng.integers(2))
        taste = (2 * device - 1) * (1 if turn < 800 else -1)
        offer = Offer([Candidate("a", row)], {"device": f"d{device}"})
        model.learn([Observation.of(offer, 0, 0, rng.normal(taste * row[0], 0.3))])
    assert [800 < change.detected_at < 1_000 for change in model.announcements.change_points] == [True]

"""Named features must not hide a change from the policy, nor invent one."""

import numpy as np
import pytest

from benchmarks.environments import front_ends, seasons
from benchmarks.environments.front_ends import play
from benchmarks.environments.seasons import SHOPS
from denband.features.offer import Offer
from denband.models.hybrid.table import BELIEF, HISTORY
from denband.models.hybrid.tail import CORE_WIDTH
from denband.models.model import Observation
from denband.models.registry import new_model
from denband.policies.registry import DEFAULT_POLICY
from tests.models.local import Local


@pytest.mark.parametrize(
    ("name", "seeds"),
    [("8 products in 4 categories", 10), ("10 ids, 3 devices", 6), ("12 products in 6 categories, rare clicks", 6)],
)
def test_named_features_follow_changes_about_as_well_as_one_hot_lists(name, seeds):
    named, listed = (seasons.total(SHOPS[name], range(seeds), named=form) for form in (True, False))
    assert named.announced >= 0.75 * listed.announced > 0
    assert named.reused >= 0.75 * listed.reused - 2
    assert named.regret <= 1.3 * listed.regret


@pytest.mark.parametrize("name", SHOPS)
def test_a_flat_stream_has_no_change_points(name):
    assert not seasons.total(SHOPS[name], range(2), named=True, flat=True).all_changes


def test_a_few_crosses_all_get_columns_despite_a_visit_id():
    rng, model = np.random.default_rng(0), new_model(DEFAULT_POLICY, {})
    for turn in range(600):
        offer = Offer([turn % 10], {"device": f"d{turn % 3}", "visit": f"v{turn}"})
        model.learn([Observation.of(offer, 0, 0, float(rng.random() < 0.05))])
    assert model.policy.width == (1 + 10) * (1 + 3)


def test_many_crosses_do_not_widen_the_policy():
    agent = Local(0)
    play(agent, front_ends.shop(0), 1_000, 0)
    assert agent.model.policy.width <= CORE_WIDTH


def test_a_cross_that_loses_its_column_keeps_evidence_for_its_mean():
    rng, model, held, lost = np.random.default_rng(0), new_model(DEFAULT_POLICY, {}), set(), set()
    for arm, device in rng.integers((40, 3), size=(2_000, 2)).tolist():
        reward = float(rng.random() < (0.7 if arm % 3 == device else 0.1))
        model.learn([Observation.of(Offer([arm], {"device": f"d{device}"}), 0, 0, reward)])
        tail = model.state()["tail"]
        now = set(np.flatnonzero(np.frombuffer(tail["beliefs"], BELIEF)["column"] >= 0).tolist())
        assert (np.frombuffer(tail["history"], HISTORY)["precision"][list(held - now)] > 0).all()
        held, lost = now, lost | (held - now)
    assert lost

import numpy as np
import pytest

from denband import Bandit, InvalidInputError
from denband.limits import FEATURES, MAGNITUDE
from tests.policies.worlds import history, snapshot, trained

NOT_NUMBERS = [np.nan, np.inf, -np.inf, 2 * MAGNITUDE, 10**400, "1", None, 1j, {}]


@pytest.fixture
def bandit():
    bandit = Bandit("linucb", seed=0)
    bandit.learn([1.0, 0.0], 1.0)
    return bandit


def refused(bandit, message, call, *arguments):
    before = snapshot(bandit.policy)
    with pytest.raises(InvalidInputError, match=message):
        call(*arguments)
    assert snapshot(bandit.policy) == before


@pytest.mark.parametrize("value", NOT_NUMBERS, ids=lambda value: repr(value)[:9])
def test_a_bad_value_is_refused_wherever_it_is(bandit, value):
    refused(bandit, "^contexts", bandit.choose, [[0, 1], [1, value]])
    refused(bandit, "^context:", bandit.learn, [1, value], 1.0)
    refused(bandit, "^reward", bandit.learn, [1, 0], value)


@pytest.mark.parametrize("contexts", [[], [[]], [1, 2], np.zeros((0, 2)), np.zeros((2, 2, 2)), [[1, 2], [3]], 5])
def test_a_wrong_shape_is_refused(bandit, contexts):
    refused(bandit, "^contexts", bandit.choose, contexts)


def test_learn_takes_one_row_and_one_reward(bandit):
    refused(bandit, "shape", bandit.learn, np.eye(2), 1.0)
    refused(bandit, "one number", bandit.learn, [1, 0], [1.0, 0.0])


def test_a_changed_width_names_both_widths(bandit):
    refused(bandit, "3 features.* has 2.*new Bandit", bandit.choose, np.eye(3))
    refused(bandit, "1 features.* has 2", bandit.learn, [1], 1.0)


def test_a_refused_first_call_does_not_fix_the_width():
    bandit = Bandit("linucb")
    refused(bandit, "reward", bandit.learn, [1, 2, 3], np.nan)
    refused(bandit, "limit", bandit.choose, np.ones((2, FEATURES + 1)))
    assert bandit.choose(np.eye(2)).probability == 0.5


@pytest.mark.parametrize("arguments", [{"policy": "ucb"}, {"epsilon": 1.5}, {"epsilon": "x"}, {"windo": 5}])
def test_a_bad_setting_is_named(arguments):
    with pytest.raises(InvalidInputError, match=next(iter(arguments))):
        Bandit(**{"policy": "linucb"} | arguments)


def test_any_layout_of_numbers_is_accepted(bandit):
    rows = np.array([[0.0, 1], [3, 0], [1, 1]])
    frozen = rows.copy()
    frozen.flags.writeable = False
    layouts = [rows.tolist(), rows.astype(int), rows.astype(np.float32), np.asfortranarray(rows), frozen]
    assert all(np.array_equal(bandit.score(layout), bandit.score(rows)) for layout in layouts)


def test_it_is_the_policy_that_the_service_runs():
    rows, rewards = history()
    bandit = Bandit("denband-lcb", noise=0.05)
    for row, reward in zip(rows, rewards, strict=True):
        bandit.learn(row, reward)
    assert snapshot(bandit.policy) == snapshot(trained("denband-lcb", rows, rewards, noise=0.05))
    assert bandit.change_points[0] in range(201, 220)
    assert bandit.learned == 600
    assert {audit.expert for audit in bandit.audit(rows[0])} <= {expert.id for expert in bandit.experts}
    assert np.array_equal(rows[bandit.choose(rows).index], rows[np.add(*bandit.score(rows)).argmax()])

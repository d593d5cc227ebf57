import numpy as np
import pytest

from denband.policies.ridge import Ridge


def fitted(rows, rewards):
    ridge = Ridge(np.full(rows.shape[1], 0.1))
    for row, reward in zip(rows, rewards.tolist(), strict=True):
        ridge.learn(row, reward)
    return ridge


def sample(count, width=4):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((count, width))
    return rows, rows.sum(axis=1) + rng.standard_normal(count)


def assert_same(ridge, other):
    for part in ("gram", "moment", "inverse", "theta"):
        assert getattr(ridge, part) == pytest.approx(getattr(other, part), abs=1e-9)


def test_a_million_collinear_updates_agree_with_a_direct_solve():
    rows, rewards = sample(1_000_000, 2)
    rows = np.c_[rows, rows[:, 0], rows.sum(axis=1)]
    ridge, matrix = fitted(rows, rewards), rows.T @ rows + 0.1 * np.eye(4)
    assert (ridge.inverse == ridge.inverse.T).all()
    assert np.linalg.eigvalsh(ridge.inverse).min() > 0
    assert ridge.inverse == pytest.approx(np.linalg.inv(matrix), rel=1e-3, abs=1e-3)
    assert rows[:99] @ ridge.theta == pytest.approx(rows[:99] @ np.linalg.solve(matrix, rows.T @ rewards), abs=1e-6)


def test_taking_observations_back_equals_never_having_had_them():
    rows, rewards = sample(60)
    ridge = fitted(rows, rewards)
    for row, reward in zip(rows[:57], rewards[:57], strict=True):
        ridge.learn(row, reward, sign=-1)
    assert_same(ridge, fitted(rows[57:], rewards[57:]))


def test_growing_equals_a_column_of_zeros():
    rows, rewards = sample(30)
    ridge = fitted(rows, rewards)
    ridge.grow(np.array([0.1]))
    assert_same(ridge, fitted(np.c_[rows, np.zeros(30)], rewards))


def test_removing_a_column_equals_refitting_without_it():
    rows, rewards = sample(30)
    ridge = fitted(rows, rewards)
    ridge.remove(1, 0.1, weight=0.7)
    assert_same(ridge, fitted(rows * [1, 0, 1, 1], rewards - 0.7 * rows[:, 1]))


def test_a_reset_survives_solving_afresh():
    ridge = fitted(*sample(30))
    ridge.reset(1, 0.1, mean=0.4, precision=9.0)
    solved = Ridge.from_state(ridge.state())
    solved.penalise(ridge.penalty)
    assert_same(ridge, solved)
    assert (ridge.theta[1], ridge.inverse[1, 1]) == (0.4, 1 / 9)

"""The rule that tells an absurd value from a rare, large one."""

import numpy as np
import pytest
from numba import njit  # noqa: TID251 (a test is compiled afresh, with no cache)

from denband.policies.guard import EXTENT, clear_extent, extend, is_dominated, is_outlier


@njit
def screen(extents, values, believed):
    extent = extents[0]
    for n in range(len(values)):
        believed[n] = not is_outlier(extent, values[n])
        if believed[n]:
            extend(extent, values[n])
        if is_dominated(extent):
            clear_extent(extent)
            for earlier in range(n + 1):
                believed[earlier] = False


def believed(values):
    flags = np.zeros(len(values), bool)
    screen(np.zeros(1, EXTENT), values, flags)
    return flags


def clicks(count):
    return (np.random.default_rng(0).random(count) < 0.1) * 1.0


@pytest.mark.parametrize("when", [0, 1, 15, 500])
@pytest.mark.parametrize("size", [100, 1e15])
def test_a_single_absurd_value_is_not_believed(when, size):
    values = clicks(1_000)
    values[when] = size
    flags = believed(values)
    assert not flags[when]
    assert flags[100:].sum() >= 899


@pytest.mark.parametrize("gap", [1, 300, 5_000])
@pytest.mark.parametrize(("size", "doubted"), [(80, 1), (300, 1), (2_000, 2), (5e5, 5)])
def test_a_large_value_that_keeps_coming_is_believed_however_rare(gap, size, doubted):
    values, orders = clicks(60_000), 200 + gap * np.arange(10)
    values[orders] = size
    assert np.flatnonzero(~believed(values)).tolist() == orders[:doubted].tolist()


def test_an_outlier_is_forgotten_in_the_end():
    values = clicks(100_000)
    values[[200, -1]] = 300
    assert not believed(values)[-1]


def test_believing_large_values_lets_no_absurd_one_in():
    values = clicks(1_000)
    values[[200, 300, 400]] = 300, 300, 30_000
    assert believed(values)[[200, 300, 400]].tolist() == [False, True, False]

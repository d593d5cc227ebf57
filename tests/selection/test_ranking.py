from collections import Counter
from random import Random

import numpy as np
import pytest

from denband.selection.ranking import Ranking


@pytest.fixture(params=range(12))
def case(request):
    """Scores with many ties, some of them only up to rounding, and an epsilon."""
    rng = np.random.default_rng(request.param)
    levels = rng.integers(-2, 3, rng.integers(1, 8)) * 10.0 ** rng.integers(-9, 9)
    return levels, Ranking(levels * (1 + 1e-15 * rng.integers(3, size=len(levels))), rng.choice([0, 0.2, 1]))


def test_the_top_is_distinct_and_in_order(case):
    levels, ranking = case
    for count in range(len(levels) + 2):
        top = ranking.top(count, Random(count))
        assert len(set(top)) == len(top)
        assert levels[top].tolist() == sorted(levels, reverse=True)[:count]


def test_each_slot_is_filled_as_often_as_reported(case):
    levels, ranking = case
    rng, slots, draws = Random(0), min(3, len(levels)), 2_000
    counts = Counter(pair for _ in range(draws) for pair in enumerate(ranking.explore(ranking.top(slots, rng), rng)))
    for slot in range(slots):
        reported = [ranking.probability(arm, slot) for arm in range(len(levels))]
        assert sum(reported) == pytest.approx(1)
        assert [counts[slot, arm] / draws for arm in range(len(levels))] == pytest.approx(reported, abs=0.04)


def test_the_expectation_follows_the_probabilities(case):
    levels, ranking = case
    values = np.random.default_rng(0).random(len(levels))
    for slot in range(len(levels)):
        expected = sum(value * ranking.probability(arm, slot) for arm, value in enumerate(values))
        assert ranking.expectation(values, slot) == pytest.approx(expected)


def test_a_real_difference_is_no_tie():
    assert Ranking(np.array([1.0, 1 + 1e-9, 0.5])).tied(0) == [1]

import pytest

from denband.features.offer import Candidate, Offer
from denband.models.model import Observation


def named(count, value):
    return {f"f{index}": value for index in range(count)}


SMALL = Offer([Candidate(arm, named(3, "x")) for arm in range(10)], named(3, 1.0))


@pytest.mark.parametrize(
    ("features", "context"),
    [
        (named(1_000, "x"), named(100, 1.0)),
        ([1.0] * 4_096, named(1, [1.0] * 4_096)),
        (named(500, [1.0] * 8), None),
        (None, named(1_000, [1.0] * 8)),
    ],
)
def test_every_kind_of_width_raises_both_estimates(features, context):
    wide = Offer([Candidate(arm, features) for arm in range(10)], context)
    assert wide.cost > 15 * SMALL.cost
    assert Observation.of(wide, 0, 0, 1.0).cost > 20 * Observation.of(SMALL, 0, 0, 1.0).cost


def test_scoring_grows_with_the_candidates():
    assert Offer(list(range(10_000))).cost > 100 * Offer(list(range(10))).cost

"""What the sparse learner concludes about how much each kind of feature matters."""

import numpy as np
import pytest

from denband.models.crosses.shown import Shown, ShownContext
from denband.models.sparse.layout import CROSSED, OWN_EFFECT
from denband.models.sparse.learner import SparseLearner

ITEMS, SEGMENTS, REWARDS = 20, 20, 8_000


def learned_priors(seed, common, by_segment):
    """Of the ids' own effects and of their crosses, when the true variances are these."""
    rng, learner = np.random.default_rng(seed), SparseLearner.blank()
    tastes = rng.normal(0, common**0.5, ITEMS) + rng.normal(0, by_segment**0.5, (SEGMENTS, ITEMS))
    contexts = [ShownContext(f'{{"segment":"s{segment}"}}') for segment in range(SEGMENTS)]
    shown = [Shown(f"item{item}", None, context) for context in contexts for item in range(ITEMS)]
    places = rng.integers(len(shown), size=REWARDS)
    clicks = rng.logistic(size=REWARDS) < tastes.ravel()[places] - 2
    for place, click in zip(places.tolist(), clicks.tolist(), strict=True):
        learner.learn(shown[place], 0, float(click))
    fields = learner.beliefs.fields.used[1:]
    return [fields["prior"][fields["kind"] == kind].item() for kind in (OWN_EFFECT, CROSSED)]


@pytest.mark.parametrize(("common", "by_segment"), [(0, 0.6), (0.5, 0)], ids=["unrelated", "alike"])
def test_priors_come_near_the_true_spread_of_tastes(common, by_segment):
    own, crossed = np.median([learned_priors(seed, common, by_segment) for seed in range(3)], axis=0)
    assert own == pytest.approx(common, rel=0.35, abs=0.06)
    assert crossed == pytest.approx(by_segment, rel=0.35, abs=0.06)
